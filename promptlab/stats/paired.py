"""The padded t-test on per-case differences, and Holm's correction.

Cases run along the last axis, so one call tests many pairs. NaN marks a case to leave out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Array = NDArray[Any]
Floats = NDArray[np.float64]
NOISE = 1e-12  # relative to the scores; less than this is rounding, as between 0.3 and 0.1 + 0.2


@dataclass(frozen=True)
class PairedTest:
    """A mean difference with one or more t-distributions for it, of which the least sure prevails.

    Attributes:
        n: The number of cases.
        mean: Their plain mean; NaN if there are none.
        center: With `se` and `df`, the distributions, along the first axis.
    """

    n: Array
    mean: Array
    center: Array
    se: Array
    df: Array

    def interval(self, alpha: ArrayLike = 0.05) -> tuple[Array, Array]:
        """The two-sided interval. It excludes a value just when the test rejects that value."""
        reach = -special.stdtrit(self.df, np.asarray(alpha) / 2) * self.se
        return (self.center - reach).min(axis=0), (self.center + reach).max(axis=0)

    def p_above(self, null: ArrayLike = 0.0) -> Array:
        """The one-sided p-value for the true difference being above `null`."""
        return np.asarray(special.stdtr(self.df, (null - self.center) / self.se).max(axis=0))

    def p_below(self, null: ArrayLike = 0.0) -> Array:
        """The one-sided p-value for the true difference being below `null`."""
        return np.asarray(special.stdtr(self.df, (self.center - null) / self.se).max(axis=0))

    def p(self, null: ArrayLike = 0.0) -> Array:
        """The two-sided p-value."""
        return np.asarray(np.minimum(2 * np.minimum(self.p_above(null), self.p_below(null)), 1))


def padded_t(
    differences: ArrayLike, span: ArrayLike = 1.0, groups: Array | None = None
) -> PairedTest:
    """A one-sample t-test with two more differences, `+span` and `-span`.

    The two stand for the large loss that a small sample has not met yet.

    Args:
        differences: One for each case.
        span: The range of the scores, above zero; see `score_span`.
        groups: A label for each case, if cases come in clusters. The interval then also contains
            that of a leave-one-group-out jackknife.

    >>> test = padded_t([1] * 15 + [-1] * 5 + [0] * 80)
    >>> [round(float(x), 5) for x in (*test.interval(), test.p())]
    [0.00843, 0.18764, 0.03232]
    """
    values = np.asarray(differences, float)
    known = ~np.isnan(values)
    if not known.all():
        values = np.where(known, values, 0)
    n, total = np.count_nonzero(known, axis=-1), values.sum(axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        fits = [_padded(n, total, np.einsum("...i,...i", values, values), span)]
        if groups is not None:
            fits.append(_jackknife(values, known, span, groups))
        return PairedTest(np.asarray(n), total / n, *map(np.array, zip(*fits, strict=True)))


def _padded(n: Any, total: Any, squares: Any, span: ArrayLike) -> tuple[Array, ...]:
    center = total / (n + 2)
    variance = (squares + 2 * np.asarray(span) ** 2 - total * center) / (n + 1)
    return center, np.sqrt(variance / (n + 2)), n + 1.0


def _jackknife(values: Array, known: Array, span: ArrayLike, groups: Array) -> tuple[Array, ...]:
    order = np.argsort(groups, kind="stable")
    starts = np.unique(groups[order], return_index=True)[1]
    sums, sizes = (np.add.reduceat(x[..., order], starts, -1, float) for x in (values, known))
    count, total, n = np.count_nonzero(sizes, axis=-1), sums.sum(-1), sizes.sum(-1)
    without = np.where(sizes > 0, (total[..., None] - sums) / (n[..., None] - sizes), 0)
    spread = np.where(sizes > 0, without - (without.sum(-1) / count)[..., None], 0)
    se = np.sqrt(np.square(spread).sum(-1) * (count - 1) / count)
    # Groups that all agree leave the jackknife no spread, however few they are: pad their means.
    means = sums / np.maximum(sizes, 1)
    padded = _padded(count, means.sum(-1), np.square(means).sum(-1), span)
    usable = (count > 1) & (se > NOISE * np.asarray(span))
    # When a few large groups hold most cases, they are all that the spread rests on.
    effective = n**2 / np.square(sizes).sum(-1)
    fit = total / n, se, np.where(effective < 0.75 * count, np.maximum(effective, 2), count) - 1.0
    return tuple(np.where(usable, own, other) for own, other in zip(fit, padded, strict=True))


def score_span(a: Array, b: Array) -> Array:
    """The range of two variants' scores. Constant scores show none, so their size stands in."""
    low = np.fmin(*(np.fmin.reduce(x, axis=-1, initial=np.inf) for x in (a, b)))
    high = np.fmax(*(np.fmax.reduce(x, axis=-1, initial=-np.inf) for x in (a, b)))
    size = np.nan_to_num(np.maximum(abs(low), abs(high)), posinf=0)
    return np.asarray(np.where(high - low > NOISE * size, high - low, np.maximum(size, 1)))


def plain_t(differences: Array, span: ArrayLike) -> PairedTest:
    """The textbook paired t-test. Where the differences do not vary it is undefined, and padded."""
    padded = padded_t(differences, span)
    squares = np.nansum(np.square(differences - padded.mean[..., None]), axis=-1)
    se = np.sqrt(squares / np.maximum(padded.n * (padded.n - 1), 1))
    fits = (padded.mean, padded.center), (se, padded.se), (padded.n - 1, padded.df)
    usable = se > NOISE * np.asarray(span)
    return PairedTest(padded.n, padded.mean, *(np.where(usable, *fit) for fit in fits))


def mcnemar(wins: Array, losses: Array, n: Array, alpha: float) -> tuple[Array, Array, Array]:
    """Bonett and Price's interval for paired pass/fail scores, and McNemar's exact p-value."""
    up, down = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    reach = -special.ndtri(alpha / 2) * np.sqrt((up + down - (up - down) ** 2) / (n + 2))
    p = np.minimum(2 * special.bdtr(np.minimum(wins, losses), wins + losses, 0.5), 1)
    return up - down - reach, up - down + reach, p


def holm(p: ArrayLike) -> Array:
    """Holm's adjusted p-values, in the order given."""
    values = np.asarray(p, float)
    order, adjusted = np.argsort(values), np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


def clusters(links: Sequence[Array]) -> Array:
    """A number for each case, the same for any that a chain of equal codes (not -1) connects."""
    from scipy.sparse import coo_array, csgraph

    size = len(links[0])
    own = np.concatenate([np.flatnonzero(codes >= 0) for codes in links])
    hubs = np.concatenate([
        size * n + np.unique(codes[codes >= 0], return_inverse=True)[1]
        for n, codes in enumerate(links, 1)
    ])  # fmt: skip
    graph = coo_array((np.ones(len(own)), (own, hubs)), shape=(size * (len(links) + 1),) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][:size])
