"""Past experiments: listing them, and opening one again."""

import re
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from promptlab.display import Block, Shown, Table, dollars
from promptlab.errors import PromptlabError
from promptlab.results.results import Results
from promptlab.store.root import find_root, state_dir
from promptlab.tracking.archive import FILE_NAME, load_results
from promptlab.tracking.client import connect
from promptlab.tracking.log import KIND_TAG, log_waiting

MAX_LISTED = 1000
_COLUMNS = [
    "run_id",
    "name",
    "time",
    "variants",
    "cases",
    "metric",
    "top",
    "top_score",
    "spent_usd",
]


@dataclass(frozen=True, eq=False, repr=False)
class Experiments(Shown):
    """Logged experiments, newest first."""

    frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.frame.copy()

    def blocks(self) -> list[Block]:
        if self.frame.empty:
            return ["No experiments yet."]
        return [Table(self.frame, {"time": "%Y-%m-%d %H:%M", "spent_usd": dollars}, 20)]


def experiments(name: str | None = None) -> Experiments:
    """List the newest 1,000 experiments, or those with one name. `reopen` takes their `run_id`."""
    root = find_root()
    with connect(root) as client:
        log_waiting(client, root)
        names = {
            e.experiment_id: e.name for e in client.search_experiments() if name in (None, e.name)
        }
        wanted = f"tags.`{KIND_TAG}` = 'experiment' AND attributes.status = 'FINISHED'"
        runs = client.search_runs(list(names), wanted, max_results=MAX_LISTED) if names else []
    rows = [
        run.data.params
        | run.data.metrics
        | {
            "run_id": run.info.run_id,
            "name": names[run.info.experiment_id],
            "time": datetime.fromtimestamp(run.info.start_time / 1000),
        }
        for run in runs
    ]
    return Experiments(pd.DataFrame(rows, columns=_COLUMNS).astype({"variants": int, "cases": int}))


def reopen(run_id: str) -> Results:
    """The results of a logged experiment, whole. No model is loaded or called."""
    root = find_root()
    if not re.fullmatch("[0-9a-f]{32}", str(run_id)):
        raise PromptlabError(f"{run_id!r} is not a run id. See experiments() for the ids.")
    with connect(root) as client, tempfile.TemporaryDirectory() as folder:
        run = client.get_run(run_id)
        if KIND_TAG not in run.data.tags:
            raise PromptlabError(f"MLflow run {run_id} was not made by promptlab.")
        run_id = run.data.tags.get("mlflow.parentRunId", run_id)
        path = state_dir(root) / "artifacts" / run_id / "artifacts" / FILE_NAME
        if not path.exists():  # MLflow records absolute paths, which a moved lab outlives
            path = Path(client.download_artifacts(run_id, FILE_NAME, folder))
        text = path.read_text("utf-8")
    return replace(load_results(text, root)[0], run_id=run_id)
