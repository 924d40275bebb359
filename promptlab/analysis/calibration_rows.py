"""Matching human labels to the replies that they were given for."""

from dataclasses import replace
from typing import Any

import pandas as pd

from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import find, need, numbers
from promptlab.files.tables import read_table
from promptlab.labels.sample import Labels, output_hash
from promptlab.results.results import COLUMNS, Results

KEYS = ["variant", "case_id", "repeat"]


def read_labelled(
    data: Any, labels: Any, metric: str | None
) -> tuple[str, pd.DataFrame, pd.DataFrame, tuple[str, ...]]:
    """The metric's name, the judged replies, their labels, and notes on what was assumed."""
    table = read_table(data.to_frame() if isinstance(data, Results) else data, expect=KEYS)
    if find(table.columns, "raced"):
        raise PromptlabError("A race stops on the judge's word, which biases it. Calibrate a run.")
    own = find(table.columns, labels) if isinstance(labels, str) else None
    others = [name for name in table.columns if name != own and not find([*COLUMNS, "id"], name)]
    metrics = data.metrics if isinstance(data, Results) else others if len(others) == 1 else ()
    if metric is None and not metrics:
        raise PromptlabError(f"Say which of {listed(others)} is the judge's score, with metric=.")
    metric = need(table, metric or metrics[0])
    rows = _keyed(table).assign(judge=numbers(table, metric), group=_text(table, "group"))
    rows = rows.fillna({"variant": "all", "repeat": "0"})[_text(table, "error").isna()]
    if (twice := rows.duplicated(KEYS)).any():
        raise PromptlabError(
            f"Case {listed(rows.case_id[twice].unique())} comes twice for one variant. "
            "Number its rows in a column named repeat."
        )
    notes = [] if isinstance(labels, Labels) else ["The labelled cases are taken to be random."]
    if isinstance(labels, Labels) and isinstance(data, Results):
        kept = tuple(name for name in data.variants if name in (*labels.variants, data.baseline))
        labels = replace(labels, results=data, variants=kept)  # found again by their content
    if isinstance(labels, Labels):
        labels = labels.to_frame()
    sheet = table if own else read_table(labels, expect=[*KEYS, "label"])
    given = _keyed(sheet).assign(
        label=numbers(sheet, own or need(sheet, "label", "human", "rating", "score", metric)),
        rater=_text(sheet, "rater") if find(sheet.columns, "rater") else "people",
    )
    if (marked := find(sheet.columns, "random")) and (late := numbers(sheet, marked) == 0).any():
        notes.append(
            f"Labels on {given.case_id[late].nunique()} cases are left out until the items "
            "before them are labelled, as a sample with gaps is not random."
        )
        given = given[~late]
    given = _matched(given.dropna(subset="label"), rows, sheet.attrs.get("place", "the labels"))
    if given.content.isna().all() and rows.content.notna().any() and len(given):
        notes.append("The labels have no output column, so they are matched by id alone.")
    return metric, rows, given, tuple(notes)


def _text(table: pd.DataFrame, *names: str) -> "pd.Series[str]":
    column = find(table.columns, *names)
    cells = table[column].convert_dtypes() if column else pd.Series(None, table.index)
    return cells.astype(str).str.strip().replace("", None).astype(str)


def _keyed(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that say which reply a row is about."""
    keys = {name: _text(table, name) for name in ("variant", "repeat")}
    keys["case_id"] = _text(table, need(table, "case_id", "id"))
    keys["content"] = _text(table, "output_hash")
    if keys["content"].isna().all() and (output := find(table.columns, "output")):
        keys["content"] = table[output].fillna("").map(output_hash)
    return pd.DataFrame(keys)


def _matched(given: pd.DataFrame, rows: pd.DataFrame, place: str) -> pd.DataFrame:
    """Labels with the full key of their reply. One that fits none, or several, is an error."""
    known = [c for c in (*KEYS, "content") if given[c].notna().any() and rows[c].notna().any()]
    given = given.drop(columns=[key for key in KEYS if key not in known]).reset_index(names="row")
    found = given.merge(rows[list({*KEYS, *known})].assign(fits=1), "left", known or "case_id")
    for row, case in found.loc[found.fits.isna(), ["row", "case_id"]].itertuples(index=False):
        raise PromptlabError(
            f"{place}, row {row}: no reply in the results has this {', '.join(known)} (case "
            f"{case!r}). Labels hold only for the replies that were read; label these afresh."
        )
    if "content" not in known and (twice := found.duplicated("row")).any():
        raise PromptlabError(
            f"{place}, row {found.row[twice].iloc[0]}: this label fits several replies. "
            "Add a variant, repeat or output column."
        )
    return found.assign(content=found["content"] if "content" in found else None)
