"""A judge's mean, corrected by a random sample of human labels (PPI++), and rater agreement."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from promptlab.stats.paired import Floats

Range = tuple[float, float]

_MOST_CATEGORIES = 11


class Corrected(NamedTuple):
    """An estimate of the mean human label, and the weight (λ, 0 to 1) given to the judge."""

    estimate: float
    low: float
    high: float
    weight: float


def corrected_mean(
    human: Floats,
    judge: Floats,
    ranges: tuple[Range, Range],
    *,
    alpha: float = 0.05,
    groups: NDArray[Any] | None = None,
) -> Corrected:
    """The mean that people would give all cases, with a two-sided interval.

    Args:
        human: One label a case, NaN outside the random sample. At least two are needed.
        judge: The judge's score for every case.
        ranges: The lowest and highest values of `human`, and of `judge`. Two pseudo-residuals at
            their extremes keep the interval honest when the sample holds no judge error.
        groups: Each case's cluster. The interval is widened to hold the jackknife's.
    """
    seen = ~np.isnan(human)
    labels, paired, rest = human[seen], judge[seen], judge[~seen]
    weight = 0.0
    if len(rest) > 1 and np.ptp(judge) > 0:
        covariance = np.cov(labels, paired, ddof=0)[0, 1]
        best = covariance / ((1 + len(labels) / len(rest)) * judge.var(ddof=1))
        weight = float(np.clip(best, 0, 1))
    residuals, rest = labels - weight * paired, weight * rest if weight else np.zeros(2)
    (human_low, human_high), (judge_low, judge_high) = ranges
    padded = np.r_[residuals, human_high - weight * judge_low, human_low - weight * judge_high]
    error = np.sqrt(padded.var(ddof=1) / len(padded) + rest.var(ddof=1) / len(rest))
    estimate, centre = residuals.mean() + rest.mean(), padded.mean() + rest.mean()
    half = stdtrit(len(padded) - 1, 1 - alpha / 2) * error
    low, high = centre - half, centre + half
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1]
        size, sampled = int(codes.max()) + 1, len(set(codes[seen]))
        without = _means_without(residuals, codes[seen], size)
        without += _means_without(rest, codes[~seen], size) if weight else 0
        error = np.sqrt((size - 1) * without.var())
        half = stdtrit(sampled - 1, 1 - alpha / 2) * error if sampled > 1 else np.inf
        low, high = min(low, estimate - half), max(high, estimate + half)
    return Corrected(float(estimate), float(low), float(high), weight)


def _means_without(values: Floats, codes: NDArray[Any], size: int) -> Floats:
    """The mean with each cluster left out in turn."""
    left = len(values) - np.bincount(codes, minlength=size)
    sums = values.sum() - np.bincount(codes, values, size)
    return np.asarray(np.where(left > 0, sums / np.maximum(left, 1), values.mean()))


def agreement(first: Floats, second: Floats) -> dict[str, float]:
    """How alike two raters' scores are; NaN where a measure has no meaning.

    `agreement` (the share of equal scores) and Cohen's `kappa` need scores in a few categories.
    `weighted_kappa` counts a disagreement by its square. Only `correlation` allows two scales.
    """
    same = chance = np.nan
    levels = np.union1d(first, second)
    if len(levels) <= _MOST_CATEGORIES:
        same = np.mean(first == second)
        chance = sum(np.mean(first == level) * np.mean(second == level) for level in levels)
    covariance = np.mean((first - first.mean()) * (second - second.mean()))
    apart = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return {
        "agreement": float(same),
        "kappa": float((same - chance) / (1 - chance)) if chance < 1 else np.nan,
        "weighted_kappa": float(2 * covariance / apart) if len(levels) > 1 else np.nan,
        "correlation": float(covariance / (first.std() * second.std())) if varied else np.nan,
    }
