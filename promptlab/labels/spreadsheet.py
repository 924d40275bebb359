"""The sample as a spreadsheet, for raters with no notebook."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from promptlab.display.spreadsheet import save_sheet
from promptlab.errors import PromptlabError
from promptlab.files.columns import find, need, numbers
from promptlab.files.tables import read_table
from promptlab.labels.sample import Labels

_SIDES = {"a": "1", "b": "0", "tie": "0.5"}


def export_sheet(labels: Labels, path: Path) -> Path:
    """Write one row an item, with nothing that tells the variants apart."""
    if path.exists():
        raise PromptlabError(f"{path} exists and may hold labels. Choose another name.")
    rows = []
    for item in labels.items(labels.n):
        sides = ["answer"] if labels.rubric.scale else ["answer A", "answer B"]
        inputs = {f"input: {name}": text for name, text in item.inputs.items()}
        answers = dict(zip(sides, item.answers, strict=True))
        rows.append({"item": item.id, **inputs, "reference": item.reference, **answers})
    sheet = pd.DataFrame(rows).dropna(axis="columns", how="all")
    sheet[[*_headers(labels).values(), *(["tags"] if labels.tags else []), "note"]] = None
    guide = [f"{name}: {text}" for name, text in labels.rubric.criteria.items()]
    guide += ["Work from the top, and skip no row.", labels.rubric.task or ""]
    if labels.tags:
        guide.append(f"Tags, with commas between: {', '.join(labels.tags)}")
    sheet.loc[0, "how to label"] = "\n".join(filter(None, guide))
    save_sheet(sheet, path)
    return path


def read_sheet(labels: Labels, source: Any) -> dict[str, dict[str, Any]]:
    """The filled cells of a sheet, by item. Rows may be in any order."""
    headers = _headers(labels)
    sheet = read_table(source, expect=["item", *headers.values()])
    place = sheet.attrs.get("place", "the table")
    ids = sheet[need(sheet, "item")].astype(str).fillna("").str.strip().str.lower()
    scores = {name: _scores(labels, sheet, need(sheet, h, name)) for name, h in headers.items()}
    tags, notes = (
        sheet[column].astype(str).fillna("").str.strip() if column else [""] * len(sheet)
        for column in (find(sheet.columns, "tags"), find(sheet.columns, "note"))
    )
    known = {item.id for item in labels.items(None)}
    changes: dict[str, dict[str, Any]] = {}
    for at, (row, item, tagged, note) in enumerate(zip(sheet.index, ids, tags, notes, strict=True)):
        given = {name: column[at] for name, column in scores.items() if pd.notna(column[at])}
        marks = [tag.strip() for tag in re.split("[,;]", tagged) if tag.strip()]
        marks = [find(labels.tags, tag) or tag for tag in marks]
        change = {k: v for k, v in {"scores": given, "tags": marks, "note": note}.items() if v}
        if change and item not in known:
            raise PromptlabError(
                f"{place}, row {row}: item {item!r} is not among these results' answers. "
                "Import the sheet into the results that it was exported from."
            )
        if change and changes.setdefault(item, change) != change:
            raise PromptlabError(f"{place}, row {row}: item {item!r} is labelled twice. Keep one.")
    if not changes:
        raise PromptlabError(f"{place} has no labels. Fill in {', '.join(headers.values())}.")
    return changes


def _headers(labels: Labels) -> dict[str, str]:
    scale = labels.rubric.scale
    allowed = "A or B or tie" if scale is None else f"{scale[0]} to {scale[1]}"
    allowed = "pass or fail" if scale == (0, 1) else allowed
    return {name: f"{name} ({allowed})" for name in labels.rubric.criteria}


def _scores(labels: Labels, sheet: pd.DataFrame, column: str) -> list[float]:
    cells, scale = sheet[column], labels.rubric.scale
    if scale is None:
        words = cells.astype(str).fillna("").str.strip().str.lower()
        values = words.map(_SIDES).astype(float)
        wrong = values.isna() & (words != "")
    else:
        values = numbers(sheet, column)
        wrong = values.notna() & ~values.between(*scale)
    for row, cell in cells[wrong].items():
        raise PromptlabError(
            f"{sheet.attrs.get('place', 'the table')}, row {row}: {column} is {cell!r}. "
            "Give a value that the header allows, or leave it blank."
        )
    return values.tolist()
