"""One metric by variant and case, with an account of the scores that are missing."""

from functools import cached_property
from typing import Any

import numpy as np

from promptlab.analysis.sheet import Sheet
from promptlab.display import counted
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import fold
from promptlab.stats.paired import Array, PairedTest, padded_t, score_span
from promptlab.stats.power import Noise
from promptlab.stats.sequential import level
from promptlab.values.metrics import USAGE, lower_is_better
from promptlab.values.reply import TRUNCATED

FEW_GROUPS = 30
EVERY = slice(None)


class Scores:
    """A metric's values, with repeats averaged within each case.

    A failed call counts as the worst score, so that it stays in the denominator. Other gaps are
    left out. `pushed` tells whether a conclusion would survive any values in their place.

    Args:
        wary: Pad every test by at least `collapse`.

    Attributes:
        sign: 1 if higher is better, else -1.
        rows: The value on each row of the sheet.
        by_case: Variants by cases, NaN where there is nothing to count.
        scale: The least and the most that a score is taken to be: 0 to 1, or as far as any goes.
        usage: Whether this is a cost, latency or token count, which every reply should have.
    """

    def __init__(
        self, sheet: Sheet, metric: str, higher_is_better: bool | None = None, *, wary: bool = False
    ) -> None:
        self.sheet, self.metric, self.usage = sheet, metric, fold(metric) in USAGE
        if higher_is_better is None:
            by_name = not sheet.has("variant_hash") and lower_is_better(metric)
            higher_is_better = not (by_name or sheet.lower_is_better & {metric, fold(metric)})
        self.sign = 1 if higher_is_better else -1
        self.rows = sheet.values(metric)
        self.blank = np.isnan(self.rows)
        self.failed = sheet.failed & (fold(metric) not in ("failure_rate", "error"))
        self.blank |= self.failed  # whatever was scored there, it was not an answer
        known = self.rows[~self.blank] if self.blank.any() else self.rows
        least, most = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        self.scale = (least, most) if self.usage else (min(least, 0), max(most, 1))
        if max(-least, most) > 1e100:
            raise PromptlabError(f"{metric} reaches {max(-least, most):g}. Mend or rescale it.")
        self.pass_fail = not self.usage and bool(((known == 0) | (known == 1)).all())
        self._wary = wary
        self._extremes: dict[bool, list[Array]] = {}
        kept = self.rows
        if self.blank.any():
            worst = np.nan if self.usage else self.scale[self.sign < 0]
            kept = np.where(self.blank, np.where(self.failed, worst, np.nan), self.rows)
        self.by_case = self.averaged(kept)

    @cached_property
    def repeats(self) -> Array:
        """The number of rows, by variant and case."""
        return self.sheet.total()

    def averaged(self, values: Array) -> Array:
        """Row values as means by variant and case, leaving out NaN."""
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            if known.all():
                return np.asarray(self.sheet.total(values) / self.repeats)
            return np.asarray(
                self.sheet.total(np.where(known, values, 0)) / self.sheet.total(known)
            )

    @cached_property
    def missing(self) -> Array:
        """The rows that should have a score and lack one. In a run, the rest do not apply."""
        if self.usage or not self.sheet.has("score_error"):
            return self.blank
        return self.blank & (self.sheet.errors | self.sheet.marked("score_error"))

    @cached_property
    def complete(self) -> bool:
        """Whether every variant has every score."""
        return not self.blank.any() and bool(self.repeats.all())

    @cached_property
    def cut_short(self) -> Array:
        """How many of each variant's replies were truncated."""
        cut = self.sheet.variant[self.sheet.marked("stop_reason", TRUNCATED)]
        return np.bincount(cut, minlength=len(self.sheet.names))

    @cached_property
    def applies(self) -> Array:
        """By variant and case, whether there is a score or a missing one."""
        return self.sheet.total(~self.blank | self.missing) > 0

    def owed(self, base: Any, others: Any) -> Array:
        """The cases on which each pair should both have a score."""
        either = self.applies[others] | self.applies[base]
        return np.asarray(either & (self.repeats[others] > 0) if self.sheet.plan else either)

    def extremes(self, truncated: bool = False) -> list[Array]:
        """`by_case` with every missing, and truncated, score at its least and at its most."""
        if truncated not in self._extremes:
            doubted = self.missing | (truncated and self.sheet.marked("stop_reason", TRUNCATED))
            self._extremes[truncated] = [
                np.nan_to_num(self.averaged(np.where(doubted, end, self.rows)), nan=end)
                for end in self.scale
            ]
        return self._extremes[truncated]

    def collapse(self, a: Array) -> Array:
        """What a fall to zero would lose of these scores, if they are marks out of 100 or less.

        Scores that are bunched near the top have a narrow range, which hides that risk.
        """
        marks = self.sign > 0 and not self.usage and self.scale[0] == 0 and self.scale[1] <= 100
        known = np.maximum(np.count_nonzero(~np.isnan(a), axis=-1), 1)
        return np.asarray(marks * np.nansum(a, axis=-1) / known)

    def span(self, a: Array, b: Array, wary: bool = False) -> Array:
        """What pads a test of these scores: the range over the cases that both have."""
        if self.pass_fail:
            return np.ones(np.broadcast_shapes(a.shape, b.shape)[:-1])
        if not self.complete:
            a, b = a + 0 * b, b + 0 * a
        return np.asarray(np.maximum(score_span(a, b), self.collapse(a) * (wary or self._wary)))

    def test(self, a: Array, b: Array, cases: Any = EVERY, wary: bool = False) -> PairedTest:
        """The padded test of `b - a`, on some of the cases."""
        groups, a, b = self.sheet.groups, a[..., cases], b[..., cases]
        return padded_t(b - a, self.span(a, b, wary), None if groups is None else groups[cases])

    def pushed(
        self, base: Any, others: Any, up: bool, truncated: bool = False
    ) -> tuple[Array, Array]:
        """The two sides, with gaps filled so as to move each difference as far up, or down."""
        low, high = self.extremes(truncated)
        a, b = (low[base], high[others]) if up else (high[base], low[others])
        return a, np.where(self.owed(base, others), b, np.nan)

    def noise(self, base: int, others: list[int]) -> Noise:
        """How much these variants' differences from the baseline vary, on average."""
        a, b = self.by_case[base], self.by_case[others]
        test, span = self.test(a, b), self.span(a, b)
        single = self.pass_fail and self.repeats.max() == 1
        offsets = b - a if single else b - a - test.mean[:, None]
        square = np.nansum(np.square(offsets), axis=1) / np.maximum(test.n - (not single), 1)
        if len(test.se) > 1 and (grouped := test.n * test.se[1] ** 2).sum() > square.sum():
            square, single = grouped, False  # related cases say less each
        # A few cases with hardly a difference among them do not show that there is no noise.
        square = np.maximum(square, span**2 / (test.n + 2))
        return Noise(float(square.mean()), bool(single), float(self.span(a, b, wary=True).max()))

    @cached_property
    def _missing_counts(self) -> Array:
        kinds = self.missing & self.failed, self.missing & ~self.failed
        return np.array([self.sheet.total(rows).sum(axis=1) for rows in kinds])

    def gaps(self, variants: list[int]) -> str:
        """What is missing of the first of these variants and of each other, in words."""
        sheet, said = self.sheet, []
        owed = self.owed(variants[0], variants)
        owed[0] = owed.any(axis=0)
        unscored = owed & ~self.applies[variants]
        failed, others = self._missing_counts[:, variants]
        for variant, *counts in zip(variants, failed, others, unscored.sum(axis=1), strict=True):
            nouns = "failed call", "missing score", "absent case"
            if parts := [counted(n, noun) for n, noun in zip(counts, nouns, strict=True) if n]:
                said.append(f"{sheet.names[variant]!r} has {' and '.join(parts)}")
        more = f", and so on for {len(said) - 5} more" if len(said) > 5 else ""
        return "; ".join(said[:5]) + more

    def notes(self, variants: list[int]) -> list[str]:
        """What a reader of any analysis of these variants should know."""
        notes = list(self.sheet.notes)
        if not self.complete and (gaps := self.gaps(variants)):
            worst = "" if self.usage else "Failed calls count as the worst score; "
            rule = f"{worst}other gaps" if worst and self.failed.any() else "Gaps"
            notes.append(f"{gaps}. {rule} are left out, with the other side of each pair.")
        if self.sheet.groups is not None:
            count = len(np.unique(self.sheet.groups))
            notes.append(
                f"Related cases and copies are taken together, as {counted(count, 'group')}."
                + (f" Intervals from under {FEW_GROUPS} are rough." if count < FEW_GROUPS else "")
            )
        if self.sheet.copies:
            same = " and ".join(self.sheet.copies[0])
            notes.append(f"Cases with the same {same} count as copies, unless group= is given.")
        return notes


def pairs(sheet: Sheet, baseline: Any) -> tuple[int, list[int]]:
    """The baseline's position and the challengers'."""
    base = sheet.baseline if baseline is None else sheet.position(baseline)
    if sheet.results and sheet.plan and sheet.names[base] != sheet.results.baseline:
        raise PromptlabError(
            f"This race was run against {sheet.results.baseline!r}, and its plan covers no other. "
            f"Run {sheet.names[base]!r} with the variants to compare."
        )
    return base, [n for n in range(len(sheet.names)) if n != base]


def paired(scores: Scores, base: int, others: list[int]) -> list[int]:
    """The challengers that share a scored case with the baseline; an error if none does."""
    sheet = scores.sheet
    if not others:
        raise PromptlabError(f"Only {sheet.names[base]!r} is in {sheet.place}. Add a challenger.")
    if scores.complete:
        return others
    known = ~np.isnan(scores.by_case) & ~scores.blank.all()
    kept = [n for n, any_ in zip(others, (known[others] & known[base]).any(1), strict=True) if any_]
    if not kept:
        raise PromptlabError(
            f"No case has a {scores.metric} score for both {sheet.names[base]!r} and "
            f"{listed(sheet.names[n] for n in others)}. Run and score them on the same case ids."
        )
    return kept


def divisors(sheet: Sheet, others: list[int], alpha: float, tries: int) -> Array:
    """What alpha is divided by for each challenger: the tries, and in a race its looks as well."""
    if not sheet.plan:
        return np.full(len(others), float(tries))
    looks, reached = tuple(sheet.plan["looks"]), sheet.plan["reached"]
    levels = [level(looks, reached[sheet.names[n]], alpha / 2 / tries) for n in others]
    return np.array([alpha / 2 / each for each in levels])
