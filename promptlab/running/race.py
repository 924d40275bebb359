"""A grid run in rounds, dropping the variants that cannot win."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from promptlab.analysis.scores import Scores
from promptlab.analysis.sheet import Sheet
from promptlab.content import digest
from promptlab.display import Block, Shown, Table, counted, inert, number
from promptlab.display.progress import in_notebook
from promptlab.errors import PromptlabError
from promptlab.results.results import Results
from promptlab.running.runner import Runner
from promptlab.stats.power import DISCORDANCE, Noise
from promptlab.stats.sequential import INFLATION, RACING, Plan, cap, spaced
from promptlab.store.root import find_root
from promptlab.store.tries import count_tries
from promptlab.validation import check_number
from promptlab.values.cases import Case
from promptlab.values.variant import Variant

PILOT = 40  # cases that every variant answers before the plan is fixed
_SURELY_NOISIER = 0.33  # two standard errors above the usual discordance, on so many cases


@dataclass(repr=False)
class _Standings(Shown):
    """Where each challenger stands. In a notebook it is redrawn in place after each round."""

    rows: dict[str, dict[str, Any]]
    _shown: float = field(default_factory=time.monotonic)
    _handle: Any = None

    @property
    def racing(self) -> list[str]:
        return [name for name, row in self.rows.items() if row["standing"] == RACING]

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame.from_dict(self.rows, orient="index").drop(columns="look")
        frame = frame.sort_values(["cases", "gain"], ascending=False, kind="stable")
        return frame.rename_axis("variant").reset_index()

    def blocks(self) -> list[Block]:
        return [Table(self.to_frame(), {"gain": lambda gain: number(gain, "+")}, most=20)]

    def show(self) -> None:
        if in_notebook():
            from IPython.display import display

            self._handle = self._handle or display(self, display_id=True)
            if self._handle:
                self._handle.update(self)
        elif time.monotonic() - self._shown > 2:
            top, self._shown = self.to_frame().iloc[0], time.monotonic()
            print(
                f"{top['cases']:,} cases: {len(self.racing)} of {len(self.rows)} still racing; "
                f"{inert(top['variant'])} leads at {number(top['gain'], '+')}",
                file=sys.stderr,
            )


def race(
    variants: Sequence[Variant],
    cases: Any,
    scorers: Any,
    *,
    gain: float = 0.05,
    metric: str | None = None,
    discordance: float | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    **options: Any,
) -> Results:
    """Find the best challenger that beats the baseline, with fewer calls than a full run.

    Cases come in a fixed shuffled order, so running again resumes from the cache. The bar allows
    for every look, every challenger and the lab's earlier tries on these cases.

    Args:
        variants: The baseline first.
        gain: The smallest gain worth finding. Absolute: 0.05 is five points.
        metric: By default the first scorer's.
        discordance: The share of cases on which two variants disagree, which sets how many cases
            the race may use. By default it is checked, or for other scores measured, on the first.
        power: The chance of finding that gain, given enough cases.
        alpha: Two-sided, so half of it is the chance of a winner that is no better.
        options: Those of `run`.

    Returns:
        Results with `.winner` (a name, or None), `.calls` and `.plan`.

    >>> import promptlab as lab
    >>> old = lab.Variant("{n}", lambda messages: "no idea")
    >>> new = lab.Variant("{n}", lambda messages: messages[-1]["content"], name="new")
    >>> cases = [{"n": n, "expected": str(n)} for n in range(1000)]
    >>> results = race([old, new], cases, [lab.scorers.exact_match], log=False)
    >>> results.winner, results.calls < 200
    ('new', True)
    """
    check_number("gain", gain, 1e-9)
    check_number("discordance", DISCORDANCE if discordance is None else discordance, 1e-6, 1)
    check_number("power", power, 0.5, 0.9999)
    check_number("alpha", alpha, 1e-9, 0.5)
    with Runner(variants, cases, scorers, **options) as runner:
        base, *names = runner.variants
        if not names or not (scorers or metric):
            raise PromptlabError("A race needs a baseline, a challenger and a scorer. Add them.")
        order = sorted(runner.cases, key=_shuffled)
        hashes = [variant.hash for variant in runner.variants.values()]
        tried = count_tries(find_root(), runner.cases, runner.variants[base], hashes)
        runner.advance(runner.variants, order[:PILOT])
        seen, scores = min(PILOT, len(order)), _scores(runner, metric)
        if scores.pass_fail and gain > 1:
            raise PromptlabError(f"gain is {gain:g}, and is absolute: write five points as 0.05.")
        noise = Noise(discordance) if discordance else _planned(scores)
        needed = cap(noise, gain, power, alpha / tried.divisor)
        looks = spaced(max(min(needed, len(order)), seen), seen)
        plan = Plan(looks, gain, alpha / tried.divisor, power)
        standings, winner = _Standings({name: {"standing": RACING} for name in names}), None
        for look, size in enumerate(looks):
            if not (racing := standings.racing):
                break
            if size > seen:
                runner.advance([base, *racing], order[seen:size])
                seen, scores = size, _scores(runner, metric)
            winner = _settle(plan, look, scores, standings, runner.stopped)
            standings.show()
        record = asdict(plan) | {
            "looks": list(looks), "metric": scores.metric, "tries": tried.divisor,
            "reached": {name: row["look"] for name, row in standings.rows.items()},
            "standings": {name: row["standing"] for name, row in standings.rows.items()},
        }  # fmt: skip
        notes = [_summary(scores.metric, standings, winner, len(order))]
        if tried.count > len(names):
            notes.append(f"The bar allows for {tried.count:,} tries on these cases in all.")
        if not winner and scores.missing.any():
            notes.append("Missing scores count against a win. Run again to retry them.")
        if not winner or needed > 1.02 * len(order):
            notes += _power_left(plan, scores, needed > 1.02 * len(order))
        return runner.finish(plan=record, winner=winner, notes=notes)


def _shuffled(case: Case) -> tuple[str, str]:
    """An order that no file's order or ids bear on, with each group's cases together."""
    return digest(["race", case.group or case.input_hash]), case.hash


def _scores(runner: Runner, metric: str | None) -> Scores:
    sheet = Sheet(runner.results())
    return Scores(sheet, sheet.metric(metric), wary=True)


def _planned(scores: Scores) -> Noise:
    """The pilot's noise. It is too small to improve on the usual figure, unless far above it."""
    noise = scores.noise(0, list(range(1, len(scores.by_case))))
    return Noise() if noise.pass_fail and noise.square < _SURELY_NOISIER else noise


def _settle(
    plan: Plan, look: int, scores: Scores, standings: _Standings, stopped: bool
) -> str | None:
    """Apply the plan's rule to a round, update the standings, and give the winner if any."""
    names = standings.racing
    rows = [scores.sheet.names.index(name) for name in names]
    # A failed call says nothing of quality: it may cost a challenger the win, but not its place.
    values = scores.sign * scores.averaged(np.where(scores.blank, np.nan, scores.rows))[[0, *rows]]
    a, b = scores.pushed(0, rows, up=scores.sign < 0)
    span = np.maximum(scores.span(a, b), scores.span(values[0], values[1:]))
    found, won = plan.standings_after(
        look, values, scores.sign * (b - a), span, scores.sheet.groups
    )
    gains = pd.DataFrame(values[1:] - values[0]).mean(axis="columns")
    for name, standing, gain in zip(names, found, gains, strict=True):
        standing = "stopped" if stopped and (won is None and standing == RACING) else standing
        row = {"standing": standing, "cases": plan.looks[look], "gain": gain, "look": look}
        standings.rows[name] = row
    return None if won is None else names[won]


def _summary(metric: str, standings: _Standings, winner: str | None, cases: int) -> str:
    table = standings.to_frame()
    seen, ends = table["cases"].max(), table["standing"].value_counts().items()
    found = f"{winner} won" if winner else "No challenger was shown to be better"
    return (
        f"{found} on {metric} after {counted(seen, 'case')} "
        f"({', '.join(f'{n} {end}' for end, n in ends)}), with "
        f"{(table['cases'].sum() + seen) / (len(table) + 1) / cases:.0%} of the calls of a full "
        "run. Means here rest on different numbers of cases; compare and decide allow for that."
    )


def _power_left(plan: Plan, scores: Scores, short: bool) -> list[str]:
    """A note if there were too few cases for the plan, or for the noise that was met."""
    noise = scores.noise(0, list(range(1, len(scores.by_case))))
    left = noise.power(int(plan.looks[-1] / INFLATION) + 1, plan.gain, plan.alpha)
    said = (
        f"The race is valid, and with {counted(plan.looks[-1], 'case')} its power for a gain of "
        f"{plan.gain:g} is about {left:.0%}."
    )
    if left > plan.power - 0.05:
        return [said] if short else []
    needed = cap(noise, plan.gain, plan.power, plan.alpha)
    remedy = "Add cases" if short else "Pass a higher discordance"
    return [f"{said} {remedy}: {plan.power:.0%} takes about {needed:,}."]
