"""Tables as they come, several or wide, made into one long table."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import find, need, numbers
from promptlab.files.tables import read_table
from promptlab.results.results import Results

IDS = ("case_id", "id", "item_id", "question_id", "example_id", "case")
_VERSIONS = ("prompt_version", "version")
_QUESTIONS = ("question", "query", "질문")
_SUMMARY = re.compile(r"(?i)\s*((grand )?totals?|sum|average|avg|mean|합계|평균):?\s*")


def stacked(parts: list[Any], expect: list[str]) -> pd.DataFrame:
    """Results and tables, one below another."""
    frames = [
        part.to_frame()
        if isinstance(part, Results)
        else read_table(part, expect=["variant", "case_id", *expect])
        for part in parts
    ]
    frame = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
    if find(frame.columns, "raced"):
        raise PromptlabError(
            "These rows come from a race, which stopped on what it saw, so a fixed-size test "
            "would mislead. Pass the race's own results, alone: they carry its plan."
        )
    if {"variant", "variant_hash"} <= set(frame.columns):
        pairs = frame[["variant", "variant_hash"]].dropna().drop_duplicates()
        if len(again := pairs[pairs["variant"].duplicated()]):  # one name, different variants
            renamed = frame["variant"].isin(again["variant"])
            suffix = " (" + frame["variant_hash"].str[:8] + ")"
            frame = frame.assign(variant=frame["variant"].astype(str) + suffix.where(renamed, ""))
    return frame


def keyed(frame: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
    """A long table with `variant` and a case id, made from what stands in for them."""
    if not find(frame.columns, "variant"):
        if not (factors := factors or list(filter(None, [find(frame.columns, *_VERSIONS)]))):
            raise PromptlabError(
                f"There is no column 'variant' in {frame.attrs.get('place', 'the table')}, only "
                f"{listed(frame.columns)}. Name it so, or if each variant has its own column, pass "
                "variants=[those columns] (in a shell, --variant for each)."
            )
        levels = [frame[need(frame, name)].astype(str).fillna("") for name in factors]
        frame = frame.assign(variant=reduce(lambda a, b: a + " / " + b, levels))
    if not find(frame.columns, *IDS) and (asked := find(frame.columns, *_QUESTIONS)):
        return frame.assign(case_id=frame[asked])
    return frame


def melted(
    frame: pd.DataFrame, variants: list[str], levels: Mapping[str, Any], notes: list[str]
) -> pd.DataFrame:
    """A wide table as a long one, with its cells under `score`. It adds to `notes`."""
    frame = _without_totals(frame, variants, notes)
    columns = list(dict.fromkeys(need(frame, str(name)) for name in variants))
    scores = np.concatenate([numbers(frame, column).to_numpy() for column in columns])
    rest = frame.drop(columns=[*columns, *filter(None, [find(frame.columns, "score")])])
    if not find(rest.columns, *IDS):
        rest = rest.assign(case_id=np.arange(1, len(rest) + 1))
    long = rest.iloc[np.tile(np.arange(len(frame)), len(columns))]
    described = pd.DataFrame(list(levels.values()), dtype=object).assign(variant=columns)
    repeated = {
        name: np.repeat(described[name].to_numpy(), len(frame)) for name in described.columns
    }
    return long.assign(**repeated, score=scores)


def _without_totals(frame: pd.DataFrame, variants: list[str], notes: list[str]) -> pd.DataFrame:
    """A wide table without the sums or means at its foot, which would pass for cases."""
    scores = pd.DataFrame({name: numbers(frame, need(frame, str(name))).array for name in variants})
    for n in range(max(len(frame) - 2, 3), len(frame)):
        above, row = scores[:n], scores.iloc[n]
        named = any(_SUMMARY.fullmatch(str(cell)) for cell in frame.iloc[n])
        sums = (named or (row > above.max()).all()) and np.allclose(row, above.sum())
        means = named and np.allclose(row, above.mean(), 0.01, 0.005)
        if (sums and (named or n > 10)) or means:
            notes.append(f"Left out from row {frame.index[n]}, which sums up the others.")
            return frame.iloc[:n]
    return frame
