"""MLflow's aliases follow the files, and never hold up or fail a stage change."""

import os
import subprocess
import sys
from contextlib import suppress
from threading import Thread

from promptlab.releases.folder import Folder
from promptlab.releases.load import build
from promptlab.store.root import state_dir

ALIASED = ("production", "staging", "review")


def follow(folder: Folder, *, wait: float) -> list[str]:
    """Have the aliases updated, waiting at most `wait` seconds. Returns notes for the user."""
    state = state_dir(folder.root)
    remote = os.environ.get("MLFLOW_TRACKING_URI")
    if not remote and not (state / "mlflow.db").exists():
        return []  # nothing to keep in step; `promptlab ui` catches up
    loaded = sys.modules.get("mlflow") is not None
    if loaded and not (remote or "").startswith("http"):
        done: list[bool] = []

        def attempt() -> None:
            with suppress(Exception):  # the process below tries again, and logs the cause
                mirror(folder)
                done.append(True)

        thread = Thread(target=attempt, daemon=True)
        thread.start()
        thread.join(wait)
        if done:
            return []
    # Importing MLflow takes seconds and a server may hang, so a process outlives this one.
    log = state / "aliases.log"
    with suppress(OSError), log.open("w") as output:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder.name, str(folder.root)],
            stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
        )  # fmt: skip
        reaper = Thread(target=child.wait, daemon=True)
        reaper.start()
        reaper.join(wait if wait > 1 else 0)
        if child.returncode is None:
            return [f"MLflow's aliases follow in the background; any failure is logged in {log}."]
        if child.returncode == 0:
            return []
    return [f"MLflow's aliases were not updated (see {log}). They catch up at the next change."]


def mirror(folder: Folder) -> None:
    """Point the aliases at what the files say now."""
    from promptlab.tracking.client import connect
    from promptlab.tracking.prompts import point_aliases

    # The files are read under the client's lock, so the last to write has the latest state.
    with connect(folder.root) as client:
        records = {stage: next(folder.staged(stage), None) for stage in ALIASED}
        staged = {stage: build(folder, each) if each else None for stage, each in records.items()}
        numbered = {f"v{r.version.replace('.', '-')}": r for r in staged.values() if r}
        point_aliases(client, folder.name, staged | numbered)


if __name__ == "__main__":
    mirror(Folder.of(*sys.argv[1:]))
