"""Each variant against the baseline, case by case."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.analysis.scores import EVERY, Scores, divisors, paired, pairs
from promptlab.analysis.sheet import Sheet
from promptlab.display import Block, Heading, Shown, Table, counted
from promptlab.display.words import TEST_FORMATS, UNSURE
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.stats.paired import NOISE, holm, mcnemar, plain_t
from promptlab.validation import check_number

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

METHODS = {
    "padded": "Padded paired t-test",
    "t": "Textbook paired t-test, for cross-checking",
    "mcnemar": "Exact McNemar test with Bonett–Price intervals, for cross-checking",
}
MISSING = "The missing scores could explain the difference for {}."
COLLAPSE = (
    "For {}, a rare fall to zero that these cases have not met could cancel the difference. "
    "More cases would tell."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """Challengers against a baseline. `diff` is in the metric's own units; `wins` counts the
    cases on which the challenger did better, whichever direction that is.

    Attributes:
        readings: For each row, "better", "worse" or "cannot tell", after correction.
        notes: How the figures were made, and what was left out.
    """

    metric: str
    baseline: str
    readings: tuple[str, ...]
    notes: tuple[str, ...]
    _rows: pd.DataFrame
    _scores: Scores

    def to_frame(self) -> pd.DataFrame:
        """One row for each challenger, or with `by` for each of its slices."""
        return self._rows.copy()

    @cached_property
    def means(self) -> pd.DataFrame:
        """Each variant on all its own cases: `n`, `mean` (for pass/fail scores, the pass rate) and
        `se`; with repeats, the mean `variance` within a case and the number of `flaky` cases.
        """
        scores, names = self._scores, self._scores.sheet.names
        cases = pd.DataFrame(scores.by_case.T)
        means = {"variant": names, "n": cases.count(), "mean": cases.mean(), "se": cases.sem()}
        if scores.repeats.max() == 1:
            return pd.DataFrame(means)
        within = self._within["variance"].groupby("variant")
        flaky = self.flaky["variant"].value_counts().reindex(names, fill_value=0)
        variance = within.mean().reindex(names)
        return pd.DataFrame(means | {"variance": variance.array, "flaky": flaky.array})

    @cached_property
    def flaky(self) -> pd.DataFrame:
        """The cases whose repeats disagree, the least steady first."""
        unsteady = self._within[self._within["min"] < self._within["max"]]
        return unsteady.sort_values("variance", ascending=False, kind="stable").reset_index()

    @cached_property
    def _within(self) -> pd.DataFrame:
        sheet = self._scores.sheet
        keys = [
            pd.Index(sheet.names, name="variant")[sheet.variant],
            pd.Index(sheet.ids, name="case_id")[sheet.case],
        ]
        scored = pd.Series(np.where(self._scores.blank, np.nan, self._scores.rows))
        found = scored.groupby(keys, sort=False).agg(["count", "mean", "min", "max", "var"])
        return found.rename(columns={"count": "repeats", "var": "variance"})

    def blocks(self) -> list[Block]:
        lower = " (lower is better)" if self._scores.sign < 0 else ""
        blocks: list[Block] = [
            Heading(f"{self.metric}{lower} against {self.baseline}"),
            Table(self._rows.drop(columns="p").assign(reading=self.readings), TEST_FORMATS),
            *self.notes,
        ]
        if self._scores.repeats.max() > 1:
            blocks += [Heading("Repeats, averaged within each case"), Table(self.means)]
            if len(self.flaky):
                blocks += [Heading("Flaky cases (all are in .flaky)"), Table(self.flaky, most=5)]
        return blocks

    def plot(self) -> "Plot":
        """A forest plot: each difference with its interval, coloured where it is established."""
        from promptlab.display.plots import readings_forest

        names = self._rows.loc[:, :"n"].iloc[:, :-1]
        if self._rows["variant"].nunique() == 1:
            names = names.iloc[:, -1:]
        rows = self._rows.assign(name=names.agg(": ".join, axis=1), reading=self.readings)
        return readings_forest(rows, "diff", f"Difference in {self.metric} from {self.baseline}")


def compare(
    data: Any,
    metric: str | None = None,
    *,
    baseline: Any = None,
    by: str | None = None,
    method: str = "padded",
    variants: Sequence[str] | None = None,
    group: str | None = None,
    higher_is_better: bool | None = None,
    alpha: float = 0.05,
) -> Comparison:
    """Compare each variant with the baseline on the cases that both have.

    Args:
        data: `Results`, a list of them, or a DataFrame or file with `variant`, `case_id` and
            metric columns. Rows that share a variant and a case are repeats.
        metric: By default the first.
        baseline: A variant or its name; by default the first, or a long table's so called.
        by: A tag or other column to slice by. The correction then covers every slice.
        method: `"padded"`, or for cross-checking `"t"` or `"mcnemar"`.
        variants: For a wide table, the columns that hold each variant's scores.
        group: A column that marks related cases; by default `group`.
        higher_is_better: By default as the scorer declares, or as a table's column is named.
        alpha: Two-sided.

    >>> wide = pd.DataFrame({"old": [0] * 15 + [1] * 85, "new": [1] * 95 + [0] * 5})
    >>> compare(wide, variants=["old", "new"]).readings
    ('better',)
    """
    check_number("alpha", alpha, 1e-9, 0.5)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    sheet = Sheet(data, variants, group)
    scores = Scores(sheet, sheet.metric(metric, higher_is_better), higher_is_better)
    base, challengers = pairs(sheet, baseline)
    others = paired(scores, base, challengers)
    _check_method(scores, method)
    slices = sheet.slices(by) if by else {"": EVERY}
    looks = np.ones(len(others))
    if sheet.plan:
        looks = divisors(sheet, others, alpha, sheet.plan["tries"]) * len(slices)
    parts = [
        _tested(scores, base, others, cases, method, alpha / looks) for cases in slices.values()
    ]
    rows = pd.DataFrame({
        "variant": np.repeat([sheet.names[n] for n in others], len(slices)),
        **{name: np.column_stack([part[name] for part in parts]).ravel() for name in parts[0]},
    })  # fmt: skip
    if by:
        rows.insert(1, "slice" if by in rows else by, [*slices] * len(others))
    if sheet.plan:
        rows["p"] = np.minimum(rows["p"] * np.repeat(looks, len(slices)), 1)
    kept = (rows["n"] > 0).to_numpy()
    rows = rows[kept].reset_index(drop=True)
    rows["p_adjusted"] = rows["p"] if sheet.plan else holm(rows["p"])
    found = (rows["p_adjusted"] < alpha).to_numpy(copy=True)
    notes = scores.notes([base, *challengers])
    # A finding must pass decide's test too, at the level at which it was made.
    bar = (rows["p"] * alpha / rows["p_adjusted"]).fillna(0).clip(alpha / len(rows)).to_numpy()
    if sheet.plan:
        bar = alpha / np.repeat(looks, len(slices))[kept]
    doubts = {COLLAPSE: method != "padded" or not scores.pass_fail, MISSING: not scores.complete}
    for doubt, arises in doubts.items():
        if arises and found.any():
            above, below = _wary_p(scores, base, others, slices, doubt == MISSING)
            fragile = found & ~(2 * np.where(rows["diff"] > 0, above[kept], below[kept]) < bar)
            found &= ~fragile
            if fragile.any():
                notes.append(doubt.format(listed(dict.fromkeys(rows["variant"][fragile]), 4)))
    if lost := [sheet.names[n] for n in challengers if n not in others]:
        notes.append(f"Left out, with no scored case in common with the baseline: {listed(lost)}.")
    better = scores.sign * rows["diff"] > 0
    readings = tuple(np.where(found, np.where(better, "better", "worse"), UNSURE).tolist())
    notes.append(_method_note(sheet, method, alpha, len(rows)))
    return Comparison(scores.metric, sheet.names[base], readings, tuple(notes), rows, scores)


def _check_method(scores: Scores, method: str) -> None:
    if method != "padded" and (scores.sheet.plan or scores.sheet.groups is not None):
        what = "a race's early stopping" if scores.sheet.plan else "related cases"
        raise PromptlabError(f"method={method!r} cannot allow for {what}. Use the default method.")
    if method == "mcnemar" and not (scores.pass_fail and scores.repeats.max() == 1):
        raise PromptlabError(
            f"McNemar's test needs one pass/fail score for each case, which {scores.metric} does "
            "not give. Use the default method."
        )


def _tested(
    scores: Scores, base: int, others: list[int], cases: Any, method: str, alpha: Any
) -> dict[str, Any]:
    everyone = others == list(range(1, len(scores.by_case)))  # a slice then saves a copy
    a, b = scores.by_case[base], scores.by_case[slice(1, None) if everyone else others]
    test = scores.test(a, b, cases)
    a, b = a[cases], b[:, cases]
    span, differences = scores.span(a, b), b - a
    if method == "t":
        test = plain_t(differences, span)
    tie = NOISE * span[:, None]
    up, down = (np.count_nonzero(x, axis=1) for x in (differences > tie, differences < -tie))
    low, high, p = (
        mcnemar(up, down, test.n, alpha)
        if method == "mcnemar"
        else (*test.interval(alpha), test.p())
    )
    if scores.complete:
        mean, baseline_mean = b.mean(axis=1), np.full(len(b), a.mean())
    else:
        both = ~np.isnan(differences)
        mean, baseline_mean = (np.where(both, x, 0).sum(1) / np.maximum(test.n, 1) for x in (b, a))
    wins, losses = (up, down)[:: scores.sign]
    return {
        "n": test.n, "mean": mean, "baseline_mean": baseline_mean, "diff": test.mean, "low": low,
        "high": high, "p": p, "p_adjusted": p, "wins": wins, "losses": losses,
    }  # fmt: skip


def _wary_p(
    scores: Scores, base: int, others: list[int], slices: dict[str, Any], pushed: bool
) -> tuple[Any, Any]:
    """Each row's p-values for a rise and a fall; if `pushed`, with the gaps set against each."""

    def tests(a: Any, b: Any) -> list[Any]:
        return [scores.test(a, b, cases, wary=True) for cases in slices.values()]

    if pushed:
        down, up = (tests(*scores.pushed(base, others, way)) for way in (False, True))
    else:
        down = up = tests(scores.by_case[base], scores.by_case[others])
    return np.ravel([t.p_above() for t in down], "F"), np.ravel([t.p_below() for t in up], "F")


def _method_note(sheet: Sheet, method: str, alpha: float, tests: int) -> str:
    share = f"{100 * (1 - alpha):g}%"
    if sheet.plan:
        return (
            f"{METHODS[method]} at the race's boundaries: the {share} intervals and the p-values "
            "allow for every look and challenger. Stopping early tends to overstate a difference."
        )
    if tests == 1:
        return f"{METHODS[method]}, with a {share} interval."
    return (
        f"{METHODS[method]}. Each {share} interval stands alone; p_adjusted and the reading allow "
        f"for all {counted(tests, 'comparison')} (Holm)."
    )
