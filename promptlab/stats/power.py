"""How many cases the padded t-test needs, and what it can find with the cases at hand."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy import special

DISCORDANCE = 0.2  # the usual share of cases that one variant passes and the other fails


@dataclass(frozen=True)
class Noise:
    """How much per-case differences vary.

    Attributes:
        square: For pass/fail scores, the share of cases on which the two variants disagree;
            for others, the variance of the differences.
        span: The range of the scores, which pads the test.
    """

    square: float = DISCORDANCE
    pass_fail: bool = True
    span: float = 1.0

    def power(self, cases: int, gain: float, alpha: float = 0.05) -> float:
        """The chance that the interval lies above zero. It is exact for pass/fail scores."""
        t = -special.stdtrit(cases + 1, alpha / 2)

        def bar(squares: "float | np.ndarray") -> "np.ndarray":
            """The sum of differences that the test asks for, given the sum of their squares."""
            padded = squares + 2 * self.span**2
            return np.asarray(t * np.sqrt((cases + 2) * padded / (cases + 1 + t**2)))

        if not self.pass_fail:
            lead = cases * gain - bar(cases * (self.square + gain**2))
            return float(special.ndtr(lead / math.sqrt(cases * self.square)))
        share = min(max(self.square, gain), 1)  # a gain takes at least that much disagreement
        middle, reach = cases * share, 8 * math.sqrt(cases * share) + 8
        differ = np.arange(max(0, int(middle - reach)), min(cases, int(middle + reach)) + 1)
        chance = np.diff(special.bdtr(differ, cases, share), prepend=0)
        too_few = np.minimum((differ + bar(differ)) // 2, differ)
        return float(chance @ special.bdtrc(too_few, differ, min((1 + gain / share) / 2, 1)))

    def cases(self, gain: float, power: float = 0.8, alpha: float = 0.05) -> int:
        """The textbook size (Connor's for pass/fail), raised where padding costs over a point."""
        null = max(self.square, gain) if self.pass_fail else self.square
        spread = max(null - gain**2, 0) if self.pass_fail else null
        reach = -special.ndtri(alpha / 2) * null**0.5 + special.ndtri(power) * spread**0.5
        size = max(math.ceil((reach / gain) ** 2), 2)
        if size > 10**6 or self.power(size, gain, alpha) >= power - min(0.01, (1 - power) / 20):
            return size
        more = range(size, 2 * size + int(100 * max(self.span / gain, 1)))
        return size + bisect_left(more, True, key=lambda n: self.power(n, gain, alpha) >= power)

    def gain(self, cases: int, power: float = 0.8, alpha: float = 0.05) -> float | None:
        """The smallest gain that these cases show with this power; None if they can show none."""
        low, high = 0.0, max(self.span, 0 if self.pass_fail else 10 * self.square**0.5)
        if self.power(cases, high, alpha) < power:
            return None
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.power(cases, middle, alpha) < power else (low, middle)
            )
        return high
