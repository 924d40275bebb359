"""A log's figures by name: a column, a quantile of one, or the share of a label."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from promptlab.ab.logger import FIELDS
from promptlab.ab.logs import ARMS, USER_COLUMN, among, column
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import fold, numbers
from promptlab.stats.online import is_rate
from promptlab.stats.paired import Floats
from promptlab.values.metrics import lower_is_better

_QUANTILE = re.compile(r"p([1-9]\d(?:\.\d+)?)_(.+)|(.+)_p([1-9]\d(?:\.\d+)?)")


_GOOD = ("ok", "success", "succeeded", "successful", "resolved", "pass", "passed")


@dataclass(frozen=True, eq=False)
class Metric:
    """A figure for each request, NaN where it is missing. With `quantile`, of those figures."""

    name: str
    values: Floats
    quantile: float | None
    higher_is_better: bool
    rate: bool
    notes: tuple[str, ...] = ()


def read_metric(
    frame: pd.DataFrame, name: str | None, higher_is_better: bool | None = None
) -> Metric:
    """A metric by name: a column, `p95_<column>`, `<column>=<label>`, or a label of `outcome`."""
    if name is None:
        own = [
            n for n in frame.columns if n not in (*FIELDS, *ARMS) and not USER_COLUMN.fullmatch(n)
        ]
        own = [n for n in own if n != "cost_usd"] or ["outcome"]
        if len(own) > 1:
            raise PromptlabError(f"Name the metric to test, from {listed(own, 20)}.")
        name = own[0]
    key, quantile, notes = fold(name), None, tuple[str, ...]()
    if (match := _QUANTILE.fullmatch(key)) and key not in frame:
        key, quantile = match[2] or match[3], float(match[1] or match[4]) / 100
    if higher_is_better is None:
        higher_is_better = not lower_is_better(key)
    base, equals, label = (part.strip("_") for part in key.partition("="))
    if key not in frame and not equals and among(frame, "outcome", [key]).any():
        base, label = "outcome", key
    base = column(frame, base)
    if label or (base == "outcome" and among(frame, base, _GOOD).any()):
        values = np.where(
            frame[base].isna(), np.nan, among(frame, base, [label] if label else _GOOD)
        )
        if not label:
            notes = (f"An outcome counts as a success if it is one of {listed(_GOOD)}.",)
    else:
        values = numbers(frame, base).to_numpy()
    rate = not quantile and (frame[base].dtype.kind == "b" or is_rate(values))
    mishap = rate and not higher_is_better
    if mishap and 0 < np.nansum(values) == np.count_nonzero(~np.isnan(values)) < len(values):
        notes = (f"{name} is logged only when it happens, so a blank counts as no.",)
        values = np.nan_to_num(values)
    return Metric(name, values, quantile, higher_is_better, rate, notes)
