"""A/B tests, from a log or from four counts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from promptlab.ab.logs import requests
from promptlab.ab.metrics import Metric, read_metric
from promptlab.ab.rules import PLANNED
from promptlab.ab.split import Shares, mismatch, read_split
from promptlab.ab.traffic import Traffic
from promptlab.ab.verdict import LiveVerdict
from promptlab.display import amount
from promptlab.errors import PromptlabError
from promptlab.files.columns import find
from promptlab.stats.online import ArmTest, rates
from promptlab.stats.paired import holm
from promptlab.validation import check_number
from promptlab.values.gate import INCONCLUSIVE, PROMOTE, REJECT

FEWEST_USERS = 10
_TOTALS = ("users", "visitors", "requests", "impressions")


def test(
    log: Any, metric: str | Sequence[str] | None = None, *, arm: str | None = None,
    control: object = None, unit: str | None = None, split: Shares = None,
    higher_is_better: bool | None = None, margin: float = 0, daily: bool = False,
    planned: int | None = None, prompt: str | None = None, experiment: str | None = None,
) -> LiveVerdict:  # fmt: skip
    """Compare the arms of an experiment: once, at its end, or with `daily` as often as you like.

    Args:
        log: A JSONL, CSV, Parquet or xlsx file, a folder of logs, or a DataFrame.
        metric: A column of flags or numbers, a quantile such as `"p95_latency_ms"`, or a label's
            share such as `"outcome=refusal"`. Of several, the first decides.
        arm: The column of arms; by default `arm`, `variant` or `prompt_version`.
        control: By default the arm so called, else the lowest version.
        unit: The column of users; by default one with a name such as `unit` or `user_id`.
        split: The intended share of each arm, or a dict of these by stage. Stages named `5%`,
            `25%` and so on speak for themselves.
        higher_is_better: By default true, except for names such as latency, cost and error.
        margin: A loss of up to this much, in the metric's units, is good enough.
        daily: Stay valid however often you look and whenever you stop, and plot day by day.
        planned: About how many requests you expect in all; it implies `daily`. Any figure is valid
            if fixed beforehand. Intervals are tightest near it, at 1.55 times those of one look.
        prompt: Which prompt, if the log holds several. Likewise `experiment`.
    """
    check_number("margin", margin, 0)
    tuned = _tuned_to(daily, planned)
    names: list[Any] = [metric] if isinstance(metric, str) else [*(metric or ())] or [None]
    frame = requests(log, arm, unit, *names)
    traffic = Traffic(
        frame, arm=arm, control=control, unit=unit, prompt=prompt, experiment=experiment
    )
    main = read_metric(frame, names[0], higher_is_better)
    if "=" in main.name and not np.nansum(main.values):
        raise PromptlabError(f"No request has {main.name}. Check the spelling of that label.")
    if traffic.user is None and (totals := find(frame.columns, *_TOTALS)):
        raise PromptlabError(
            f"The column {totals} suggests that these rows are totals, and a log has a row a "
            "request. Use test_counts, or if a row is one user, name its id column with unit=."
        )
    beside = tuple(read_metric(frame, name) for name in names[1:])
    return replace(live_verdict(traffic, main, split, margin, tuned), beside=beside)


def test_counts(
    control: Sequence[float], treatment: Sequence[float] | Mapping[str, Sequence[float]], *,
    split: Shares = None, higher_is_better: bool = True, margin: float = 0, daily: bool = False,
    planned: int | None = None,
) -> LiveVerdict:  # fmt: skip
    """Compare rates, each given as (events, users). Each user counts once.

    Args:
        treatment: One pair, or a dict of them for several arms.
        split: The intended shares, the control's first, such as `(80, 20)`.
        daily: Stay valid when running totals are tested again and again; see `test`.

    >>> round(test_counts(control=(5936, 8000), treatment=(1630, 2000)).diff, 3)
    0.073
    """
    check_number("margin", margin, 0)
    tuned = _tuned_to(daily, planned)
    others = treatment if isinstance(treatment, Mapping) and treatment else {"treatment": treatment}
    arms = ["control", *map(str, others)]
    pairs = [_pair(*each) for each in zip(arms, [control, *others.values()], strict=True)]
    sizes = [n for _, n in pairs]
    ok, sentence = mismatch([sizes], [read_split(split, arms)], [""])
    stops, notes = ((sentence,), ()) if ok is False else ((), (sentence,))
    read = ", ".join(f"{k:,} of {n:,} in {arm}" for (k, n), arm in zip(pairs, arms, strict=True))
    return _decided(
        LiveVerdict(
            metric=Metric("rate", np.empty(0), None, higher_is_better, rate=True),
            arms=tuple(arms), users=tuple(sizes), margin=margin, planned=tuned,
            estimates=tuple(rates(*pairs[0], *pair) for pair in pairs[1:]), sample_ratio_ok=ok,
            read=f"{read}; independent users", stops=stops, notes=notes,
        )
    )  # fmt: skip


def _tuned_to(daily: bool, planned: int | None) -> int | None:
    if planned is not None:
        check_number("planned", planned, 1)
    return planned or (PLANNED if daily else None)


def _pair(arm: str, pair: Any) -> tuple[int, int]:
    try:
        events, n = pair
        if 0 <= events <= n > 0 and events % 1 == n % 1 == 0:
            return int(events), int(n)
    except TypeError, ValueError:
        pass
    raise PromptlabError(
        f"{arm}={pair!r} should be two whole numbers, events and then users, like (1630, 2000)."
    )


def live_verdict(
    traffic: Traffic, metric: Metric, split: Shares, margin: float, planned: int | None = None
) -> LiveVerdict:
    """The verdict on one metric of some traffic."""
    values, (counts, crossed) = metric.values[traffic.rows], traffic.users
    missing = np.isnan(values)
    if missing.all():
        raise PromptlabError(f"{metric.name} is blank in every request. Name another metric.")
    ok, sentence = mismatch(counts, traffic.shares(split), traffic.stages)
    stops, notes = ([sentence], []) if ok is False else ([], [sentence])
    notes += [*traffic.notes, *metric.notes]
    if crossed:
        notes.append(f"{crossed:,} users were seen in both arms. Requests count where served.")
        if 10 * crossed > counts.sum() + crossed and not traffic.ramp_seen:
            stops.append(
                "So many users in both arms suggest that the split changed, and then a change over "
                "time passes for an effect. Add a stage or time column to the log."
            )
    compared = [s for s, row in zip(traffic.stages, counts) if row[0] and row[1:].any()]  # noqa: B905
    if 1 < np.count_nonzero(counts.sum(axis=1)) <= 12:
        notes.append(f"Compared within each stage that has both arms: {', '.join(compared)}.")
    worst: list[ArmTest | None] = [None] * (len(traffic.arms) - 1)
    if missing.any():
        notes.append(f"{metric.name} is blank in {missing.sum():,} requests, which are left out.")
        worst = _worst_cases(traffic, metric, values, missing)
    read = []
    for n, arm in enumerate(traffic.arms[:8]):
        here = (traffic.arm == n) & ~missing
        events = f"{np.count_nonzero(here & (values == 1)):,} of " if metric.rate else ""
        read.append(f"{events}{np.count_nonzero(here):,}{'' if n else ' requests'} in {arm}")
    verdict = LiveVerdict(
        metric=metric, arms=tuple(traffic.arms), users=traffic.distinct(), margin=margin,
        planned=planned, estimates=tuple(traffic.compare(metric)), worst=tuple(worst),
        sample_ratio_ok=ok, users_in_both=crossed, stops=tuple(stops), notes=tuple(notes),
        read=f"{metric.name} in {', '.join(read)}; {traffic.assumed}", traffic=traffic,
    )  # fmt: skip
    return _decided(verdict)


def _worst_cases(traffic: Traffic, metric: Metric, values: Any, missing: Any) -> list[Any]:
    """For each arm that has more or fewer blanks than the control, its estimate at the worst."""
    uneven = [each.p() < 0.01 for each in traffic.design.compare(missing.astype(float))]
    if not any(uneven):
        return [None] * len(uneven)
    ends = (0, 1) if metric.rate else (np.nanmin(values), np.nanmax(values))
    fill = np.where((traffic.arm == 0) == metric.higher_is_better, ends[1], ends[0])
    found = traffic.design.compare(np.where(missing, fill, values), metric.quantile)
    return [each if differs else None for each, differs in zip(found, uneven, strict=True)]


def _decided(verdict: LiveVerdict) -> LiveVerdict:
    """The verdict with each challenger's outcome and the reason for it."""
    metric, planned = verdict.metric, verdict.planned
    sign = 1 if metric.higher_is_better else -1
    bar = -sign * verdict.margin
    differs, clears = (
        holm(np.nan_to_num([e.wary(null).p(planned, null) for e in verdict.estimates], nan=1))
        < 0.05
        for null in (0, bar)
    )
    outcomes, reasons = [], list(verdict.stops)
    for n, (arm, found) in enumerate(zip(verdict.arms[1:], verdict.estimates, strict=True)):
        low, high = (
            amount(end, metric.rate, "+", unit=False) for end in verdict.ends(metric, found)
        )
        gap = amount(found.mean - found.baseline, metric.rate, "+")
        said = f"{arm} against {verdict.arms[0]}: {metric.name} {gap} ({low} to {high})"
        worst, outcome = verdict.worst[n] if verdict.worst else None, INCONCLUSIVE
        if np.isnan(found.se) or (found.users < FEWEST_USERS and np.isfinite(found.df)):
            said = f"{arm} has too little traffic side by side with {verdict.arms[0]} to judge."
        elif verdict.stops:
            said += ", which cannot be trusted."
        elif clears[n] and sign * (found.center - bar) > 0:
            if worst and not (worst.p(planned, bar) < 0.05 and sign * (worst.center - bar) > 0):
                said += ", but the arms differ in how often it is blank, which could explain that."
            else:
                better = differs[n] and sign * found.center > 0
                outcome = PROMOTE
                said += ", which is better." if better else ", which is within the margin."
        elif differs[n] and sign * found.center < 0:
            outcome, said = REJECT, f"{said}, which is worse."
        elif found.p(planned, bar) < 0.05 <= found.wary(bar).p(planned, bar):
            said += ", which could be chance, as the smaller arm may have missed rare extremes."
        else:
            allowing = " once all the arms are allowed for" if len(differs) > 1 else ""
            said += f", which could be chance{allowing}."
        outcomes.append(outcome)
        reasons.append(said)
    return replace(verdict, outcomes=tuple(outcomes), reasons=tuple(reasons))
