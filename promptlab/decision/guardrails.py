"""Holding a challenger to a gate's floors and guardrails."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from promptlab.analysis.scores import EVERY, Scores
from promptlab.analysis.sheet import Sheet
from promptlab.display import number
from promptlab.stats.paired import Array, padded_t, score_span
from promptlab.values.gate import FAIL, PASS, UNKNOWN, Gate, Guardrail
from promptlab.values.metrics import USAGE

_WORDS = {
    "min": "at least {:g}",
    "max": "at most {:g}",
    "max_drop": "at most {:g} below the baseline's",
    "max_rise": "at most {:g} above the baseline's",
    "max_ratio": "at most {:g} times the baseline's",
}
_SLACK = 1e-9  # so that 0.8 meets a limit of 0.8 however it was summed


@dataclass(frozen=True)
class Check:
    """How one limit came out: "pass", "fail" or "insufficient data", and why."""

    figure: str
    limit: str
    value: float
    baseline: float
    status: str
    cause: str = ""

    def __str__(self) -> str:
        against = "" if np.isnan(self.baseline) else f" against {number(self.baseline)}"
        seen = "unknown" if np.isnan(self.value) else number(self.value) + against
        return f"{self.figure} is {seen} and must be {self.limit}{self.cause}."


class Guards:
    """A gate's limits, ready to apply to any variant of one sheet."""

    def __init__(self, sheet: Sheet, gate: Gate) -> None:
        floors = [Guardrail(metric, min=floor) for metric, floor in gate.floors.items()]
        self.alpha = gate.alpha
        self.rules = [
            (rule, _scores(sheet, rule.metric), sheet.slices(rule.by) if rule.by else {"": EVERY})
            for rule in (*floors, *gate.guardrails)
        ]

    def checks(self, variant: int, base: int | None) -> Iterator[Check]:
        """Every limit on every slice. With no baseline, limits relative to one do not apply."""
        for rule, scores, slices in self.rules:
            for kind, limit in rule.limits.items():
                if kind in ("min", "max") or base is not None:
                    other = variant if kind in ("min", "max") or base is None else base
                    yield from _Limit(rule, kind, limit, scores, variant, other).over(
                        slices, self.alpha
                    )


def _scores(sheet: Sheet, metric: str) -> Scores:
    """A built-in figure that the table lacks is missing evidence; other unknown names are slips."""
    return Scores(sheet, metric if metric in USAGE else sheet.metric(metric))


@dataclass(frozen=True)
class _Limit:
    """One limit on one variant. `other` is the baseline, or for an absolute limit the variant."""

    rule: Guardrail
    kind: str
    limit: float
    scores: Scores
    variant: int
    other: int

    def excess(self, own: Any, other: Any) -> Any:
        """How far a figure is past the limit."""
        return {
            "min": self.limit - own,
            "max": own - self.limit,
            "max_drop": other - own - self.limit,
            "max_rise": own - other - self.limit,
            "max_ratio": own - other * self.limit,
        }[self.kind]

    def over(self, slices: dict[str, Any], alpha: float) -> Iterator[Check]:
        scores, rule, upward = self.scores, self.rule, self.kind not in ("min", "max_drop")
        owed = scores.owed(self.other, self.variant)
        worst, best = (scores.pushed(self.other, self.variant, up) for up in (upward, not upward))
        # A slice is passed over if the scorer does not apply to it, but not if it was never run.
        seen, every = scores.repeats[self.variant] > 0, np.arange(len(owed))
        for name, within in slices.items():
            if len(cases := every[within][owed[within]]) or not (owed.any() and seen[within].any()):
                figure = f"{'p95 of ' if rule.statistic == 'p95' else ''}{rule.metric}"
                yield Check(
                    figure + (f" where {rule.by} is {name}" if rule.by else ""),
                    _WORDS[self.kind].format(self.limit),
                    *self._judged(cases, worst, best, alpha, len(slices)),
                )

    def _judged(
        self, cases: Array, worst: tuple[Array, Array], best: tuple[Array, Array], alpha: float,
        slices: int,
    ) -> tuple[float, float, str, str]:  # fmt: skip
        scores, relative, nan = self.scores, self.other != self.variant, float("nan")
        own, other = (self._figure(n, cases, None) for n in (self.variant, self.other))
        seen = own, other if relative else nan
        if np.isnan(own) or np.isnan(other) or self._unpriced(cases):
            return *seen, UNKNOWN, ", but it is not known for every reply"
        if self.rule.statistic == "p95":
            ends = scores.scale[:: 1 if self.kind in ("min", "max_drop") else -1]
            most, least = (
                self.excess(
                    self._figure(self.variant, cases, a), self._figure(self.other, cases, b)
                )
                for a, b in (ends, ends[::-1])
            )
        else:
            most, least = (self.excess(b[cases].mean(), a[cases].mean()) for a, b in (worst, best))
        slack = _SLACK * max(abs(own), abs(other))
        if least > slack:
            harm = scores.test(*best, cases)
            p = harm.p_below() if self.kind == "max_drop" else harm.p_above()
            chance = self.kind in ("max_drop", "max_rise") and p > alpha / 2 / slices
            if chance and self.rule.statistic == "mean":
                return *seen, UNKNOWN, f"; on {len(cases):,} cases that may be chance"
            return *seen, FAIL, ""
        if most > slack:
            return *seen, UNKNOWN, ", which turns on the missing scores"
        if self.rule.proven:
            groups, (a, b) = scores.sheet.groups, (side[cases] for side in worst)
            span = 1.0 if scores.pass_fail else score_span(a, b)
            test = padded_t(self.excess(b, a), span, None if groups is None else groups[cases])
            if test.p_below() > alpha / 2:
                return *seen, UNKNOWN, f", which {len(cases):,} cases do not prove"
        return *seen, PASS, ""

    def _rows(self, variant: int, cases: Array) -> Array:
        rows = self.scores.sheet.rows_of[variant]
        return np.asarray(rows[np.isin(self.scores.sheet.case[rows], cases)])

    def _unpriced(self, cases: Array) -> bool:
        """Whether a reply came with no figure for its cost or latency, which could be anything."""
        if not self.scores.usage:
            return False
        rows = np.r_[self._rows(self.variant, cases), self._rows(self.other, cases)]
        return bool((self.scores.blank[rows] & ~self.scores.sheet.errors[rows]).any())

    def _figure(self, variant: int, cases: Array, fill: float | None) -> float:
        """The statistic as observed, or a p95 with `fill` for each missing value."""
        scores = self.scores
        values = scores.by_case[variant, cases]
        if self.rule.statistic == "p95":
            rows = self._rows(variant, cases)
            gap = np.nan if fill is None else fill
            absent = np.full(np.count_nonzero(~scores.applies[variant, cases]), gap)
            values = np.r_[np.where(scores.missing[rows], gap, scores.rows[rows]), absent]
        if not len(values := values[~np.isnan(values)]):
            return float("nan")
        return float(np.quantile(values, 0.95) if self.rule.statistic == "p95" else values.mean())
