"""May a challenger ship? One verdict, corrected for everything that was tried."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from promptlab.analysis.compare import signed
from promptlab.analysis.guardrails import FAIL, PASS, Check, Guards
from promptlab.analysis.scores import Scores, divisors, pairs
from promptlab.analysis.sheet import Sheet, plural
from promptlab.analysis.verdict import FIGURES, INCONCLUSIVE, PROMOTE, REJECT
from promptlab.analysis.verdict import Verdict as Verdict
from promptlab.display import number
from promptlab.errors import PromptlabError
from promptlab.stats.paired import Estimate
from promptlab.store import tries
from promptlab.store.root import find_root
from promptlab.values.gate import Gate, read_gate

USUAL_GAIN = 0.05  # of the scores' range; planned for when the cases at hand show no gain


@dataclass
class _Finding:
    """One challenger's standing, as it is worked out."""

    variant: int
    outcome: str
    reasons: list[str]
    figures: dict[str, Any] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    needs_cases: bool = False


def decide(
    data: Any,
    gate: Gate | str | os.PathLike[str] | None = None,
    *,
    baseline: Any = None,
    variants: Sequence[str] | None = None,
    group: str | None = None,
    calibration: Any = None,
) -> Verdict:
    """Promote a challenger, reject it, or say what is needed to know.

    The bar rises with every try that the lab has on record for these cases. A win, or a loss, must
    hold whatever the missing scores would have been. A single variant is judged on floors and
    guardrails alone.

    Args:
        data: As for `compare`, and so are `baseline`, `variants` and `group`.
        gate: A `Gate` or a gate.yaml file. By default the gate.yaml of the prompt that the
            baseline was loaded from, else `Gate()`.
        calibration: From `calibrate`: take the difference as corrected by human labels.

    >>> import pandas as pd
    >>> wide = pd.DataFrame({"old": [0] * 15 + [1] * 85, "new": [1] * 95 + [0] * 5})
    >>> decide(wide, variants=["old", "new"]).outcome
    'promote'
    """
    sheet = Sheet(data, variants, group)
    base, others = pairs(sheet, baseline)
    gate = _gate(gate, sheet, base)
    metric = sheet.metric(gate.metric or getattr(calibration, "metric", None))
    if calibration is not None and calibration.metric != metric:
        raise PromptlabError(
            f"The calibration is of {calibration.metric}, and the gate decides on {metric}. "
            f"Calibrate {metric}."
        )
    scores, guards = Scores(sheet, metric, gate.higher_is_better), Guards(sheet, gate)
    tried = None
    if others:
        tried = _tries(sheet, base, others, metric)
        bar = max(tried.divisor if tried else len(others), sheet.plan["tries"] if sheet.plan else 1)
        findings = _against(scores, gate, base, others, bar, calibration)
    else:
        findings = [_alone(scores, gate)]
    for finding in findings:
        _guard(finding, gate, tuple(guards.checks(finding.variant, base if others else None)))
    findings.sort(key=lambda finding: _rank(finding, scores))
    best, needed = findings[0], None
    if gate.calibrated and calibration is None and best.outcome != REJECT:
        _overrule(best, INCONCLUSIVE, [
            f"the gate asks for {metric} corrected by human labels. Pass calibration=calibrate(…)."
        ])  # fmt: skip
    if best.needs_cases and best.outcome == INCONCLUSIVE:
        needed = _cases_needed(best, scores, gate, base)
    if others:
        best.reasons += _account(tried, len(others), best, sheet)
    rows = [
        {"variant": sheet.names[f.variant], "outcome": f.outcome, **f.figures} for f in findings
    ]
    evidence = {"metric": metric, **{name: best.figures.get(name) for name in FIGURES}}
    evidence |= {"tries": tried.count if tried else None, "outcome": best.outcome}
    return Verdict(
        outcome=best.outcome,
        reasons=best.reasons + scores.notes([base, best.variant] if others else [base]),
        challenger=sheet.names[best.variant],
        baseline=sheet.names[base] if others else None,
        results=sheet.results,
        gate=gate,
        evidence=evidence | {"gate": gate.content},
        checks=best.checks,
        cases_needed=needed,
        _rows=tuple(rows),
    )


def _gate(given: Any, sheet: Sheet, base: int) -> Gate:
    if given is None:
        variant = sheet.results.variants[sheet.names[base]] if sheet.results else None
        origin = variant.origin if variant else None
        given = find_root() / "prompts" / origin / "gate.yaml" if origin else None
        return read_gate(given) if given and given.exists() else Gate()
    if isinstance(given, str) and not given.endswith((".yaml", ".yml")):
        raise PromptlabError(f"{given!r} is no gate.yaml. For a metric: Gate(metric={given!r}).")
    if isinstance(given, Mapping) or not isinstance(given, Gate | str | os.PathLike):
        raise PromptlabError(f"gate is {given!r:.60}. Pass a Gate(…) or the path of a gate.yaml.")
    return given if isinstance(given, Gate) else read_gate(given)


def _tries(sheet: Sheet, base: int, others: list[int], metric: str) -> tries.Tries | None:
    """The lab's record for these cases; None for scores or outputs that were made elsewhere."""
    if not (results := sheet.results):
        return None
    hashes = sheet.frame["variant_hash"].iloc[sheet.first_rows[[base, *others]]].tolist()
    if not all(isinstance(key, str) and key for key in hashes):
        return None
    reading = f"{metric} {results.scorers.get(metric, '')}"
    variant = results.variants[sheet.names[base]]
    return tries.count(find_root(), results.cases, variant, hashes, reading)


def _against(
    scores: Scores, gate: Gate, base: int, others: list[int], bar: int, calibration: Any
) -> list[_Finding]:
    """Each challenger's finding on the gate's metric."""
    sheet, sign, findings = scores.sheet, scores.sign, []
    null = -sign * gate.margin
    for other, divisor in zip(others, divisors(sheet, others, gate.alpha, bar), strict=True):
        alpha, a, b = gate.alpha / divisor, scores.by_case[base], scores.by_case[other]
        test, both = scores.test(a, b), ~np.isnan(b - a)
        if not (~scores.blank[sheet.variant == other]).any() or not both.any():
            said = f"no case has a {scores.metric} score for both it and {sheet.names[base]}."
            findings.append(_Finding(other, INCONCLUSIVE, [said], {"n": 0}))
            continue
        if calibration is not None:
            found = calibration.difference(sheet.names[other], sheet.names[base], alpha)
            test = _as_estimate(test, *found, alpha)
        low, high = map(float, test.interval(alpha))
        figures = {
            "n": int(test.n), "mean": float(b[both].mean()), "baseline_mean": float(a[both].mean()),
            "diff": float(test.mean), "low": low, "high": high,
            "p_adjusted": min(float(test.p(null) * divisor), 1.0),
        }  # fmt: skip

        def stands(doubted: Any = None) -> bool:
            return _stands(scores, base, other, test, null, alpha, doubted, calibration)  # noqa: B023

        clear, won = not low <= null <= high, sign * (figures["diff"] - null) > 0
        outcome = INCONCLUSIVE if not clear else PROMOTE if won else REJECT
        reasons = [_described(scores, gate, figures, outcome, sheet.names[base], calibration)]
        finding = _Finding(other, outcome, reasons, figures, needs_cases=not clear)
        if clear and not scores.complete and not stands():
            _overrule(finding, INCONCLUSIVE, [
                f"missing scores could explain the difference ({scores.gaps([base, other])}). "
                "Rerun them: replies that are stored cost nothing."
            ])  # fmt: skip
        elif (cut := scores.truncated & np.isin(sheet.variant, [base, other])).any():
            if not stands(cut) if clear else _could_hide(scores, base, other, null, alpha, cut):
                reasons.append(
                    f"Truncation could explain this: {plural(cut.sum(), 'output')} hit max_tokens. "
                    "Raise it and run again."
                )
        findings.append(finding)
    return findings


def _as_estimate(test: Estimate, diff: float, low: float, high: float, alpha: float) -> Estimate:
    """An interval made elsewhere, as the distribution that gives it."""
    se = max((high - low) / 2, 1e-300) / -special.ndtri(alpha / 2)
    fit = np.array([[(low + high) / 2], [se], [1e12]])
    return Estimate(test.n, np.asarray(diff), *fit)


def _stands(
    scores: Scores, base: int, other: int, test: Estimate, null: float, alpha: float, doubted: Any,
    calibration: Any,
) -> bool:  # fmt: skip
    """Whether a clear difference stays clear with missing and doubted scores set against it."""
    above = bool(test.mean > null)
    pushed = scores.test(*scores.pushed(base, other, not above, doubted))
    if calibration is not None:  # labels say nothing of gaps, so allow for their whole swing
        swing = scores.test(*scores.pushed(base, other, above, doubted)).mean - pushed.mean
        pushed, null = test, null + float(swing)
    return bool((pushed.p_above(null) if above else pushed.p_below(null)) < alpha / 2)


def _could_hide(scores: Scores, base: int, other: int, null: float, alpha: float, cut: Any) -> bool:
    """Whether the challenger would win if its truncated replies had been right."""
    own = cut & (scores.sheet.variant == other)
    test = scores.test(*scores.pushed(base, other, scores.sign > 0, own))
    return bool(own.any() and (test.p_above if scores.sign > 0 else test.p_below)(null) < alpha / 2)


def _described(
    scores: Scores, gate: Gate, figures: dict[str, Any], outcome: str, base: str, calibration: Any
) -> str:
    claims = {
        PROMOTE: "better than",
        REJECT: "worse than",
        INCONCLUSIVE: "not shown to differ from",
    }
    if gate.margin:
        by = f"by more than {gate.margin:g} than"
        claims = {
            PROMOTE: f"shown not to be worse {by}",
            REJECT: f"worse {by}",
            INCONCLUSIVE: f"not yet shown to be within {gate.margin:g} of",
        }
    return (
        f"it is {claims[outcome]} {base} on {scores.metric}"
        f"{' (lower is better)' if scores.sign < 0 else ''}, {number(figures['mean'])} against "
        f"{number(figures['baseline_mean'])} over {plural(figures['n'], 'case')} (difference "
        f"{'after correction by human labels ' if calibration else ''}{signed(figures['diff'])}, "
        f"{100 * (1 - gate.alpha):g}% interval {signed(figures['low'])} to "
        f"{signed(figures['high'])})."
    )


def _alone(scores: Scores, gate: Gate) -> _Finding:
    """The finding for a first release, which has no baseline to beat."""
    sheet, known = scores.sheet, scores.by_case[0][~np.isnan(scores.by_case[0])]
    if not sheet.results and not (gate.floors or gate.guardrails):
        raise PromptlabError(
            f"Only {sheet.names[0]!r} is in {sheet.place}. Add a challenger, or give the gate floors."
        )
    if scores.blank.all():
        return _Finding(0, INCONCLUSIVE, [f"it has no {scores.metric} score."], {"n": 0})
    figures = {"n": len(known), "mean": float(known.mean())}
    limits = "it meets the gate's limits" if gate.floors else "the gate sets no floor"
    said = f"there is no baseline and {limits}; {scores.metric} is {number(figures['mean'])}"
    finding = _Finding(0, PROMOTE, [f"{said} over {plural(len(known), 'case')}."], figures)
    if scores.missing.any():
        _overrule(finding, INCONCLUSIVE, [f"{scores.gaps([0])}. Rerun them first."])
    return finding


def _guard(finding: _Finding, gate: Gate, checks: tuple[Check, ...]) -> None:
    finding.checks = checks
    if 0 < finding.figures["n"] < gate.min_cases:
        few = f"the gate asks for {gate.min_cases:,} cases, and it has {finding.figures['n']:,}."
        _overrule(finding, INCONCLUSIVE, [few])
        return
    unmet = sorted((c for c in checks if c.status != PASS), key=lambda c: c.status != FAIL)
    said = [str(check) for check in unmet[:5]]
    if unmet and (unmet[0].status == FAIL or finding.outcome == PROMOTE):
        _overrule(finding, REJECT if unmet[0].status == FAIL else INCONCLUSIVE, said)
    else:
        finding.reasons += said


def _overrule(finding: _Finding, outcome: str, reasons: list[str]) -> None:
    """Put a weightier outcome and its reasons ahead of what was found so far."""
    first, *rest = finding.reasons
    first = f"On the face of it, {first}" if first.startswith(("it ", "there ")) else first
    finding.outcome, finding.reasons = outcome, [*reasons, first, *rest]


def _rank(finding: _Finding, scores: Scores) -> tuple[Any, ...]:
    results, name = scores.sheet.results, scores.sheet.names[finding.variant]
    return (
        (PROMOTE, INCONCLUSIVE, REJECT).index(finding.outcome),
        not (results and results.winner == name),
        -scores.sign * finding.figures["diff"] if "diff" in finding.figures else np.inf,
    )


def _cases_needed(finding: _Finding, scores: Scores, gate: Gate, base: int) -> int:
    noise, seen = scores.noise(base, [finding.variant]), scores.sign * finding.figures["diff"]
    if gate.margin:
        gain = gate.margin + (min(seen, 0) if seen > -gate.margin / 2 else 0)
        aim = "that it is within the margin" + (
            ", if it is no worse" if gain == gate.margin else ""
        )
    else:
        usual = USUAL_GAIN * noise.span
        gain = min(seen, noise.span / 2) if seen > usual / 5 else usual
        aim = f"a gain of {number(gain)}"
    needed = max(noise.cases(gain, alpha=gate.alpha), int(gate.min_cases))
    finding.reasons.append(
        f"About {needed:,} fresh cases would have an 80% chance of showing {aim}."
    )
    return needed


def _account(
    tried: tries.Tries | None, challengers: int, best: _Finding, sheet: Sheet
) -> list[str]:
    """What the correction allowed for."""
    count = tried.count if tried else challengers
    if tried is None:
        said = "The number of earlier tries is unknown for scores made elsewhere, so this allows "
        said += f"only for the {plural(challengers, 'challenger')} here."
    elif count == 1:
        said = "This is the first try on these cases."
    else:
        said = f"The interval allows for {count:,} tries on these cases"
        said += (
            f", over {tried.looks:,} runs; fresh cases reset the count." if tried.looks > 1 else "."
        )
    if tried and tried.reading > 1:
        said += f" The bar is higher as this is metric number {tried.reading} to be decided on."
    if best.outcome == PROMOTE and (count > 1 or sheet.plan):
        how = "stopped early" if count == 1 else "was selected from several"
        return [said, f"As this winner {how}, its gain is optimistic. Confirm it on fresh cases."]
    return [said]
