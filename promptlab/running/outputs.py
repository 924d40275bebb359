"""Outputs that were made elsewhere, as results that can be scored."""

from dataclasses import replace
from typing import Any

import pandas as pd

from promptlab.content import as_text
from promptlab.errors import PromptlabError
from promptlab.files.columns import find, need
from promptlab.files.tables import read_table
from promptlab.results.results import COLUMNS, Results, cells, typed
from promptlab.values.cases import Case, read_cases


def read_outputs(data: Any) -> Results:
    """Outputs made elsewhere, as results with no variants behind them."""
    table = read_table(data, expect=["output", "expected", "variant", "case_id"])
    if table.empty:
        raise PromptlabError("There are no rows to score.")
    outputs = [as_text(cell) for cell in cells(table[need(table, "output")])]

    def column(name: str, default: Any) -> list[Any]:
        found = find(table.columns, name)
        return cells(table[found]) if found else [default] * len(table)

    names = [as_text(name).strip() or "output" for name in column("variant", "output")]
    errors = [as_text(error) or None for error in column("error", None)]
    about_replies = [find(table.columns, name) for name in ("id", *COLUMNS) if name != "group"]
    asked = table.drop(columns=[name for name in about_replies if name])
    ids, cases = _cases(asked, find(table.columns, "case_id", "id"), table)
    keys = pd.DataFrame({"variant": names, "case_id": ids})
    texts = [None if error else text for text, error in zip(outputs, errors, strict=True)]
    columns: dict[str, Any] = {name: [None] * len(table) for name in COLUMNS} | {
        "variant": names,
        "case_id": ids,
        "repeat": keys.groupby(["variant", "case_id"]).cumcount().tolist(),
        "output": texts,
        "answer": texts,
        "error": errors,
        "stop_reason": column("stop_reason", None),
        "case_hash": [cases[key].hash for key in ids],
        "group": [cases[key].group for key in ids],
    }
    extra = {name: cells(table[name]) for name in asked.columns if name not in COLUMNS}
    return Results(
        rows=typed(columns | extra, ()),
        variants=dict.fromkeys(names),
        cases=read_cases(list(cases.values())),
    )


def _cases(
    asked: pd.DataFrame, id_column: str | None, table: pd.DataFrame
) -> tuple[list[str], dict[str, Case]]:
    """Each row's case id, and the cases. With no ids, rows that are alike are one case."""
    if id_column is None:
        read = read_cases(asked.assign(id=range(len(asked))))
        return [case.hash for case in read], {
            case.hash: replace(case, id=case.hash) for case in read
        }
    codes, _ = pd.factorize(table[id_column], use_na_sentinel=False)
    first = ~pd.Series(codes).duplicated().to_numpy()
    read = read_cases(asked.assign(id=table[id_column])[first])
    ids = [read[code].id for code in codes.tolist()]
    if expected := find(asked.columns, "expected"):
        given = cells(asked[expected])
        usual = [value for value, is_first in zip(given, first, strict=True) if is_first]
        for key, code, value in zip(ids, codes, given, strict=True):
            if as_text(value) != as_text(usual[code]):
                raise PromptlabError(f"Case {key!r} has different expected answers in two rows.")
    return ids, {case.id: case for case in read}
