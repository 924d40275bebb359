"""Comparing arms of live traffic, where the user is the unit and the split may change."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from promptlab.stats.paired import Floats

Codes = NDArray[np.integer[Any]]

_RARE = 30  # under this many events the jackknife often finds too little variance, or none
_TAIL = 5  # requests that must lie beyond a quantile for it to have an interval


@dataclass(frozen=True)
class ArmTest:
    """A challenger against the control.

    Attributes:
        center: The middle of the interval, which for rates is pulled a little towards zero.
        size: How many requests at an even split would tell as much.
        users: In the smaller arm.
        pooled: The standard error if both arms' users varied alike.
        skew: Of the difference, likewise. An even split cancels it.
    """

    baseline: Any
    mean: Any
    center: Any
    se: Any
    size: Any
    users: Any
    df: Any = np.inf
    pooled: float = 0
    skew: float = 0

    def wary(self, null: float = 0) -> "ArmTest":
        """This, less sure if it stands on the side of `null` where skew brings false findings.

        A small arm that has missed its long tail looks both different and steady. The factor is
        the first Cornish–Fisher term of a t statistic at 1.96, `(2z² + 1) / 6z`. The floor makes an
        arm with none of a rare outcome count only if about four were due.
        """
        against = max(-self.skew * np.sign(self.center - null), 0)
        floor = self.pooled * min(2 * against, 1)
        return replace(self, se=max(self.se * (1 + 0.74 * against), floor))

    def interval(self, planned: float | None = None, alpha: float = 0.05) -> tuple[Any, Any]:
        """For one look; with `planned`, a confidence sequence that is tightest at that size."""
        tail = alpha / 2
        if planned is not None:
            r = self._progress(planned)
            tail = special.ndtr(-np.sqrt((r + 1) / r * np.log((r + 1) / alpha**2)))
        reach = -special.stdtrit(self.df, np.maximum(tail, 1e-100)) * self.se
        return self.center - reach, self.center + reach

    def p(self, planned: float | None = None, null: float = 0) -> Any:
        """The two-sided p-value that agrees with `interval`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.where(self.center == null, 0 * self.se, np.divide(self.center - null, self.se))
        tail = special.stdtr(self.df, -np.abs(t))
        if planned is None:
            return 2 * tail
        r = self._progress(planned)
        return np.minimum(1, np.sqrt(r + 1) * np.exp(-(special.ndtri(tail) ** 2) * r / (2 * r + 2)))

    def _progress(self, planned: float) -> Any:
        """The normal mixture's variance over the estimate's, tuned for the 5% level."""
        return self.size / planned * (np.log(400) + np.log(np.log(400) + 1))


def rates(k0: Any, n0: Any, k1: Any, n1: Any) -> ArmTest:
    """The Agresti–Caffo comparison of two rates among independent users."""
    (p0, v0), (p1, v1) = _padded(k0, n0), _padded(k1, n1)
    size = 4.0 * n0 * n1 / (n0 + n1)
    return ArmTest(k0 / n0, k1 / n1, p1 - p0, np.sqrt(v0 + v1), size, np.minimum(n0, n1))


def _padded(events: Any, n: Any, pad: float = 1) -> tuple[Any, Any]:
    rate = (events + pad) / (n + 2 * pad)
    return rate, rate * (1 - rate) / (n + 2 * pad)


def is_rate(values: Floats) -> bool:
    """Whether every value is 0, 1 or missing."""
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


class Design:
    """Who was served what: a cell is one arm in one stage, and a visit is one user in one cell.

    Args:
        arm: Each request's arm, numbered from 0; the control is 0. Likewise `stage` and `user`.
        user: None if each request is from a user of its own.
    """

    def __init__(self, arm: Codes, stage: Codes | None, user: Codes | None, arms: int) -> None:
        self.arms, self.stages = arms, 1 if stage is None else int(stage.max(initial=0)) + 1
        self.cells = arms * self.stages
        small = np.min_scalar_type(-self.cells - 1)
        self.cell = arm.astype(small) if stage is None else (stage.astype(small) * arms + arm)
        self.visit, self.visit_cell = user, self.cell
        self.visit_user: Codes | None = None  # None when no user has two visits
        if user is None:
            return
        self.visit_cell = np.zeros(int(user.max(initial=0)) + 1, self.cell.dtype)
        self.visit_cell[user] = self.cell
        if (moved := np.flatnonzero(self.visit_cell[user] != self.cell)).size:
            users = len(self.visit_cell)
            keys = user[moved].astype(np.int64) * self.cells + self.cell[moved]
            extra, which = np.unique(keys, return_inverse=True)
            self.visit = user.astype(np.int64)
            self.visit[moved] = users + which
            self.visit_user = np.r_[np.arange(users), extra // self.cells]
            self.visit_cell = np.r_[self.visit_cell, extra % self.cells]
        self.visit_size = np.bincount(np.asarray(self.visit), minlength=len(self.visit_cell))
        self.seen = self.visit_size > 0

    def users(self) -> tuple[Codes, int]:
        """Users by stage and arm, apart from those in two arms of one stage, who are counted."""
        cell, crossed = self.visit_cell, 0
        if self.visit_user is not None:
            key = self.visit_user * self.stages + cell // self.arms
            twice = np.bincount(key, self.seen)[key] > 1
            crossed = len(np.unique(self.visit_user[twice]))
            cell = cell[~twice & self.seen]
        elif self.visit is not None:
            cell = cell[self.seen]
        counts = np.array([np.count_nonzero(cell == c) for c in range(self.cells)])
        return counts.reshape(self.stages, self.arms), crossed

    def compare(
        self, values: Floats, quantile: float | None = None, scale: float = 1
    ) -> list[ArmTest]:
        """Each challenger's mean (or quantile) less `scale` times the control's. NaN is missing.

        Stages are compared apart and averaged with Mantel–Haenszel weights, so a ramp cannot
        pass for an effect. A user's influence is added up over stages before it is squared.
        """
        missing = np.isnan(values)
        rate = quantile is None and is_rate(values)
        levels = self._levels(values, missing) if quantile else None
        if levels is not None:
            cuts = np.array([np.quantile(v, quantile or 0) if v.size else 0 for v in levels])
            values = np.where(missing, np.nan, values > cuts[self.cell])
        sums, counts = self._totals(values, missing)
        cells = [self._cell(c, sums, counts, rate) for c in range(self.cells)]
        if levels is not None:
            for cell, level in zip(cells, levels, strict=True):
                cell.to_quantile(level, quantile or 0)
        return [
            self._contrast(cells[:: self.arms], cells[arm :: self.arms], rate, scale)
            for arm in range(1, self.arms)
        ]

    def _levels(self, values: Floats, missing: Any) -> list[Floats]:
        return [values[(self.cell == c) & ~missing] for c in range(self.cells)]

    def _totals(self, values: Floats, missing: Any) -> tuple[Floats, Any]:
        gaps = missing.any()
        if self.visit is None:
            return values, ~missing
        size = len(self.visit_cell)
        sums = np.bincount(self.visit, np.where(missing, 0, values) if gaps else values, size)
        return sums, np.bincount(self.visit, ~missing, size) if gaps else self.visit_size

    def _cell(self, cell: int, sums: Floats, counts: Any, rate: bool) -> "_Cell":
        here = (self.visit_cell == cell) & counts.astype(bool, copy=False)
        who = None if self.visit_user is None else self.visit_user[here]
        return _Cell(sums.compress(here), None if self.visit is None else counts[here], who, rate)

    def _contrast(
        self, controls: list["_Cell"], arms: list["_Cell"], rate: bool, scale: float
    ) -> ArmTest:
        pairs = [(c, t) for c, t in zip(controls, arms, strict=True) if c.n and t.n]
        if not pairs:
            return ArmTest(np.nan, np.nan, np.nan, np.nan, np.nan, 0)
        alone = rate and all(cell.n == cell.users for pair in pairs for cell in pair)
        sound = [(c, t) for c, t in pairs if alone or np.isfinite(c.variance + t.variance)]
        pairs = sound or pairs
        sizes = np.array([c.n * t.n / (c.n + t.n) for c, t in pairs])
        sides, center, variance = np.zeros(2), 0.0, 0.0
        who, pulls = [], []
        for weight, pair in zip(sizes / sizes.sum(), pairs, strict=True):
            sides += [weight * cell.value for cell in pair]
            for cell, factor in zip(pair, (-scale * weight, weight), strict=True):
                value, own = cell.value, cell.variance
                if alone:  # the padding is shared out, or its pull would grow with the stages
                    value, own = _padded(cell.total, cell.n, 1 / len(pairs))
                center, variance = center + factor * value, variance + factor**2 * own
                if cell.who is not None:
                    who.append(cell.who)
                    pulls.append(factor * cell.influence)
        if who:
            pull = np.concatenate(pulls)
            joint = np.bincount(np.concatenate(who), pull)
            variance = np.maximum(variance + joint @ joint - pull @ pull, 0)
        users = min(self._distinct(side) for side in zip(*pairs, strict=True))
        df = np.inf if alone else max(users - 1, 1)
        size = abs(sides).max() or 1
        if variance <= (1e-9 * size) ** 2:  # constant so far: pad it, as the paired test does
            variance = 2 * (size / users) ** 2
        shape = () if alone else _pooled(pairs, sizes / sizes.sum())
        se = np.sqrt(variance)
        return ArmTest(sides[0], sides[1], center, se, 4 * sizes.sum(), users, df, *shape)

    @staticmethod
    def _distinct(cells: tuple["_Cell", ...]) -> int:
        who = [cell.who for cell in cells if cell.who is not None]
        if not who:
            return sum(cell.users for cell in cells)
        return int(np.count_nonzero(np.bincount(np.concatenate(who))))


class _Cell:
    """The ratio of users' totals, with its leave-one-user-out jackknife variance."""

    def __init__(self, sums: Floats, counts: Any, who: Codes | None, rate: bool) -> None:
        self.who, self.users, self.total = who, len(sums), float(sums.sum())
        self.n = self.users if counts is None else float(counts.sum())
        self.value, self.variance = self.total / max(self.n, 1), np.nan
        self.influence = np.zeros(self.users)
        if self.users < 2:
            return
        if counts is None:
            self.influence = np.subtract(sums, self.value, out=sums)
            self.influence /= np.sqrt(self.n * (self.n - 1))
        else:
            shift = (sums - self.value * counts) / (self.n - counts)
            self.influence = (shift - shift.mean()) * np.sqrt(1 - 1 / self.users)
        self.variance = float(self.influence @ self.influence)
        if rate and min(self.total, self.n - self.total) < _RARE:
            self.variance = max(self.variance, _padded(self.total, self.n)[1])

    def to_quantile(self, values: Floats, q: float) -> None:
        """Carry the error of the share above a quantile over to it, by Woodruff's method."""
        if not values.size:
            return
        spread = np.sqrt(np.fmax(self.variance, q * (1 - q) / self.n))
        ends = np.clip([q - 1.96 * spread, q, q + 1.96 * spread], 0, 1)
        low, self.value, high = np.quantile(values, ends)
        slope = (high - low) / (ends[2] - ends[0])
        enough = self.users > 1 and self.n * min(q, 1 - q) >= _TAIL
        self.variance = (slope * spread) ** 2 if enough else np.nan
        self.influence *= slope


def _pooled(pairs: list[tuple[_Cell, _Cell]], weights: Floats) -> tuple[float, float]:
    """A difference's standard error and skew, were all users drawn from one population."""
    second = third = 0.0
    for weight, (c, t) in zip(weights, pairs, strict=True):
        square = sum(x.users**2 * (x.influence @ x.influence) for x in (c, t))
        cube = sum(x.users**3 * np.einsum("i,i,i", *[x.influence] * 3) for x in (c, t))
        second += weight**2 * square * (t.users**-1 + c.users**-1) / (c.users + t.users)
        third += weight**3 * cube * (t.users**-2 - c.users**-2) / (c.users + t.users)
    return second**0.5, third / second**1.5 if second else 0


def split_p(users: ArrayLike, shares: ArrayLike) -> float:
    """The p-value of these counts of users under the intended shares; Bonferroni past two arms."""
    from scipy.stats import binomtest

    seen, weights = np.asarray(users, int), np.asarray(shares, float)
    share = weights / weights.sum()
    arms = range(1 if len(seen) == 2 else len(seen)) if seen.any() else ()
    found = [binomtest(seen[arm], seen.sum(), share[arm]).pvalue for arm in arms]
    return float(min(1, len(found) * min(found))) if found else 1.0


def rate_bound(events: Any, n: Any) -> Any:
    """The one-sided 95% Clopper–Pearson upper bound of a rate."""
    return np.where(events < n, special.betaincinv(events + 1, n - events, 0.95), 1)


def rate_alarm(events: Any, n: Any, limit: float) -> Any:
    """Whether a rate is over its limit, with at most 5% false alarms however often one looks."""
    worse = [min(times * limit, (times + limit) / (times + 1)) for times in (2, 5, 10, 50)]
    logs = [
        events * np.log(rate / limit) + (n - events) * np.log((1 - rate) / (1 - limit))
        for rate in worse
    ]
    return special.logsumexp(logs, axis=0) >= np.log(20 * len(worse))


def design_effect(values: Floats, user: Codes) -> float:
    """How many of these requests tell as much as one independent request; at least 1."""
    residual = values - values.mean()
    by_user = np.bincount(user, residual)
    return max(1.0, float(by_user @ by_user / (residual @ residual))) if residual.any() else 1.0


def requests_needed(
    before: float, after: float, gain: float, share: float, power: float, alpha: float
) -> float:
    """Independent requests in all, given one request's variance in each arm.

    `before` and `after` are those variances; the null's is the mixture's, as in the pooled z-test.
    """
    pooled = (1 - share) * before + share * after + share * (1 - share) * gain**2
    null = np.sqrt(pooled / (share * (1 - share)))
    spread = np.sqrt(before / (1 - share) + after / share)
    return float((special.ndtri(1 - alpha / 2) * null + special.ndtri(power) * spread) / gain) ** 2
