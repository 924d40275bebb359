"""Group-sequential boundaries, and the rule by which a race drops challengers and stops."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from promptlab.stats.paired import Array, padded_t
from promptlab.stats.power import Noise

LOOKS = 20
INFLATION = 1.2  # a race's cap over the fixed design's size, which pays for its looks
RACING = "racing"


@lru_cache(maxsize=256)
def boundaries(looks: tuple[int, ...], alpha: float, shape: float = 2) -> tuple[float, ...]:
    """The z to exceed at each look, spending a one-sided `alpha * t**shape` by fraction t.

    >>> [round(z, 2) for z in boundaries((50, 100), 0.025)]
    [2.5, 2.02]
    """
    found = []
    points, mass, before = np.zeros(1), np.ones(1), 0.0  # paths of the sum that have not crossed
    for t in np.array(looks) / looks[-1]:
        step, spend = math.sqrt(t - before), alpha * (t**shape - before**shape)
        low, high = -1.0, 12.0
        for _ in range(26):
            edge = (low + high) / 2
            crossing = mass @ special.ndtr((points - edge) / step)
            low, high = (edge, high) if crossing > spend else (low, edge)
        found.append(edge / math.sqrt(t))
        grid, width = np.linspace(-5 * math.sqrt(t), edge, 301, retstep=True)
        simpson = np.r_[1, np.tile([4, 2], 150)[:-1], 1] * width / 3
        density = np.exp(-0.5 * np.square((grid[:, None] - points) / step)) @ mass
        points, mass, before = grid, density * simpson / (step * math.sqrt(2 * math.pi)), t
    return tuple(found)


def level(looks: tuple[int, ...], look: int, alpha: float, shape: float = 2) -> float:
    """The one-sided p-value to beat at a look, for a one-sided `alpha` over all looks."""
    return float(special.ndtr(-boundaries(looks, alpha, shape)[look]))


@dataclass(frozen=True)
class Plan:
    """What a race fixes before its first test.

    Attributes:
        looks: The number of cases seen at each look. The last is the cap.
        gain: The smallest gain worth finding.
        alpha: Two-sided, for each challenger.
        power: The chance of finding that gain, if the cap is all that the plan asked for.
    """

    looks: tuple[int, ...]
    gain: float
    alpha: float
    power: float = 0.8

    def standings_after(
        self, look: int, scores: Array, worst: Array, span: ArrayLike, groups: Array | None = None
    ) -> tuple[list[str], int | None]:
        """Each challenger's standing after a look, and the winner's position if there is one.

        Args:
            scores: The baseline and the challengers still in, by case; higher is better.
            worst: Each challenger's differences with its missing scores set against it.
            span: The range of the scores, for all challengers or for each.
            groups: Each case's cluster.

        A standing is "racing", "won", "futile" (its gain is under `gain`, which is not to say that
        it is worse), "trailing" or, at the cap, "unproven". The race is over when none is racing.
        """
        test = padded_t(scores[1:] - scores[0], span, groups)
        p = np.maximum(test.p_above(), padded_t(worst, span, groups).p_above())
        crossed = p < level(self.looks, look, self.alpha / 2)
        # Futility and trailing cost power, never validity; their constants come from simulation.
        hopeless = level(self.looks, look, 0.85 * (1 - self.power), 1.5)
        futile = ~crossed & (test.p_below(self.gain) < hopeless)
        lag = special.ndtr(1.5 * math.sqrt(self.looks[look] / self.looks[-1]) - 2.6)
        last = look == len(self.looks) - 1
        eligible = crossed if last and crossed.any() else ~futile
        leader = int(np.where(eligible, np.nan_to_num(test.mean, nan=-1e300), -np.inf).argmax())
        behind = padded_t(scores[1:] - scores[1 + leader], span, groups).p_below()
        standing = np.where(behind < lag, "trailing", RACING).astype(object)
        standing[futile] = "futile"
        racing = standing == RACING
        won = crossed[leader] and (last or racing.sum() == 1)
        if last:
            standing[racing] = np.where(crossed[racing], "trailing", "unproven")
        if won:
            standing[leader] = "won"
        return standing.tolist(), leader if won else None

    def replay(self, scores: Array, span: float = 1.0) -> tuple[int | None, int]:
        """The winner's row and the calls made, had a race met these complete scores in order."""
        racing, calls, seen = list(range(1, len(scores))), 0, 0
        for look, size in enumerate(self.looks):
            calls, seen = calls + (len(racing) + 1) * (size - seen), size
            known = scores[[0, *racing], :size]
            standings, won = self.standings_after(look, known, known[1:] - known[0], span)
            if won is not None:
                return racing[won], calls
            racing = [row for row, end in zip(racing, standings, strict=True) if end == RACING]
            if not racing:
                break
        return None, calls


def cap(noise: Noise, gain: float, power: float, alpha: float) -> int:
    """The cases that a race needs to match the power of a fixed design."""
    return math.ceil(INFLATION * noise.cases(gain, power, alpha))


def spaced(cases: int, seen: int = 0) -> tuple[int, ...]:
    """Evenly spaced looks, at least twenty cases apart, and none before the cases `seen`."""
    looks = max(min(LOOKS, cases // 20), 1)
    return tuple(sorted({max(round(cases * (n + 1) / looks), seen) for n in range(looks)}))
