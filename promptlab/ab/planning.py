"""How much traffic a live test needs, or what a given amount can detect."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from promptlab.ab.logs import requests, selected, times, users
from promptlab.ab.metrics import read_metric
from promptlab.display import Block, Shown, amount
from promptlab.errors import PromptlabError
from promptlab.stats.online import design_effect, requests_needed
from promptlab.validation import check_number

_MOST = 1e13


@dataclass(frozen=True, repr=False)
class TrafficPlan(Shown):
    """The size of a test that is read once, at its end.

    Attributes:
        total: Requests in both arms, of which `treatment` go to the challenger.
        days: At `per_day` requests a day; None if that is unknown.
        design_effect: How many times more requests repeat users make necessary.
        gain_if_same_users: What it finds if it outlasts the log and no new users arrive.
    """

    total: int
    control: int
    treatment: int
    days: float | None
    per_day: float | None
    baseline: float
    gain: float
    share: float
    power: float
    alpha: float
    design_effect: float
    gain_if_same_users: float
    is_rate: bool

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(self)])

    def blocks(self) -> list[Block]:
        days = f", or {self.days:,.1f} days at {self.per_day:,.0f} a day" if self.days else ""
        repeats = "independent users, one request each"
        if self.design_effect > 1:
            repeats = f"that repeat users need {self.design_effect:,.1f} times the requests"
        worst = amount(self.gain_if_same_users, self.is_rate, "+")
        caveat = (
            "This is longer than the log, so it counts on new users arriving. If only the same "
            f"ones come back, it finds about {worst}."
        )
        return [
            f"{self.total:,} requests{days}: {self.control:,} to the control and "
            f"{self.treatment:,} to the challenger.",
            f"That finds {amount(self.gain, self.is_rate, '+')} from "
            f"{amount(self.baseline, self.is_rate)} with {self.power:.0%} power at the two-sided "
            f"{100 * self.alpha:g}% level. It assumes {repeats}, and one look.",
            *([caveat] if self.gain_if_same_users / self.gain > 1.05 else []),
        ]


def sample_size(
    log: Any = None, metric: str | None = None, *, rate: float | None = None,
    gain: float | None = None, share: float = 0.5, per_day: float | None = None,
    days: float | None = None, total: int | None = None, unit: str | None = None,
    prompt: str | None = None, power: float = 0.8, alpha: float = 0.05,
) -> TrafficPlan:  # fmt: skip
    """The requests and days needed to find a gain; or, given `days` or `total`, the least gain.

    Args:
        log: Past traffic, for the `metric`'s level, the daily traffic and how users repeat.
        rate: The control's rate, such as 0.742.
        gain: Absolute: 0.01 is one point. It is negative for a fall.
        share: The challenger's share of users.

    >>> plan = sample_size(rate=0.742, gain=0.01, share=0.2, per_day=10_000)
    >>> plan.total, round(plan.days, 1)
    (92995, 9.3)
    """
    if [gain, days, total].count(None) != 2 or (log is None and rate is None):
        raise PromptlabError("Give a rate or a log, and exactly one of gain, days and total.")
    for name, value in {"rate": rate, "share": share, "alpha": alpha}.items():
        if value is not None and not (isinstance(value, Real) and 0 < value < 1):
            raise PromptlabError(f"{name} is {value!r}. Make it a share between 0 and 1, like 0.2.")
    check_number("power", power, 0.5, 0.9999)
    for name, value in {"per_day": per_day, "days": days, "total": total}.items():
        if value is not None:
            check_number(name, value, 1e-3)
    past = _Past(log, metric, unit, prompt) if log is not None else None
    level = rate or (past.mean if past else 0)
    spread = past.variance if past and not past.rate and rate is None else None
    per_day = per_day or (past.per_day if past else None)
    if days and not per_day:
        raise PromptlabError("days needs the daily traffic. Pass per_day.")

    def effect(n: float, same_users: bool = False) -> float:
        return past.effect(n / per_day if per_day else None, same_users) if past else 1

    def enough(n: float, change: float) -> bool:
        before, after = (spread or r * (1 - r) for r in (level, level + change))
        return n >= effect(n) * requests_needed(before, after, change, share, power, alpha)

    if gain is not None:
        check_number("gain", gain, *(() if spread else (-level, 1 - level)))
        if not gain or not enough(_MOST, gain):
            raise PromptlabError(f"No amount of traffic finds a gain of {gain:g}. Plan for more.")
        n = _least(lambda size: enough(size, gain or 0), _MOST)
        n = math.ceil(n * (least := min(share, 1 - share))) / least  # which keeps the split exact
    else:
        n, sign = total or (days or 0) * (per_day or 0), past.sign if past else 1
        most = 1000 * math.sqrt(spread) if spread else 1 - level if sign > 0 else level
        if not enough(n, sign * most):
            raise PromptlabError(f"{n:,.0f} requests are too few to find any gain. Plan for more.")
        gain = sign * _least(lambda change: enough(n, sign * change), most)
    return TrafficPlan(
        round(n), round(n) - round(n * share), round(n * share), n / per_day if per_day else None,
        per_day, level, gain, share, power, alpha, effect(n),
        gain * math.sqrt(effect(n, same_users=True) / effect(n)), spread is None,
    )  # fmt: skip


def _least(holds: Callable[[float], bool], most: float) -> float:
    low, high = most * 1e-14, most
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


class _Past:
    """What a log says of a metric, and of how the cost of repeat users grows with time."""

    def __init__(self, log: Any, name: str | None, unit: str | None, prompt: str | None) -> None:
        frame = requests(log, name, unit)
        metric = read_metric(frame, name)
        traffic = selected(frame, prompt=prompt)
        keep = traffic & ~np.isnan(metric.values)
        values, user = metric.values[keep], users(frame, unit)[0]
        if metric.quantile or not values.size or not values.std():
            raise PromptlabError(
                f"{metric.name} should be a rate or a mean that varies in the log."
            )
        self.mean, self.variance, self.rate = float(values.mean()), float(values.var()), metric.rate
        self.sign, self.blanks = 1 if metric.higher_is_better else -1, traffic.sum() / keep.sum()
        self.whole = 1.0 if user is None else design_effect(values, user[keep])
        self.span = self.growth = 0.0
        self.per_day: float | None = None
        if "time" in frame:
            when = pd.Series(times(frame)[keep])
            daily = bool((when.dt.normalize() == when).all())
            self.span = (when.max() - when.min()) / pd.Timedelta(days=1) + daily
            self.per_day = traffic.sum() / self.span if self.span > 0 else None
            early = (when - when.min() < pd.Timedelta(days=self.span / 2)).to_numpy()
            if user is not None and self.span > 0:
                halves = design_effect(values, 2 * user[keep] + early)
                self.growth = max(0, self.whole - halves) / (self.span / 2)

    def effect(self, days: float | None, same_users: bool) -> float:
        """The design effect after some days, drawn through the log's halves and its whole."""
        ahead = 0 if days is None else days - self.span
        ahead = ahead if same_users else min(ahead, 0)
        return float(self.blanks * max(1, self.whole + self.growth * ahead))
