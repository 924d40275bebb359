"""The outcome of a run: one row for each variant, case and repeat."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from promptlab.display import Block, Heading, Shown, counted
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.values.cases import Cases
from promptlab.values.metrics import USAGE
from promptlab.values.variant import Variant

if TYPE_CHECKING:
    from promptlab.display.plots import Plot
    from promptlab.results.leaderboard import Leaderboard

COLUMNS = (
    "variant", "case_id", "repeat", "output", "answer", "error", "stop_reason", "latency_ms",
    "input_tokens", "output_tokens", "cost_usd", "cached", "variant_hash", "version",
    "served_model", "served_at", "tool_calls", "retrieved", "sources", "case_hash", "group",
    "failure", "score_error",
)  # fmt: skip
_TYPES: dict[str, Any] = dict.fromkeys(COLUMNS, "str") | {"repeat": int, "cached": bool}
_TYPES |= dict.fromkeys(USAGE, float)
_TYPES |= dict.fromkeys(["tool_calls", "retrieved", "sources"], object)


def typed(columns: Mapping[str, Any], metrics: Collection[str]) -> pd.DataFrame:
    """Rows from lists of cells, with the same column types whatever the cells happen to be."""
    types = _TYPES | dict.fromkeys(metrics, float)
    return pd.DataFrame({name: pd.Series(c, dtype=types.get(name)) for name, c in columns.items()})


def cells(column: "pd.Series[Any]") -> list[Any]:
    """A column's values as plain Python, with None where one is missing."""
    return column.to_numpy(object, na_value=None).tolist()  # type: ignore[call-overload,no-any-return]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(Shown):
    """Every reply of an experiment with its scores.

    Attributes:
        rows: `COLUMNS`, then one column for each factor, tag, metric and `<scorer>_reason`. A
            metric is NaN where the call failed or was not made (`error`), where the scorer failed
            (`score_error`), or where the scorer does not apply to the case (neither).
        variants: By name, the baseline first. A variant is None if its outputs were made elsewhere.
        metrics: The metric columns, the first scorer's first.
        lower_is_better: The metrics in which less is better.
        scorers: Each scorer's name and version. `owners` names the scorer behind each column.
        spent_usd: New spending, judges included; None if a price is unknown.
        calls: Replies that the experiment used, whether or not they came from the cache.
        seconds: How long it took.
        concurrency: The most calls that it had in flight.
        name: The experiment's name in MLflow, once it has been logged.
        run_id: Its MLflow run, for `reopen`.
        plan: The boundaries of the race that made it, as JSON content; None for a plain run.
        winner: The variant that won that race.
        notes: What a reader should know, such as that the budget stopped it.
    """

    rows: pd.DataFrame
    variants: Mapping[str, Variant | None]
    cases: Cases
    metrics: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    lower_is_better: tuple[str, ...] = ()
    scorers: Mapping[str, str] = field(default_factory=dict)
    owners: Mapping[str, str] = field(default_factory=dict)
    spent_usd: float | None = 0.0
    calls: int = 0
    seconds: float = 0.0
    concurrency: int = 1
    name: str | None = None
    run_id: str | None = None
    plan: Mapping[str, Any] | None = None
    winner: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def baseline(self) -> str:
        """The name of the first variant."""
        return next(iter(self.variants))

    def to_frame(self) -> pd.DataFrame:
        """The rows. Those of a race carry a `raced` column, so no fixed-n test is run on them."""
        return self.rows.assign(raced=True) if self.plan else self.rows.copy()

    def metric(self, name: str | None = None) -> str:
        """The metric of this name, or by default the first."""
        if name is None and not self.metrics:
            raise PromptlabError("These results have no scores yet. Add some with score().")
        if name is not None and name not in self.metrics:
            raise unknown("metric", name, self.metrics)
        return name or self.metrics[0]

    def leaderboard(self, metric: str | None = None) -> "Leaderboard":
        """Each variant's score with its interval, latency, tokens and cost, best first."""
        from promptlab.results.leaderboard import Leaderboard

        return Leaderboard(self, self.metric(metric) if metric or self.metrics else None)

    def best(self, metric: str | None = None) -> Variant:
        """The challenger that scored best, or won the race. Confirm it on fresh cases."""
        board = self.leaderboard(self.metric(metric)).to_frame().dropna(subset="mean")
        names = [name for name in board["variant"] if name != self.baseline]
        if self.plan:  # a variant that was dropped early keeps the luck of its few cases
            counts = dict(zip(board["variant"], board["n"], strict=True))
            names.sort(key=lambda name: (name != self.winner, -counts[name]))
        if not names or (variant := self.variants[names[0]]) is None:
            raise PromptlabError("These results have no scored challenger that can be run again.")
        return variant if variant.name else variant.replace(name=names[0])

    def name_of(self, given: str | Variant | None) -> str:
        """A variant's name in these results; by default the baseline's."""
        if isinstance(given, Variant):
            same = [name for name, variant in self.variants.items() if variant == given]
            if same:
                return given.name if given.name in same else same[0]
            said = f"The variant {given.name or given.hash[:12]!r} is not in these results"
        elif given is None or isinstance(given, str):
            if given is not None and given not in self.variants:
                raise unknown("variant", given, self.variants)
            return given or self.baseline
        else:
            said = f"A value of type {type(given).__name__} names no variant"
        raise PromptlabError(f"{said}. Name one of {listed(self.variants)}.")

    def side_by_side(
        self,
        challenger: str | Variant | None = None,
        baseline: str | Variant | None = None,
        metric: str | None = None,
    ) -> Shown:
        """Two variants' outputs, regressions first; by default the best against the baseline."""
        from promptlab.results.side_by_side import SideBySide

        baseline = self.name_of(baseline)
        if challenger is None:
            ranked = self.leaderboard(metric).to_frame()["variant"]
            challenger = next((name for name in ranked if name != baseline), baseline)
        elif self.name_of(challenger) == baseline and len(self.variants) > 1:
            raise PromptlabError(f"{baseline!r} is the baseline. Name another variant beside it.")
        return SideBySide(self, self.name_of(challenger), baseline, self.metric(metric))

    def failures(self, by: str | None = None) -> Shown:
        """How often each type of failure came up, by variant and, with `by`, by a tag."""
        from promptlab.results.failures import failure_table

        return failure_table(self, by)

    def confusion(self, variant: str | Variant | None = None, field: str | None = None) -> Shown:
        """A classifier's precision and recall by category, and its confusion matrix."""
        from promptlab.results.classification import confusion

        return confusion(self, self.name_of(variant), field)

    def plot(self, metric: str | None = None) -> "Plot":
        """A forest plot of each variant's score and interval."""
        return self.leaderboard(self.metric(metric)).plot()

    def blocks(self) -> list[Block]:
        return self.leaderboard().blocks()

    def appendix(self) -> list[Block]:
        compared = self.metrics and len(self.variants) > 1
        return (self.side_by_side().blocks() if compared else []) + self.tested(self.variants)

    def tested(self, names: Iterable[str]) -> list[Block]:
        """An account of the cases, the scorers and these variants."""
        cases = self.cases
        source = f" from {Path(cases.source).name}" if cases.source else ""
        blocks: list[Block] = [
            Heading("What was tested"),
            f"{counted(len(cases), 'case')}{source}, dated {cases.date}, hash {cases.hash[:12]}. "
            f"Scorers: {', '.join(self.scorers) or 'none'}.",
        ]
        for name in names:
            if variant := self.variants.get(name):
                blocks += [f"{name} ({variant.hash[:12]}):", *Variant.blocks(variant)[1:]]
        return blocks
