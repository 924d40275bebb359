"""Judging a rollout by the rules that were set for it, and acting on the answer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from promptlab.ab.logs import Unlogged, among, production, requests, times, users
from promptlab.ab.metrics import Metric, read_metric
from promptlab.ab.rollouts import Rollout, advance_rollout, rollout, stop_rollout
from promptlab.ab.rules import REHEARSALS, Policy, Rule, read_policy
from promptlab.ab.split import mismatch
from promptlab.ab.testing import FEWEST_USERS, live_verdict
from promptlab.ab.traffic import Traffic
from promptlab.ab.verdict import LiveVerdict
from promptlab.display import Block, Heading, Shown, Table, amount
from promptlab.errors import PromptlabError
from promptlab.files.columns import need
from promptlab.releases.folder import Folder, Root
from promptlab.releases.load import Release, load
from promptlab.releases.stages import add_evidence, rollback
from promptlab.stats.online import Design, design_effect, rate_alarm, rate_bound
from promptlab.values.gate import FAIL, PASS, PROMOTE, REJECT, UNKNOWN

_RULES_TUNED_TO = 2000  # a rule should speak early, so its intervals are tightest early


@dataclass(frozen=True, eq=False, repr=False)
class Watch(Shown):
    """What to do with a rollout.

    Attributes:
        outcome: `advance`, `hold` or `roll back`.
        checks: Each rule's `metric`, `rule`, `control`, `challenger`, `result` and `why`.
        verdict: The test of the plan's metric, once two arms have run side by side.
        action: What was done, if it was told to act.
    """

    outcome: str
    reasons: tuple[str, ...]
    rollout: Rollout
    checks: tuple[dict[str, Any], ...] = ()
    verdict: LiveVerdict | None = None
    notes: tuple[str, ...] = ()
    action: str | None = None

    def to_frame(self) -> pd.DataFrame:
        columns = ["metric", "rule", "control", "challenger", "result", "why"]
        return pd.DataFrame(list(self.checks), columns=columns)

    def blocks(self) -> list[Block]:
        state = self.rollout
        word = state.status if state.status == "stopped" else self.outcome
        title = f"{word.capitalize()}: {state.name} {state.challenger} at {state.stage}"
        table = [Table(self.to_frame())] if self.checks else []
        return [Heading(title), *self.reasons, *table, *self.notes, *filter(None, [self.action])]


def watch(name: str, log: Any = None, *, act: bool = False, root: Root = None) -> Watch:
    """Say whether a rollout should advance, hold or roll back. It is valid however often it runs.

    Args:
        name: The prompt.
        log: Its requests; by default the lab's own production log.
        act: Make the move, and record the live verdict on the release.
    """
    folder, state = Folder.of(name, root), rollout(name, root=root)
    policy = read_policy(folder.gate)
    if not (policy.rules or policy.metric):
        raise PromptlabError(
            f"{folder.gate} has no rollback_rules. Add some, like `error: over 1%`."
        )
    if state.status == "stopped":
        return Watch("hold", ("The rollout has stopped. Nobody gets this release.",), state)
    source = folder.root / ".promptlab" / "logs" / "production" if log is None else log
    found = _Stage(requests(source), state, policy).assess()
    if not act or found.outcome == "hold":
        return found
    reason = " ".join(found.reasons)
    if found.outcome == "advance":
        if state.next == "100%" and state.share:
            _record(
                state.name, state.challenger, state.control, PROMOTE, found.verdict, reason, root
            )
        after = advance_rollout(name, from_stage=state.stage, reason=reason, root=root)
        return replace(found, action=f"Advanced to {after.history[-1]['to']}.")
    if state.status == "running":
        stop_rollout(name, reason=reason, root=root)
    else:
        rollback(name, from_version=state.challenger, reason=reason, root=root)
    _record(state.name, state.challenger, state.control, REJECT, found.verdict, reason, root)
    return replace(found, action=f"Rolled back. Everyone gets {load(name, root=root).version}.")


def record(verdict: LiveVerdict, name: str, *, root: Root = None) -> Release:
    """Add a live test of two of a prompt's versions to the challenger's evidence."""
    if len(verdict.arms) != 2 or not verdict.traffic:
        raise PromptlabError("Only a test of a log with two versions as its arms can be recorded.")
    if verdict.sample_ratio_ok is None:
        raise PromptlabError("Evidence needs its split checked. Test again with split=.")
    control, challenger = verdict.arms
    return _record(name, challenger, control, verdict.outcome, verdict, verdict.reasons[0], root)


def _record(
    name: str, version: str, control: str, outcome: str, verdict: LiveVerdict | None, reason: str,
    root: Root,
) -> Release:  # fmt: skip
    new, old = (load(f"{name}@{each}", root=root) for each in (version, control))
    entry = {"kind": "live", "outcome": outcome, "reason": reason}
    entry |= {"baseline_version": old.version, "baseline_hash": old.hash}
    if verdict:
        row = verdict.rows(verdict.metric, verdict.estimates)[0]
        entry |= {k: v for k, v in row.items() if k == "metric" or (k != "arm" and np.isfinite(v))}
    return add_evidence(name, new.version, entry, root=root)


class _Stage:
    """The traffic of a rollout's present stage."""

    def __init__(self, frame: pd.DataFrame, state: Rollout, policy: Policy) -> None:
        self.frame, self.state, self.policy = frame, state, policy
        version = need(frame, "prompt_version")
        keep = production(frame)
        if "prompt_name" in frame:
            keep &= among(frame, "prompt_name", [state.name])
        new, old = (keep & among(frame, version, [v]) for v in (state.challenger, state.control))
        self.time = times(frame)
        self.ours = new | old
        if "experiment" in frame:
            self.ours &= among(frame, "experiment", [state.experiment])
        self.exposed = new & self.ours
        self.new, self.old = (side & self._in(state.stage) for side in (new, old))
        if state.status == "completed":
            self.new |= new & (self.time >= pd.Series(self.time[self.ours]).max().to_datetime64())
            self.exposed |= self.new
        # With everyone on the challenger, the nearest control is that of the stage before.
        if state.share == 100 and len(state.stages) > 1:
            self.old = old & self._in(state.stages[-2])
        self.split = 0 < state.share < 100 and state.status == "running"
        self.both = self.new | self.old
        user = users(frame)[0]
        self.user = np.arange(len(frame)) if user is None else user
        self.design = Design(self.new[self.both].astype(np.int8), None, self.user[self.both], 2)

    def _in(self, stage: str) -> Any:
        need(self.frame, "stage")
        rows = self.ours & among(self.frame, "stage", [stage, stage.removesuffix("%")])
        return rows if stage in REHEARSALS else rows & ~among(self.frame, "cohort", REHEARSALS)

    def assess(self) -> Watch:
        state, policy = self.state, self.policy
        checks = tuple(map(self._check, policy.rules))
        verdict, notes = self._verdict(), list(self.frame.attrs["notes"])
        failed, unsure = (
            [f"{c['metric']} ({c['rule']}): {c['why']}." for c in checks if c["result"] == result]
            for result in (FAIL, UNKNOWN)
        )
        won = verdict and verdict.outcome == PROMOTE
        if verdict and verdict.outcome == REJECT:
            failed += verdict.reasons
        elif policy.metric and state.next == "100%" and state.share and not won:
            unsure += [f"Going to 100% needs a passing test of {policy.metric}."]
            unsure += verdict.reasons if verdict else []
        elif verdict:
            notes += verdict.reasons
        if self.split:
            shares = [[100 - state.share, state.share]]
            ok, sentence = mismatch(self.design.users()[0], shares, [state.stage])
            (notes if ok else unsure).append(sentence)
        if state.share == 100:
            notes.append("With no control left, changes are measured against the stage before.")
        when = pd.Series(self.time[self.new])
        hours = (when.max() - when.min()) / pd.Timedelta(hours=1) if when.notna().any() else 0
        seen = f"{len(when):,} requests over {hours:,.1f} hours"
        if state.status == "completed":
            unsure = [f"It is in production, and no rule is broken in {seen}."]
        elif len(when) < max(1, policy.min_requests) or hours < policy.min_hours:
            least = f"{policy.min_requests:,} over {policy.min_hours:g}"
            unsure.insert(0, f"The challenger has had {seen} in this stage, and needs {least}.")
        outcome = "roll back" if failed else "hold" if unsure else "advance"
        reasons = failed or unsure or [f"No rule stands in the way of {state.next}, after {seen}."]
        return Watch(outcome, tuple(reasons), state, checks, verdict, tuple(notes))

    def _measure(self, name: str, higher_is_better: bool | None) -> Metric:
        """A metric, which is blank throughout if none of it has been logged yet."""
        try:
            return read_metric(self.frame, name, higher_is_better)
        except Unlogged:
            return Metric(name, np.full(len(self.frame), np.nan), None, False, rate=True)

    def _verdict(self) -> LiveVerdict | None:
        policy, state = self.policy, self.state
        split = [stage for stage in state.stages[:-1] if stage not in REHEARSALS]
        if not (policy.metric and split):
            return None
        metric = self._measure(policy.metric, policy.higher_is_better)
        rows = np.any([self._in(stage) for stage in split], axis=0)
        known = rows & ~np.isnan(metric.values)
        if not ((known & self.exposed).any() and (known & ~self.exposed).any()):
            return None
        traffic = Traffic(self.frame, arm="prompt_version", control=state.control, only=rows)
        return live_verdict(traffic, metric, None, policy.margin, policy.planned)

    def _check(self, rule: Rule) -> dict[str, Any]:
        row = {"metric": rule.metric, "rule": rule.text}
        metric = self._measure(rule.metric, rule.kind == "down")
        ever = rule.kind == "over" and not rule.limit and not metric.quantile
        if np.isnan(metric.values[self.exposed if ever else self.new]).all():
            why = "the log has none of it for the challenger"
            return row | {"result": UNKNOWN if self.state.share else "skipped", "why": why}
        if rule.kind != "over" and self.state.stage == "internal":
            return row | {"result": "skipped", "why": "internal users have no control"}
        row |= self._level(rule, metric) if rule.kind == "over" else self._change(rule, metric)
        if row["result"] == UNKNOWN and not self.split and row.pop("within"):
            row["result"] = "not broken"  # only a split stage has the traffic to prove more
        return row

    def _level(self, rule: Rule, metric: Metric) -> dict[str, Any]:
        values, limit = metric.values, rule.limit
        if metric.quantile:  # p95 is over a level just when more than 5% of requests are
            values, limit = np.where(np.isnan(values), np.nan, values > limit), 1 - metric.quantile
        elif limit == 0:
            events = np.count_nonzero(values[self.exposed] > 0)
            why = f"{events:,} in {np.count_nonzero(~np.isnan(values[self.exposed])):,} requests"
            return {"challenger": f"{events:,}", "result": FAIL if events else PASS, "why": why}
        elif not metric.rate or limit >= 1:
            raise PromptlabError(
                f"`{rule.metric}: {rule.text}` needs a rate with a limit under 100%, or a quantile "
                f"such as p95_{rule.metric}. For a mean, write a rule like `up 20%`."
            )
        new, old = (side & ~np.isnan(values) for side in (self.new, self.old))
        events, n = values[new].sum(), np.count_nonzero(new)
        repeats = design_effect(values[new], self.user[new])  # one user's retries are one fault
        bound = float(rate_bound(events / repeats, n / repeats))
        result = FAIL if rate_alarm(events / repeats, n / repeats, limit) else UNKNOWN
        result = PASS if bound < limit else result
        why = f"{events:,.0f} in {n:,} requests"
        return {
            "control": amount(values[old].mean(), True) if old.any() else None,
            "challenger": amount(events / n, True),
            "result": result,
            "why": why if result == FAIL else f"{why}, so it is below {amount(bound, True)}",
            "within": events <= limit * n,
        }

    def _change(self, rule: Rule, metric: Metric) -> dict[str, Any]:
        if metric.rate and not rule.relative and rule.limit >= 1:
            raise PromptlabError(
                f"{rule.metric} is a rate, so `{rule.text}` needs `points` or `%`."
            )
        sign = 1 if rule.kind == "up" else -1
        scale, allowed = (1 + sign * rule.limit, 0.0) if rule.relative else (1.0, rule.limit)
        (found,) = self.design.compare(metric.values[self.both], metric.quantile, scale)
        low, high = sorted(sign * end - allowed for end in found.interval(_RULES_TUNED_TO))
        result = FAIL if low > 0 else PASS if high <= 0 else UNKNOWN
        gap = found.mean - found.baseline
        why = amount(gap, metric.rate, "+")
        if rule.relative and found.baseline:
            why = f"{gap / abs(found.baseline):+.1%}"
        if found.users < FEWEST_USERS or np.isnan(low):
            result, why = UNKNOWN, "too few users to compare"
        else:
            words = {FAIL: "past", PASS: "within", UNKNOWN: "not yet clear of"}
            why += f", {words[result]} the limit"
        return {
            "control": amount(found.baseline, metric.rate),
            "challenger": amount(found.mean, metric.rate),
            "result": result,
            "why": why,
            "within": not sign * (found.mean - scale * found.baseline) > allowed,
        }
