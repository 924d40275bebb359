"""How many cases, dollars and minutes a gain takes to show, and what given cases can show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.analysis.scores import Scores, paired, pairs
from promptlab.analysis.sheet import Sheet
from promptlab.display import Block, Shown, Table, counted, dollars, number
from promptlab.errors import PromptlabError
from promptlab.stats.power import DISCORDANCE, Noise
from promptlab.validation import check_number

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

MAX_CASES = 10**8
SMALL_PILOT, FEW_DISAGREEMENTS = 50, 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleSize(Shown):
    """A plan for one run and one `decide` on fresh cases.

    Attributes:
        power: The chance that a challenger with this `gain` is shown to be better.
        calls: For the baseline and every challenger, with the pilot's repeats.
        cost_usd: At the pilot's cost, judges aside; None without a pilot or a price.
        minutes: At the pilot's latency and concurrency; None if they are unknown.
    """

    cases: int
    gain: float
    power: float
    alpha: float
    challengers: int
    calls: int
    cost_usd: float | None
    minutes: float | None
    notes: tuple[str, ...]
    _noise: Noise = field(default_factory=Noise)

    def to_frame(self) -> pd.DataFrame:
        """The plan as one row."""
        names = "cases", "gain", "power", "alpha", "challengers", "calls", "cost_usd", "minutes"
        return pd.DataFrame([{name: getattr(self, name) for name in names}])

    def curve(self, gain: float | None = None) -> pd.DataFrame:
        """The power at sizes up to twice the plan's, for its gain or another."""
        sizes = np.unique(np.linspace(0, 2 * self.cases, 41).round().clip(2).astype(int))
        alpha = self.alpha / self.challengers
        powers = [self._noise.power(size, gain or self.gain, alpha) for size in sizes.tolist()]
        return pd.DataFrame({"cases": sizes, "power": powers})

    def blocks(self) -> list[Block]:
        among = f", among {self.challengers:,} challengers" if self.challengers > 1 else ""
        return [
            f"{counted(self.cases, 'case')} show a gain of {number(self.gain)} with "
            f"{self.power:.0%} power{among}.",
            Table(self.to_frame().dropna(axis="columns"), {"cost_usd": dollars}),
            *self.notes,
        ]

    def plot(self) -> "Plot":
        """Power against cases, for this gain and for half and twice as much."""
        from promptlab.display import plots

        plot, axes = plots.figure()
        for times, color in ((2, plots.GREEN), (1, plots.BLUE), (0.5, plots.ORANGE)):
            if times == 1 or times * self.gain <= self._noise.span or not self._noise.pass_fail:
                curve, name = self.curve(times * self.gain), f"gain of {number(times * self.gain)}"
                axes.plot(curve["cases"], curve["power"], color=color, label=name)
        axes.plot([0, self.cases, self.cases], [self.power, self.power, 0], ":", color=plots.GREY)
        axes.set(xlabel="Cases", ylabel="Chance of showing the gain", xlim=0, ylim=(0, 1.02))
        plot.legend(loc="outside upper right", ncols=3, frameon=False)
        return plot


def sample_size(
    data: Any = None,
    metric: str | None = None,
    *,
    gain: float | None = None,
    cases: int | None = None,
    discordance: float | None = None,
    sd: float | None = None,
    challengers: int | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    baseline: Any = None,
    variants: Sequence[str] | None = None,
    group: str | None = None,
) -> SampleSize:
    """Find the cases for a `gain`, the smallest gain for some `cases`, or given both, the power.

    Args:
        data: A pilot, as for `compare`. It gives the noise, cost and speed, and its own size and
            number of challengers are the defaults.
        gain: Absolute, in the better direction: 0.05 is five points.
        discordance: For pass/fail scores, the share of cases on which two variants disagree.
        sd: For other scores, the standard deviation of the per-case differences.
        challengers: How many will be tried on the same cases.
        alpha: Two-sided.

    >>> sample_size(gain=0.05, discordance=0.2).cases
    626
    """
    _check(gain, cases, discordance, sd, challengers, power, alpha)
    scores, base, others, notes = None, 0, list[int](), []
    if data is not None:
        sheet = Sheet(data, variants, group)
        scores = Scores(sheet, sheet.metric(metric))
        base, others = pairs(sheet, baseline)
        others = paired(scores, base, others) if others else []
        cases = len(sheet.ids) if cases is None and gain is None else cases
    if sd is not None:
        noise, source = Noise(sd**2, False, sd), "as stated"
    elif discordance is not None:
        noise, source = Noise(discordance), "as stated"
    elif scores and others:
        noise, source = scores.noise(base, others), "as in the pilot"
        size = len(scores.sheet.ids)
        if size < SMALL_PILOT or (noise.pass_fail and size * noise.square < FEW_DISAGREEMENTS):
            source += f". With {counted(size, 'case')} that is a rough figure, so leave some room"
    elif scores and not scores.pass_fail:
        raise PromptlabError("One variant shows no differences. Add a challenger, or state sd=.")
    else:
        noise, source = Noise(DISCORDANCE), "which is a guess: a pilot run would measure it"
    notes.append(
        f"This assumes that two variants disagree on {noise.square:.0%} of cases, {source}."
        if noise.pass_fail
        else f"This assumes differences with a deviation of {number(noise.square**0.5)}, {source}."
    )
    count = int(challengers or len(others) or 1)
    cases, gain, power = _solved(noise, gain, cases, power, alpha / count)
    calls, cost, minutes = cases * (count + 1), None, None
    if scores:
        calls = math.ceil(calls * scores.repeats[scores.repeats > 0].mean())
        cost, latency = (_mean_call(scores.sheet, name, base, count) for name in _PRICED)
        cost = None if cost is None else calls * cost
        if latency is not None and scores.sheet.results:
            minutes = calls * latency / 60_000 / scores.sheet.results.concurrency
    return SampleSize(
        cases=cases, gain=gain, power=power, alpha=alpha, challengers=count, calls=calls,
        cost_usd=cost, minutes=minutes, notes=tuple(notes), _noise=noise,
    )  # fmt: skip


_PRICED = "cost_usd", "latency_ms"


def _check(
    gain: Any, cases: Any, discordance: Any, sd: Any, challengers: Any, power: Any, alpha: Any
) -> None:
    bounds = {
        "gain": (gain, 1e-12), "cases": (cases, 1, MAX_CASES), "sd": (sd, 1e-12),
        "discordance": (discordance, 1e-6, 1), "challengers": (challengers, 1),
        "power": (power, 0.5, 0.9999), "alpha": (alpha, 1e-9, 0.5),
    }  # fmt: skip
    for name, (value, *ends) in bounds.items():
        if value is not None:
            check_number(name, value, *ends)
    if discordance is not None and sd is not None:
        raise PromptlabError("Give discordance for pass/fail scores or sd for others, not both.")
    if discordance is not None and gain is not None and discordance < gain <= 1:
        raise PromptlabError(
            f"Variants that disagree on {discordance:.1%} of cases cannot differ by {gain:.1%}. "
            "Raise discordance or lower gain."
        )


def _solved(
    noise: Noise, gain: float | None, cases: int | None, power: float, alpha: float
) -> tuple[int, float, float]:
    if gain is not None and noise.pass_fail and gain > 1:
        raise PromptlabError(f"gain is {gain:g}, and is absolute: write five points as 0.05.")
    if cases is not None and gain is not None:
        return int(cases), gain, noise.power(int(cases), gain, alpha)
    if gain is not None:
        if (needed := noise.cases(gain, power, alpha)) > MAX_CASES:
            raise PromptlabError(f"A gain of {gain:g} needs over {MAX_CASES:,} cases. Raise it.")
        return needed, gain, power
    if cases is None:
        raise PromptlabError("Give the gain to look for, as gain=0.05, or the cases at hand.")
    if (smallest := noise.gain(int(cases), power, alpha)) is None:
        raise PromptlabError(f"No gain can be shown with {counted(cases, 'case')}. Add more.")
    return int(cases), smallest, power


def _mean_call(sheet: Sheet, column: str, base: int, challengers: int) -> float | None:
    """The mean over the planned calls, taking the challengers to be like the pilot's."""
    means = pd.Series(sheet.values(column)).groupby(sheet.variant).mean()
    theirs = means.drop(base) if len(means) > 1 else means
    mean = (means[base] + challengers * theirs.mean(skipna=False)) / (challengers + 1)
    return None if np.isnan(mean) else float(mean)
