"""A rollout's state, kept beside the prompt in rollout.yaml, and the moves that change it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from promptlab.ab.rules import REHEARSALS, read_policy, read_stages
from promptlab.content import now
from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError, unknown
from promptlab.files.documents import dump_yaml, read_yaml
from promptlab.files.text import write_text
from promptlab.privacy.secrets import refuse_secrets
from promptlab.releases.conditions import unmet
from promptlab.releases.contract import breaks
from promptlab.releases.folder import Folder, Root
from promptlab.releases.load import Release, load
from promptlab.releases.stages import promote
from promptlab.store.root import user_name
from promptlab.validation import Kinds, check_format, checked
from promptlab.values.gate import PROMOTE

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
_KEYS: Kinds = {
    "format": int, "name": str, "experiment": str, "control": str, "challenger": str,
    "stages": list, "stage": str, "status": str, "history": list,
}  # fmt: skip

routes: dict[Any, Any] = {}
"""What `choose` remembers of each prompt. A move made in this process clears it."""


@dataclass(frozen=True, repr=False)
class Rollout(Shown):
    """One release on its way to replace another.

    Attributes:
        experiment: The name that users are bucketed by, new for each rollout.
        status: `running`, `completed` or `stopped`.
    """

    name: str
    experiment: str
    control: str
    challenger: str
    stages: Sequence[str]
    stage: str
    status: str
    history: Sequence[Mapping[str, Any]] = ()

    @property
    def share(self) -> int:
        """The percentage of outside users who get the challenger."""
        return 0 if self.stage in REHEARSALS else int(self.stage.removesuffix("%"))

    @property
    def next(self) -> str:
        """The stage after this one."""
        return [*self.stages, "production"][self.stages.index(self.stage) + 1]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(list(self.history), columns=["at", "by", "to", "reason"])

    def blocks(self) -> list[Block]:
        title = f"{self.name} {self.control} → {self.challenger}: {self.status} at {self.stage}"
        return [
            Heading(title),
            Table(self.to_frame()),
            f"Other checkouts see this only once you commit and push prompts/{self.name}.",
        ]


def stored(folder: Folder) -> Rollout | None:
    """A prompt's latest rollout as its file has it, if there ever was one."""
    if not (path := folder.path / "rollout.yaml").exists():
        return None
    data = read_yaml(path)
    check_format(data, FORMAT, path)
    data = checked(data, _KEYS, path, *_KEYS)
    data["stages"] = read_stages(data["stages"], str(path))
    if data["stage"] not in data["stages"]:
        raise unknown("stage", data["stage"], data["stages"], str(path))
    return Rollout(**{key: value for key, value in data.items() if key != "format"})


def standing(folder: Folder) -> Rollout | None:
    """As `stored`, but ended if either release has since been moved by other means."""
    state, served = stored(folder), (folder.production() or {}).get("version")
    if state is None or state.status == "stopped":
        return state
    if served == state.challenger:
        return replace(state, status="completed")
    staged = folder.record(state.challenger)["status"] == "staging"
    intact = state.status == "running" and served == state.control and staged
    return state if intact else replace(state, status="stopped")


def rollout(name: str, *, root: Root = None) -> Rollout:
    """A prompt's latest rollout."""
    if state := standing(Folder.of(name, root)):
        return state
    raise PromptlabError(f"{name} has no rollout. Start one with ab.start_rollout(release).")


def start_rollout(release: Release | str, *, root: Root = None) -> Rollout:
    """Move a release to staging, and start it at the first stage of its prompt's plan.

    It needs a passing offline verdict against the release in production. Starting the rollout
    that is already running changes nothing.
    """
    new = load(release, root=root) if isinstance(release, str) else release
    if not isinstance(new, Release):
        raise PromptlabError("Only an exported release can be rolled out. Export this first.")
    folder = new.folder
    new, old = (load(ref, root=folder.root) for ref in (new.ref, folder.name))
    policy, running = read_policy(folder.gate), standing(folder)
    if running and running.status == "running":
        if running.challenger == new.version:
            return running
        raise PromptlabError(
            f"{running.challenger} is being rolled out. Finish or stop that first."
        )
    if new.version == old.version:
        raise PromptlabError(f"{new.ref} is in production already. Roll out a newer release.")
    if cause := unmet(new, "staging", old) or _untried(new, old):
        raise PromptlabError(f"{new.ref} cannot be rolled out: {cause}")
    promote(new, "staging", reason="Rollout")
    with folder.locked():
        before = stored(folder)
        count = before.experiment.rpartition("-")[2] if before else ""
        experiment = f"{folder.name}-{int(count) + 1 if count.isdigit() else 1}"
        stages = policy.stages
        state = Rollout(
            folder.name, experiment, old.version, new.version, stages, stages[0], "running"
        )
        _check_entry(folder, state, state.stage)
        return _write(folder, state, state.stage, "Started")


def _untried(new: Release, old: Release) -> str | None:
    """What bars a rollout whatever gate.yaml waives."""
    if broken := breaks(old, new):
        return f"it changes the {' and '.join(broken)}, so one caller cannot be served both."
    offline = [each for each in new.verdicts() if not each.get("void")]
    if not offline or offline[-1].get("outcome") != PROMOTE:
        return "it has no passing offline verdict. Decide on it, and export the verdict."
    return None


def advance_rollout(
    name: str, *, from_stage: str | None = None, reason: str = "By hand", root: Root = None
) -> Rollout:
    """Go on to the next stage, or from 100% to production. `watch` does this on evidence.

    Args:
        from_stage: Do nothing unless the rollout is at this stage, so that a retry is safe.
    """
    folder = Folder.of(name, root)
    with folder.locked():
        state = rollout(name, root=root)
        if from_stage and (state.status, state.stage) != ("running", from_stage):
            return state
        if state.status != "running":
            raise PromptlabError(f"The rollout of {name} is {state.status}. Start a new one.")
        if state.next != "production":
            _check_entry(folder, state, state.next)
            return _write(folder, replace(state, stage=state.next), state.next, reason)
    promote(f"{name}@{state.challenger}", reason=reason, root=root)
    with folder.locked():
        return _write(folder, replace(state, status="completed"), "production", reason)


def _check_entry(folder: Folder, state: Rollout, stage: str) -> None:
    """Serving everyone is production in all but name, so it has production's conditions."""
    if stage == "100%":
        new, old = (
            load(f"{state.name}@{v}", root=folder.root) for v in (state.challenger, state.control)
        )
        if cause := unmet(new, "production", old):
            raise PromptlabError(f"{new.ref} cannot go to 100%: {cause}")


def stop_rollout(name: str, *, reason: str = "By hand", root: Root = None) -> Rollout:
    """Send everyone back to the release in production."""
    folder = Folder.of(name, root)
    with folder.locked():
        state = rollout(name, root=root)
        if state.status == "completed":
            raise PromptlabError(f"{state.challenger} is in production. Use rollback({name!r}).")
        if state.history and state.history[-1].get("to") == "stopped":
            return state
        return _write(folder, replace(state, status="stopped"), "stopped", reason)


def _write(folder: Folder, state: Rollout, to: str, reason: str) -> Rollout:
    refuse_secrets({"reason": reason})
    move = {"at": now(), "by": user_name(folder.root), "to": to, "reason": reason}
    state = replace(state, stages=list(state.stages), history=[*state.history, move])
    write_text(folder.path / "rollout.yaml", dump_yaml({"format": FORMAT, **asdict(state)}))
    routes.clear()
    return state
