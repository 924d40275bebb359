"""May a challenger ship? One verdict, corrected for everything that was tried."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from promptlab.analysis.scores import Scores, divisors, pairs
from promptlab.analysis.sheet import Sheet
from promptlab.decision.guardrails import Guards
from promptlab.decision.rulings import Ruling, Trial, alone
from promptlab.decision.verdict import FIGURES, Verdict
from promptlab.display import counted
from promptlab.errors import PromptlabError
from promptlab.labels.calibration import Calibration
from promptlab.store.root import find_root
from promptlab.store.tries import Tries, count_tries
from promptlab.values.gate import INCONCLUSIVE, PROMOTE, REJECT, Gate, gate_or_default, read_gate
from promptlab.values.metrics import lower_is_better


def decide(
    data: Any,
    gate: Gate | str | os.PathLike[str] | None = None,
    *,
    baseline: Any = None,
    variants: Sequence[str] | None = None,
    group: str | None = None,
    calibration: Calibration | None = None,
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
    if not isinstance(calibration, Calibration | None):
        raise PromptlabError(f"calibration is {calibration!r:.60}. Pass what calibrate returned.")
    named = gate.metric or (calibration.metric if calibration else None)
    metric = sheet.metric(named, gate.higher_is_better)
    if calibration:
        calibration.check(sheet, metric)
    scores = Scores(sheet, metric, gate.higher_is_better, wary=True)
    trial, guards = Trial(scores, gate, base, calibration), Guards(sheet, gate)
    tried = _tries(sheet, base, others, metric) if others else None
    bar = max(tried.divisor if tried else len(others), sheet.plan["tries"] if sheet.plan else 1)
    divided_by = divisors(sheet, others, gate.alpha, bar)
    rulings = list(map(trial.ruling, others, divided_by, strict=True))
    rulings = rulings or [alone(scores, gate)]
    for ruling in rulings:
        ruling.guard(gate, tuple(guards.checks(ruling.variant, base if others else None)))
        if gate.calibrated and not (others and calibration) and ruling.outcome != REJECT:
            ruling.overrule(
                INCONCLUSIVE,
                f"the gate asks for a difference in {metric} that is corrected by human labels. "
                "Run it against a baseline and pass calibration=calibrate(…).",
            )
        if others and ruling.outcome != INCONCLUSIVE and _direction_in_doubt(scores, gate):
            ruling.overrule(
                INCONCLUSIVE,
                f"{metric} sounds like something to lower, and its scorer does not say. "
                "Pass Gate(higher_is_better=False), or True if more of it is better.",
            )
    rulings.sort(key=lambda ruling: _rank(ruling, scores))
    best, needed = rulings[0], None
    if best.unclear and best.outcome == INCONCLUSIVE:
        needed, said = trial.cases_needed(best)
        best.reasons.append(said)
    if others:
        best.reasons += _account(tried, len(others), best, sheet)
    rows = [{"variant": sheet.names[f.variant], "outcome": f.outcome, **f.figures} for f in rulings]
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


def _direction_in_doubt(scores: Scores, gate: Gate) -> bool:
    """Whether a plain function's metric counts upwards in spite of a name like `hallucinated`."""
    results, metric = scores.sheet.results, scores.metric
    if not results or gate.higher_is_better is not None or scores.sign < 0:
        return False
    return lower_is_better(metric) and results.scorers.get(results.owners.get(metric, "")) == ""


def _gate(given: Any, sheet: Sheet, base: int) -> Gate:
    if given is None:
        variant = sheet.results.variants[sheet.names[base]] if sheet.results else None
        origin = variant.origin if variant else None
        return gate_or_default(find_root() / "prompts" / origin / "gate.yaml") if origin else Gate()
    if isinstance(given, str) and not given.endswith((".yaml", ".yml")):
        raise PromptlabError(f"{given!r} is no gate.yaml. For a metric: Gate(metric={given!r}).")
    if not isinstance(given, Gate | str | os.PathLike):
        raise PromptlabError(f"gate is {given!r:.60}. Pass a Gate(…) or the path of a gate.yaml.")
    return given if isinstance(given, Gate) else read_gate(given)


def _tries(sheet: Sheet, base: int, others: list[int], metric: str) -> Tries | None:
    """The lab's record for these cases; None for scores or outputs that were made elsewhere."""
    if not (results := sheet.results):
        return None
    hashes = sheet.frame["variant_hash"].iloc[sheet.first_rows[[base, *others]]].tolist()
    if not all(isinstance(key, str) and key for key in hashes):
        return None
    reading = f"{metric} {results.scorers.get(metric, '')}"
    variant = results.variants[sheet.names[base]]
    return count_tries(find_root(), results.cases, variant, hashes, reading)


def _rank(ruling: Ruling, scores: Scores) -> tuple[Any, ...]:
    results, name = scores.sheet.results, scores.sheet.names[ruling.variant]
    return (
        (PROMOTE, INCONCLUSIVE, REJECT).index(ruling.outcome),
        not (results and results.winner == name),
        -scores.sign * ruling.figures["diff"] if "diff" in ruling.figures else np.inf,
    )


def _account(tried: Tries | None, challengers: int, best: Ruling, sheet: Sheet) -> list[str]:
    """What the correction allowed for."""
    count = tried.count if tried else challengers
    if tried is None:
        said = "The number of earlier tries is unknown for scores made elsewhere, so this allows "
        said += f"only for the {counted(challengers, 'challenger')} here."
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
