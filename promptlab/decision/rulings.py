"""How one challenger fares at a gate, in figures and in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from promptlab.analysis.scores import Scores
from promptlab.decision.guardrails import Check
from promptlab.display import counted, number, signed
from promptlab.errors import PromptlabError
from promptlab.labels.calibration import Calibration
from promptlab.stats.paired import PairedTest
from promptlab.values.gate import FAIL, INCONCLUSIVE, PASS, PROMOTE, REJECT, Gate

USUAL_GAIN = 0.05  # of the scores' range; planned for when the cases at hand show no gain


@dataclass
class Ruling:
    """A challenger's standing, as it is worked out.

    Attributes:
        unclear: Whether its interval holds the value to beat, so that more cases would help.
    """

    variant: int
    outcome: str
    reasons: list[str]
    figures: dict[str, Any] = field(default_factory=lambda: {"n": 0})
    checks: tuple[Check, ...] = ()
    unclear: bool = False

    def overrule(self, outcome: str, *reasons: str) -> None:
        """Put a weightier outcome and its reasons ahead of what was found so far."""
        first, *rest = self.reasons
        self.outcome, self.reasons = outcome, [*reasons, f"Beyond that, {first}", *rest]

    def guard(self, gate: Gate, checks: tuple[Check, ...]) -> None:
        """Apply the rest of the gate."""
        self.checks = checks
        unmet = sorted((c for c in checks if c.status != PASS), key=lambda c: c.status != FAIL)
        said = [str(check) for check in unmet[:5]]
        if 0 < (n := self.figures["n"]) < gate.min_cases:
            self.overrule(
                INCONCLUSIVE, f"the gate asks for {gate.min_cases:,} cases; it has {n:,}."
            )
        elif unmet and (unmet[0].status == FAIL or self.outcome == PROMOTE):
            self.overrule(REJECT if unmet[0].status == FAIL else INCONCLUSIVE, *said)
        else:
            self.reasons += said


def alone(scores: Scores, gate: Gate) -> Ruling:
    """The ruling for a first release, which has no baseline to beat."""
    sheet, known = scores.sheet, scores.by_case[0][~np.isnan(scores.by_case[0])]
    if not sheet.results and not (gate.floors or gate.guardrails):
        raise PromptlabError(
            f"Only {sheet.names[0]!r} is in {sheet.place}. Add a challenger, or set floors."
        )
    if scores.blank.all():
        return Ruling(0, INCONCLUSIVE, [f"it has no {scores.metric} score."])
    said = (
        f"it has no baseline to beat, and {scores.metric} is {number(known.mean())} over "
        f"{counted(len(known), 'case')}{'' if gate.floors else '; the gate sets no floor'}."
    )
    ruling = Ruling(0, PROMOTE, [said], {"n": len(known), "mean": float(known.mean())})
    if scores.missing.any():
        ruling.overrule(INCONCLUSIVE, f"{scores.gaps([0])}. Rerun them first.")
    return ruling


@dataclass(frozen=True)
class Trial:
    """A gate's test of challengers against one baseline."""

    scores: Scores
    gate: Gate
    base: int
    calibration: Calibration | None

    @property
    def null(self) -> float:
        """The difference to beat."""
        return -self.scores.sign * self.gate.margin

    def ruling(self, other: int, divisor: float) -> Ruling:
        """A challenger's ruling on the gate's metric, with alpha divided by `divisor`."""
        scores, names, alpha = self.scores, self.scores.sheet.names, self.gate.alpha / divisor
        a, b = scores.by_case[self.base], scores.by_case[other]
        if not (both := ~np.isnan(b - a)).any() or scores.blank.all():
            said = f"no case has a {scores.metric} score for both it and {names[self.base]}."
            return Ruling(other, INCONCLUSIVE, [said])
        test = scores.test(a, b)
        if self.calibration is not None:
            diff, low, high = self.calibration.difference(names[other], names[self.base], alpha)
            se = max((high - low) / 2, 1e-300) / -special.ndtri(alpha / 2)
            test = PairedTest(
                test.n, np.asarray(diff), *np.array([[(low + high) / 2], [se], [1e12]])
            )
        low, high = map(float, test.interval(alpha))
        figures = {
            "n": int(test.n), "mean": float(b[both].mean()), "baseline_mean": float(a[both].mean()),
            "diff": float(test.mean), "low": low, "high": high,
            "p_adjusted": min(float(test.p(self.null) * divisor), 1.0),
        }  # fmt: skip
        clear, above = low > self.null or high < self.null, low > self.null
        outcome = INCONCLUSIVE if not clear else PROMOTE if above == (scores.sign > 0) else REJECT
        found = Ruling(other, outcome, [self._worded(figures, outcome)], figures, unclear=not clear)
        pair = [self.base, other]
        if clear and not scores.complete and not self._stands(other, test, above, alpha):
            found.overrule(
                INCONCLUSIVE,
                f"missing scores could explain the difference ({scores.gaps(pair)}). "
                "Rerun them: replies that are stored cost nothing.",
            )
        elif cut := scores.cut_short[pair].sum():
            if clear:
                explains = not self._stands(other, test, above, alpha, truncated=True)
            else:  # would the challenger have won, had its replies been whole and right?
                best = scores.test(*scores.pushed(self.base, other, scores.sign > 0, True))
                explains = scores.cut_short[other] and self._beyond(best, scores.sign > 0, alpha)
            if explains:
                found.reasons.append(
                    f"Truncation could explain this: {counted(cut, 'output')} reached max_tokens. "
                    "Raise it and run again."
                )
        return found

    def _beyond(self, test: PairedTest, above: bool, alpha: float, shift: float = 0) -> bool:
        return bool((test.p_above if above else test.p_below)(self.null + shift) < alpha / 2)

    def _stands(
        self, other: int, test: PairedTest, above: bool, alpha: float, truncated: bool = False
    ) -> bool:
        """Whether a clear difference stays so with missing, and truncated, scores against it."""
        worst, best = (
            self.scores.test(*self.scores.pushed(self.base, other, up, truncated))
            for up in (not above, above)
        )
        if self.calibration is None:
            return self._beyond(worst, above, alpha)
        # Labels say nothing of the gaps, so allow for their whole swing.
        return self._beyond(test, above, alpha, float(best.mean - worst.mean))

    def _worded(self, figures: dict[str, Any], outcome: str) -> str:
        scores, margin = self.scores, f"{self.gate.margin:g}"
        claims = {
            PROMOTE: ("better than", f"no more than {margin} worse than"),
            REJECT: ("worse than", f"more than {margin} worse than"),
            INCONCLUSIVE: ("not shown to differ from", f"not shown to be within {margin} of"),
        }
        means = f"{number(figures['mean'])} against {number(figures['baseline_mean'])}"
        if self.calibration is not None:
            means = f"once human labels correct the judge's {means}"
        return (
            f"it is {claims[outcome][self.gate.margin > 0]} {scores.sheet.names[self.base]} on "
            f"{scores.metric}{' (lower is better)' if scores.sign < 0 else ''}, "
            f"{means} over {counted(figures['n'], 'case')} (difference {signed(figures['diff'])}, "
            f"{100 * (1 - self.gate.alpha):g}% interval {signed(figures['low'])} to "
            f"{signed(figures['high'])})."
        )

    def cases_needed(self, ruling: Ruling) -> tuple[int | None, str]:
        """The fresh cases that would probably settle an unclear ruling, and a sentence on it."""
        if self.calibration is not None:
            return None, "More human labels would narrow the interval."
        noise, margin = self.scores.noise(self.base, [ruling.variant]), self.gate.margin
        seen, usual = self.scores.sign * ruling.figures["diff"], USUAL_GAIN * noise.span
        if margin:
            gain = margin + (min(seen, 0) if seen > -margin / 2 else 0)
            aim = "that it is within the margin" + (", if it is no worse" if gain == margin else "")
        else:
            gain = min(seen, noise.span / 2) if seen > usual / 5 else usual
            aim = f"a gain of {number(gain)}"
        needed = max(noise.cases(gain, alpha=self.gate.alpha), int(self.gate.min_cases))
        said = f"About {needed:,} fresh cases would have an 80% chance of showing {aim}."
        gaps = not self.scores.complete and self.scores.gaps([self.base, ruling.variant])
        return needed, f"{said} Rerun the missing scores first." if gaps else said
