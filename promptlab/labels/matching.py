"""Matching human labels to the replies that they were given for."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from promptlab.analysis.layouts import IDS
from promptlab.analysis.sheet import Sheet
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import coded, find, need, numbers
from promptlab.files.tables import read_table
from promptlab.labels.sample import Labels, output_hash
from promptlab.results.results import Results

REPLY_KEYS = ["variant", "case_id", "repeat"]


def read_labelled(
    data: Any, labels: Any, metric: str | None
) -> tuple[str, pd.DataFrame, pd.DataFrame, tuple[str, ...]]:
    """The metric's name, the judged replies, their labels, and notes on what was assumed."""
    table = read_table(data.rows if isinstance(data, Results) else data, expect=REPLY_KEYS)
    own = find(table.columns, labels) if isinstance(labels, str) else None
    if not isinstance(data, Results):
        data = table.drop(columns=own or [])
        data = data if find(data.columns, "variant") else data.assign(variant="all")
    sheet = Sheet(data)
    if sheet.plan:
        raise PromptlabError("A race stops on the judge's word, which biases it. Calibrate a run.")
    metric = sheet.metric(metric)
    rows = judged(sheet, metric)
    if (twice := rows.duplicated(REPLY_KEYS)).any():
        raise PromptlabError(
            f"Case {listed(rows.case_id[twice].unique())} comes twice for one variant. "
            "Number its rows in a column named repeat."
        )
    notes = [] if isinstance(labels, Labels) else ["The labelled cases are taken to be random."]
    if isinstance(labels, Labels) and isinstance(data, Results):
        kept = tuple(name for name in data.variants if name in (*labels.variants, data.baseline))
        labels = replace(labels, results=data, variants=kept)  # found again by their content
    labels = labels.to_frame() if isinstance(labels, Labels) else labels
    table = table if own else read_table(labels, expect=[*REPLY_KEYS, "label"])
    given = _keyed(table, sheet.names).assign(
        label=numbers(table, own or need(table, "label", "human", "rating", "score", metric)),
        rater=_text(table, "rater") if find(table.columns, "rater") else "people",
    )
    if (marked := find(table.columns, "random")) and (late := numbers(table, marked) == 0).any():
        notes.append(
            f"Labels on {given.case_id[late].nunique()} cases are left out until the items "
            "before them are labelled, as a sample with gaps is not random."
        )
        given = given[~late]
    if given.content.isna().all() and rows.content.notna().any() and len(given):
        notes.append("The labels have no output column, so they are matched by id alone.")
    given = _matched(given.dropna(subset="label"), rows, table.attrs.get("place", "the labels"))
    return metric, rows, given, tuple(notes)


def judged(sheet: Sheet, metric: str) -> pd.DataFrame:
    """The replies that were given, with the judge's score and their case's cluster."""
    groups = np.nan if sheet.groups is None else sheet.groups[sheet.case]
    rows = _keyed(sheet.frame, sheet.names).assign(judge=sheet.values(metric), group=groups)
    rows["asked"] = rows.judge.notna() | sheet.marked("score_error")
    return rows.fillna({"repeat": "0"})[~sheet.marked("error")].reset_index(drop=True)


def _text(table: pd.DataFrame, name: str) -> Any:
    column = find(table.columns, name)
    if column is None:
        return pd.array([None] * len(table), "str")
    codes, names = coded(table, column, exact=True)
    return pd.array([*names, None], "str")[codes]


def _keyed(table: pd.DataFrame, variants: list[str]) -> pd.DataFrame:
    """The columns that say which reply a row is about."""
    keys = {name: _text(table, name) for name in ("variant", "repeat")}
    keys["case_id"] = _text(table, need(table, *IDS))
    spelt = set(keys["variant"].dropna()) - set(variants)
    keys["variant"] = (
        pd.Series(keys["variant"]).replace({v: find(variants, v) or v for v in spelt}).array
    )
    keys["content"] = _text(table, "output_hash")
    if keys["content"].isna().all() and (output := find(table.columns, "output")):
        keys["content"] = table[output].astype(str).fillna("").map(output_hash).array
    return pd.DataFrame(keys, table.index)


def _matched(given: pd.DataFrame, rows: pd.DataFrame, place: str) -> pd.DataFrame:
    """Labels with the full key of their reply. One that fits none, or several, is an error."""
    more = ("variant", "repeat", "content")
    known = ["case_id", *(c for c in more if given[c].notna().any() and rows[c].notna().any())]
    given = given[[*known, "label", "rater"]].assign(row=given.index, order=range(len(given)))
    found = given.merge(rows[list({*REPLY_KEYS, *known})], "left", known, indicator="fits")
    for miss in found[found.fits != "both"].itertuples():
        raise PromptlabError(
            f"{place}, row {miss.row}: no reply to case {miss.case_id!r} in the results has this "
            "variant, repeat and output. A label holds only for the reply that was read."
        )
    if "content" not in known and (twice := found.duplicated("order")).any():
        raise PromptlabError(
            f"{place}, row {found.row[twice].iloc[0]}: this label fits several replies. "
            "Add a variant, repeat or output column."
        )
    return found
