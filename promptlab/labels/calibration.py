"""How far a judge can be trusted, and what people would have said of every case."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.analysis.sheet import Sheet
from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError, unknown
from promptlab.labels.matching import REPLY_KEYS, judged, read_labelled
from promptlab.stats.paired import score_span
from promptlab.stats.ppi import Corrected, agreement, corrected_mean

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

MIN_LABELS = 10
_NOT_RANDOM = 1e-6  # a p-value that a random sample all but never reaches


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Shown):
    """A judge's metric beside human labels. Corrected figures are on the labels' scale.

    Attributes:
        metric: The judge's column.
        rows: Every reply, with its `judge` score.
        labels: One row for each labelled reply and rater.
        notes: What was assumed or left out.
    """

    metric: str
    rows: pd.DataFrame
    labels: pd.DataFrame
    notes: tuple[str, ...] = ()

    def difference(
        self, challenger: str, baseline: str, alpha: float = 0.05
    ) -> tuple[float, float, float]:
        """The corrected difference in mean label, and the ends of its two-sided interval."""
        return self._correct([challenger, baseline], alpha)[:3]

    def check(self, sheet: Sheet, metric: str) -> None:
        """Refuse to stand in for scores or replies other than those that were calibrated."""
        if metric != self.metric:
            raise PromptlabError(
                f"The calibration is of {self.metric}, and the gate decides on {metric}. "
                f"Calibrate {metric}."
            )
        theirs = judged(sheet, self.metric)
        shared = [*REPLY_KEYS, "judge"]
        if theirs.content.count() and self.rows.content.count():
            shared.append("content")
        ours = self.rows[self.rows.variant.isin(sheet.names)]
        if not len(ours) == len(theirs) == len(ours[shared].merge(theirs[shared])):
            raise PromptlabError("The calibration is of other results. Calibrate these ones.")

    def to_frame(self) -> pd.DataFrame:
        """By variant: the judge's and people's means, the corrected mean and its 95% interval,
        and the corrected `diff` from the first variant."""
        rows, (baseline, *_) = [], self._cases
        means = self.rows.groupby(REPLY_KEYS[:2]).judge.mean()
        for name, cases in self._cases.items():
            row = {"variant": name, "n": len(cases), "labelled": cases.label.count()}
            row |= {"judge": means[name].mean(), "human": cases.label.mean()}
            if name not in self._level and cases.label.count() >= MIN_LABELS:
                row |= zip(["corrected", "low", "high"], self._correct([name]), strict=False)
            if name != baseline and self._paired([name, baseline]).label.count() >= MIN_LABELS:
                gap = self.difference(name, baseline)
                row |= zip(["diff", "diff_low", "diff_high"], gap, strict=True)
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """Agreement and kappa of the judge with each rater, and of each two raters."""
        labels = self.labels[~self.labels.variant.isin(self._level)].dropna(subset="rater")
        wide = labels.pivot_table("label", REPLY_KEYS, "rater")
        judge = self.rows.set_index(REPLY_KEYS).judge.reindex(wide.index)
        rows = []
        for (first, a), (second, b) in combinations([("the judge", judge), *wide.items()], 2):
            if (both := a.notna() & b.notna()).sum() > 1:
                alike = agreement(a[both].to_numpy(), b[both].to_numpy())
                rows.append({"between": first, "and": second, "n": both.sum(), **alike})
        return pd.DataFrame(rows)

    def blocks(self) -> list[Block]:
        frame = self.to_frame()
        signed = dict.fromkeys(["diff", "diff_low", "diff_high"], "+.3f")
        short = f"Correcting a variant takes at least {MIN_LABELS} labelled cases."
        return [
            Heading(f"Calibration of {self.metric!r}"),
            Table(frame, signed),
            "corrected is the mean that people would give all n cases, with its 95% interval."
            + (f" diff is against {frame.variant[0]}." if "diff" in frame else ""),
            *([short] if (frame.labelled < MIN_LABELS).any() else []),
            Table(self.agreement),
            "Kappa is 0 for agreement by chance and 1 for full agreement. Where the judge and "
            "people used different scales, read only the correlation.",
            *self.notes,
        ]

    def plot(self) -> "Plot":
        """Each variant's corrected mean and interval, beside what the judge alone said."""
        from promptlab.display.plots import ORANGE, forest

        frame = self.to_frame()
        if "corrected" not in frame:
            raise PromptlabError("Every score and label is a tie, so there is nothing to plot.")
        frame = frame.dropna(subset="corrected")
        xlabel = f"{self.metric}: mean, with 95% interval"
        plot = forest(
            frame.variant, frame.corrected, frame.low, frame.high, xlabel=xlabel, reference=None
        )
        (axes,) = plot.axes
        axes.collections[-1].set_label("corrected by the labels")
        axes.scatter(
            frame.judge, range(len(frame)), color=ORANGE, marker="x", label="judge alone", zorder=4
        )
        plot.legend(loc="outside upper right", ncols=2, frameon=False)
        plot.set_figheight(plot.get_figheight() + 0.4)
        return plot

    @cached_property
    def _cases(self) -> dict[str, pd.DataFrame]:
        """Each variant's cases. A labelled one has the judge's score of the very reply labelled."""
        rows = self.rows.join(self.labels.groupby(REPLY_KEYS).label.mean(), on=REPLY_KEYS)
        rows = rows[rows.asked]
        rows = rows[
            rows.label.notna() | (rows.groupby(REPLY_KEYS[:2]).label.transform("count") == 0)
        ]
        cases = rows.groupby(REPLY_KEYS[:2], sort=False).agg(
            judge=("judge", "mean"), label=("label", "mean"), group=("group", "first")
        )
        found = {name: part.droplevel(0) for name, part in cases.groupby("variant", sort=False)}
        return {name: found[name] for name in self.rows.variant.unique() if name in found}

    @cached_property
    def _level(self) -> list[str]:
        """A pairwise judge's baseline, whose 0.5 is a convention and not a finding."""
        cases = self._cases.items()
        return [name for name, c in cases if c[["judge", "label"]].fillna(0.5).eq(0.5).all().all()]

    def _paired(self, names: list[str]) -> pd.DataFrame:
        """One variant's cases, or the differences between two on the cases that they share."""
        parts = []
        for name in names:
            if name not in self._cases:
                raise unknown("variant", name, self._cases, "the calibration")
            # Any guess will do for a failed verdict, since the labels correct it like any other.
            cases = self._cases[name]
            level = {"label": 0.5} if name in self._level and len(names) > 1 else {}
            parts.append(cases.fillna({"judge": np.nan_to_num(cases.judge.mean())} | level))
        if len(parts) == 1:
            return parts[0]
        a, b = parts[0].align(parts[1], join="inner", axis=0)
        return a.assign(judge=a.judge - b.judge, label=a.label - b.label)

    def _correct(self, names: list[str], alpha: float = 0.05) -> Corrected:
        cases = self._paired(names)
        if (count := cases.label.count()) < MIN_LABELS:
            raise PromptlabError(
                f"Only {count} cases of {' and '.join(names)} are labelled, and correcting "
                f"{self.metric} takes at least {MIN_LABELS}. Label more."
            )
        pooled = pd.concat([self._cases[name] for name in names])
        ranges = [_range(pooled[column].dropna().to_numpy()) for column in ("label", "judge")]
        if len(names) > 1:
            ranges = [(low - high, high - low) for low, high in ranges]
        found = corrected_mean(
            cases.label.to_numpy(),
            cases.judge.to_numpy(),
            (ranges[0], ranges[1]),
            alpha=alpha,
            groups=cases.group.to_numpy() if cases.group.count() else None,
        )
        if ranges == [(0, 1), (0, 1)]:  # a share
            return Corrected(*(min(max(value, 0.0), 1.0) for value in found))
        return found


def calibrate(results: Any, labels: Any, metric: str | None = None) -> Calibration:
    """Check a judge against human labels on a random sample, and correct its bias (PPI++).

    Args:
        results: `Results`, or a long table or file with `variant`, `case_id` and the metric.
        labels: What `label` returned; or a table or file with `case_id`, `label` and, where they
            are needed, `variant`, `repeat`, `rater` and `output`; or a column of `results`.
        metric: The judge's column; by default the first metric.

    >>> rows = [{"case_id": n, "judge": n % 4 > 0, "human": n % 2 if n < 40 else None}
    ...         for n in range(400)]
    >>> calibrate(rows, "human", "judge").to_frame()[["judge", "corrected"]].round(2)
       judge  corrected
    0   0.75        0.5
    """
    from scipy.stats import ks_2samp

    found = Calibration(*read_labelled(results, labels, metric))
    if all(cases.label.count() < MIN_LABELS for cases in found._cases.values()):
        raise PromptlabError(
            f"No variant has the {MIN_LABELS} labelled cases that a correction takes. "
            + " ".join([*found.notes, "Label more."])
        )
    for name, cases in found._cases.items():
        sides = [side.dropna() for _, side in cases.judge.groupby(cases.label.isna())]
        enough = len(sides) == 2 and min(map(len, sides)) > 1
        if enough and ks_2samp(*sides, method="asymp").pvalue < _NOT_RANDOM:
            raise PromptlabError(
                f"The labelled cases of {name} are not a random sample: {found.metric} averages "
                f"{sides[0].mean():.3g} on them and {sides[1].mean():.3g} on the rest. "
                "Draw one with label(results)."
            )
    if 0 < (groups := found.rows.group.nunique()) < 30:
        few = f"With only {groups} groups, the intervals may be too narrow."
        return replace(found, notes=(*found.notes, few))
    return found


def _range(values: Any) -> tuple[float, float]:
    """0 to 1 for passes and win rates, whichever of them were seen; otherwise the range seen."""
    if np.isin(values, [0, 0.5, 1]).all():
        return 0, 1
    span, middle = float(score_span(values, values)), (values.min() + values.max()) / 2
    return middle - span / 2, middle + span / 2
