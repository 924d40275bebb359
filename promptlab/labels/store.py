"""Labels on disk: `labels/<question>/<rater>.jsonl`, one file a rater, so that git merges them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, FiniteFloat, ValidationError

from promptlab.content import now
from promptlab.errors import PromptlabError
from promptlab.files.tables import read_records
from promptlab.files.text import explained, write_text
from promptlab.store.root import state_dir
from promptlab.validation import check_format

FORMAT = 1
MAX_LABELS = 20_000  # in one rater's file, which is rewritten at each click


class Label(BaseModel, frozen=True):
    """What one rater said of one item. A rubric that is half done has some of its scores."""

    format: int = FORMAT
    item: str
    rater: str
    scores: dict[str, FiniteFloat] = {}
    tags: list[str] = []
    note: str = ""
    at: str = ""


def read_labels(folder: Path) -> dict[str, dict[str, Label]]:
    """Every label in a folder, by item and then by rater."""
    found: dict[str, dict[str, Label]] = {}
    for path in sorted(folder.glob("*.jsonl")):
        for label in _read(path):
            found.setdefault(label.item, {})[label.rater] = label
    return found


def save_labels(folder: Path, rater: str, changes: Mapping[str, Mapping[str, Any]]) -> None:
    """Merge changed fields, by item, into what a rater has saved from any kernel."""
    path = folder / (re.sub(r"\W+", "-", rater.casefold())[:60] + ".jsonl")

    with explained(f"write {path}"), FileLock(state_dir(folder.parents[1]) / "labels.lock"):
        labels = {(old.rater, old.item): old for old in (_read(path) if path.exists() else [])}
        for item, change in changes.items():
            old = labels.get((rater, item), Label(item=item, rater=rater))
            merged = {"scores": old.scores | change.get("scores", {}), "at": now()}
            labels[rater, item] = Label(**old.model_dump() | dict(change) | merged)
        if len(labels) > MAX_LABELS:
            raise PromptlabError(
                f"{path} would pass {MAX_LABELS:,} labels. Use another rater name."
            )
        lines = (json.dumps(label.model_dump(), ensure_ascii=False) for label in labels.values())
        write_text(path, "".join(f"{line}\n" for line in lines))


def _read(path: Path) -> list[Label]:
    labels = []
    for number, row in enumerate(read_records(path), 1):
        check_format(row, FORMAT, path)
        try:
            labels.append(Label(**row))
        except ValidationError as error:
            fault = error.errors()[0]
            raise PromptlabError(
                f"{path}, label {number}: {fault['loc'][0]}: {fault['msg']}. Mend or delete it."
            ) from None
    return labels
