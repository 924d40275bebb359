"""The outcome of a run: one row for each variant, case and repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from promptlab.display import Shown
from promptlab.values.cases import Cases
from promptlab.values.variant import Variant

COLUMNS = (
    "variant", "case_id", "repeat", "output", "answer", "error", "stop_reason", "latency_ms",
    "input_tokens", "output_tokens", "cost_usd", "cached", "variant_hash", "version",
    "served_model", "served_at", "tool_calls", "retrieved", "sources", "case_hash", "group",
    "failure", "score_error",
)  # fmt: skip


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
        scorers: Each scorer's name and version.
        spent_usd: New spending, judges included; None if a price is unknown.
        calls: Replies that the experiment used, whether or not they came from the cache.
        seconds: How long it took.
        concurrency: The most calls that it had in flight.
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
    spent_usd: float | None = 0.0
    calls: int = 0
    seconds: float = 0.0
    concurrency: int = 1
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
