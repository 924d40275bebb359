"""Which column of a plain table says what was asked, so that copies do not pass for cases.

Copies form a cluster and stay cases of their own. So a wrong guess widens an interval, and moves
no mean.
"""

import re

import numpy as np
import pandas as pd

from promptlab.errors import PromptlabError
from promptlab.files.columns import coded, fold, holds_numbers
from promptlab.stats.paired import Array

FEWEST_VALUES, MOST_REPEATS = 10, 20  # short of either, a column of short texts is a tag
_ASKING = re.compile(
    r"(.*_)?(q|question|query|input|prompt|message|request|text|질문|입력)_?(text|id|no\.?|number|#)?"
)
GIVEN = ("context", "document", "passage")
_NOT_ASKED = re.compile(
    r"(^|_)(output|answer|response|reply|completion|expected|reference|label|note|comment|reason"
    r"|reasoning|explanation|feedback|error|time|timestamp|date|rater|reviewer|model|category|topic"
    r"|tag|type|language|domain|subject|group)s?(_text|_message|_name|_\d|_[a-z])?$"
)
_REPEATS = re.compile(r"(repeat|rep|trial|attempt|seed|run)_?(no\.?|number|#|id)?")


def named_asking(frame: pd.DataFrame) -> list[str]:
    """The columns whose names say that they hold, or number, the question."""
    found = [c for c in frame.columns if _ASKING.fullmatch(fold(c))]
    return [c for c in found if not _NOT_ASKED.search(fold(c))]


def asking(cases: pd.DataFrame, *, has_ids: bool) -> list[str]:
    """The columns that say what was asked, of a table with a row for each case."""
    found = [name for name in named_asking(cases) if _tells_apart(cases, name, named=True)]
    if not found and not has_ids:
        others = (c for c in cases.columns if not _NOT_ASKED.search(fold(c)))
        found = [name for name in others if _tells_apart(cases, name, named=False)][:1]
    if found:
        return found + [c for c in cases.columns if fold(c) in GIVEN and c not in found]
    for name in () if has_ids else cases.columns:
        if _REPEATS.fullmatch(fold(name)) and 1 < len(coded(cases, name)[1]) <= len(cases) / 2:
            raise PromptlabError(
                f"The column {name} suggests that cases are repeated, but no column says which "
                "case a row is. Call that column case_id, or add one."
            )
    return []


def _tells_apart(cases: pd.DataFrame, name: str, *, named: bool) -> bool:
    if not named and holds_numbers(cases[name]):
        return False
    texts = coded(cases, name)[1]
    if named:
        return len(texts) >= FEWEST_VALUES or (len(texts) > 1 and texts.str.len().median() > 10)
    return len(texts) >= max(FEWEST_VALUES, len(cases) / MOST_REPEATS)


def alike(cases: pd.DataFrame, columns: list[str]) -> Array:
    """A code for each row, shared by rows that differ at most in case or in a closing mark."""
    keys = []
    for name in columns:
        codes, texts = coded(cases, name)
        merged = pd.factorize(texts.str.lower().str.rstrip(" ?.!？。"))[0]
        keys.append(filled_down(np.append(merged, -1)[codes]))
    return np.asarray(pd.Series(keys[0]).groupby(keys).ngroup())


def matter(codes: Array) -> bool:
    """Whether copies could add over 5% to a variance. Most large sets have a few by accident."""
    return bool(np.square(np.bincount(codes)).sum() > 1.05 * len(codes))


def filled_down(codes: Array) -> Array:
    """Codes with each blank (-1) given the one above it, as merged cells are meant."""
    return np.asarray(codes[np.maximum.accumulate(np.where(codes < 0, 0, np.arange(len(codes))))])
