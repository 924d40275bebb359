"""Who moved which version of a prompt, when and why."""

from typing import TYPE_CHECKING

from promptlab.display import Block, Shown, Table
from promptlab.releases.folder import Folder
from promptlab.releases.records import Record

if TYPE_CHECKING:
    import pandas as pd


class History(Shown, list[Record]):
    """Moves, the oldest first: `at`, `by`, `version`, `from`, `to`, `reason` and `action`."""

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = ["at", "by", "version", "from", "to", "action", "reason"]
        return pd.DataFrame(list(self), columns=columns)

    def blocks(self) -> list[Block]:
        return [Table(self.to_frame(), most=len(self)) if self else "No moves yet."]


def read_history(folder: Folder) -> History:
    """The moves of all of a prompt's versions."""
    moves = [
        {"version": version, **entry}
        for version in reversed(folder.versions())
        for entry in folder.record(version)["history"]
    ]
    return History(sorted(moves, key=lambda move: str(move.get("at"))))


def is_removal(move: Record) -> bool:
    """Whether a move in a release's history is a rollback that took it out of production."""
    return move.get("action") == "rollback" and move.get("to") == "archived"
