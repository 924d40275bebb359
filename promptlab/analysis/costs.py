"""Quality against cost and latency, and what each variant would cost a month."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.analysis.scores import Scores
from promptlab.analysis.sheet import Sheet
from promptlab.display import Block, Heading, Shown, Table, dollars
from promptlab.errors import PromptlabError, listed
from promptlab.stats.paired import Array
from promptlab.validation import check_number

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

DAYS = 30
_AXES = {"cost_usd": "Dollars per 1,000 calls", "latency_ms": "Mean latency, ms"}
_LABELLED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Costs(Shown):
    """Each variant's quality, cost and latency, the best quality first.

    Attributes:
        frontier: The variants that no other matches on all three and beats on one.
    """

    metric: str
    frontier: tuple[str, ...]
    notes: tuple[str, ...]
    _rows: pd.DataFrame
    _sign: int
    _baseline: str

    def to_frame(self) -> pd.DataFrame:
        """`variant, mean, cost_usd` (of one call), `latency_ms, latency_p95_ms, frontier`, and at
        a stated traffic `monthly_usd`. What is not known is NaN.
        """
        return self._rows.copy()

    def blocks(self) -> list[Block]:
        formats = {"cost_usd": dollars, "monthly_usd": dollars}
        rows = self._rows.rename(columns={"mean": f"mean {self.metric}"})
        return [Heading("Quality, cost and latency"), Table(rows, formats), *self.notes]

    def plot(self) -> "Plot":
        """Pareto plots against cost and latency. Those on a frontier are numbered, best first."""
        from promptlab.display import plots

        rows = self._rows.assign(cost_usd=1000 * self._rows["cost_usd"]).dropna(subset="mean")
        shown = [x for x in _AXES if rows[x].nunique() > 1] or [x for x in _AXES if rows[x].count()]
        fronts = {x: rows[_unbeaten(-self._sign * rows["mean"], rows[x])] for x in shown}
        ahead = rows.index[rows.index.isin(pd.concat(fronts.values()).index)][:_LABELLED]
        named = rows[rows.index.isin(ahead) | (rows["variant"] == self._baseline)]
        plot, first = plots.figure(3.8 + 0.11 * len(named), 9)
        grid = plot.add_gridspec(1, len(shown))
        first.set_subplotspec(grid[0])
        panels = [first, *(plot.add_subplot(grid[1], sharey=first) for _ in shown[1:])]
        for axes, x in zip(panels, shown, strict=True):
            front = fronts[x].sort_values(x)
            axes.scatter(rows[x], rows["mean"], color=plots.GREY, alpha=0.5)
            axes.step(front[x], front["mean"], "o-", where="post", color=plots.BLUE)
            for rank, spot in enumerate(zip(named[x], named["mean"], strict=True), 1):
                axes.annotate(
                    str(rank), spot, xytext=(-4, 5), textcoords="offset points", ha="right"
                )
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.margins(0.08)
            axes.set_xlabel(_AXES[x])
        first.set_ylabel(self.metric)
        names = [
            f"{rank}  {plots.shortened(name)}" for rank, name in enumerate(named["variant"], 1)
        ]
        plot.legend(
            [first.plot([], [], " ")[0] for _ in names], names, loc="outside lower left", ncols=2,
            frameon=False, handlelength=0,
        )  # fmt: skip
        return plot


def costs(data: Any, metric: str | None = None, *, per_day: float | None = None) -> Costs:
    """Set quality beside cost and latency, and forecast a month's bill.

    Args:
        data: As for `compare`, with `cost_usd` or `latency_ms` on each row.
        per_day: Requests a day, taken to be like these cases.

    >>> rows = [{"variant": "small", "case_id": 1, "score": 1, "cost_usd": 0.002}]
    >>> costs(rows, per_day=1000).to_frame()["monthly_usd"].tolist()
    [60.0]
    """
    sheet = Sheet(data)
    scores = Scores(sheet, sheet.metric(metric))
    cases, notes = pd.DataFrame(scores.by_case.T), scores.notes(list(range(len(sheet.names))))
    if sheet.plan:
        cases = cases.dropna()
        notes.append(f"Quality is on the {len(cases):,} cases that every variant of the race saw.")
    served = ~sheet.errors
    used = pd.DataFrame({x: sheet.values(x)[served] for x in _AXES}).groupby(sheet.variant[served])
    rows = pd.DataFrame({"variant": sheet.names, "mean": cases.mean()})
    rows = rows.join(used.mean(skipna=False)).assign(
        latency_p95_ms=used["latency_ms"].quantile(0.95)
    )
    known = [x for x in _AXES if rows[x].count()]
    if not known:
        raise PromptlabError(f"There is no cost_usd or latency_ms in {sheet.place}. Add either.")
    # An unknown figure can neither win a place on the frontier nor take one away.
    figures = rows[known].fillna(np.inf)
    rows["frontier"] = _unbeaten(-scores.sign * rows["mean"], *(figures[x] for x in known))
    if unpriced := rows["variant"][rows["cost_usd"].isna()].tolist():
        notes.append(f"The cost of {listed(unpriced, 4)} is unknown, not zero.")
    if per_day is not None:
        check_number("per_day", per_day, 0)
        rows["monthly_usd"] = rows["cost_usd"] * per_day * DAYS
        notes.append(f"monthly_usd is for {DAYS} days of {per_day:,.0f} requests like these cases.")
    notes.append("The frontier goes by observed means; compare tells which gaps are real.")
    rows = rows.sort_values("mean", ascending=scores.sign < 0, kind="stable", ignore_index=True)
    frontier = tuple(rows["variant"][rows["frontier"]])
    return Costs(scores.metric, frontier, tuple(notes), rows, scores.sign, sheet.names[0])


def _unbeaten(*columns: Any) -> Array:
    """The rows for which no other is as low in every column and lower in one."""
    points = np.column_stack(columns)
    beaten = [((points <= p).all(axis=1) & (points < p).any(axis=1)).any() for p in points]
    return np.asarray(~np.array(beaten, bool) & ~np.isnan(points).any(axis=1))
