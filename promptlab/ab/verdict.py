"""What an A/B test found, as figures, a table and a plot."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.ab.logs import Unlogged, times
from promptlab.ab.metrics import Metric, read_metric
from promptlab.ab.traffic import Traffic
from promptlab.display import Block, Heading, Shown, Table, amount
from promptlab.errors import PromptlabError
from promptlab.stats.online import ArmTest
from promptlab.stats.paired import holm
from promptlab.values.gate import INCONCLUSIVE, PROMOTE, REJECT

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

_BESIDE = ("p95_latency_ms", "p99_latency_ms", "cost_usd", "output_tokens")
_MOST_LOOKS, _MOST_BANDS = 60, 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LiveVerdict(Shown):
    """Each challenger against the control, on live traffic.

    Attributes:
        arms: Their names, the control first. `users` counts each one's users.
        outcomes: For each challenger, `promote`, `reject` or `inconclusive`; `reasons` say why.
        sample_ratio_ok: Whether users are split as intended; None if that is not known.
        users_in_both: Users who were seen in two arms within one stage.
        planned: The size that a daily test is tuned to; None for one look.
        stops: What blocks any verdict.
        worst: An estimate with blanks at their worst, for each arm whose blanks are uneven.
    """

    metric: Metric
    arms: tuple[str, ...]
    users: tuple[int, ...]
    estimates: tuple[ArmTest, ...]
    sample_ratio_ok: bool | None
    read: str
    margin: float
    notes: tuple[str, ...]
    stops: tuple[str, ...]
    outcomes: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    users_in_both: int = 0
    planned: int | None = None
    worst: tuple[ArmTest | None, ...] = ()
    beside: tuple[Metric, ...] = ()
    traffic: Traffic | None = None
    _unread: list[str] = field(default_factory=list, init=False)

    @property
    def outcome(self) -> str:
        """`promote` if any challenger wins, `reject` if all lose, else `inconclusive`."""
        if PROMOTE in self.outcomes:
            return PROMOTE
        return REJECT if set(self.outcomes) == {REJECT} else INCONCLUSIVE

    @property
    def winner(self) -> str | None:
        """The best of the arms that beat the control. It need not have beaten the others."""
        sign = 1 if self.metric.higher_is_better else -1
        found = zip(self.estimates, self.arms[1:], self.outcomes, strict=True)
        won = [(sign * each.center, arm) for each, arm, outcome in found if outcome == PROMOTE]
        return max(won)[1] if won else None

    @property
    def sentence(self) -> str:
        """The outcome with its reasons."""
        return f"{self.outcome.capitalize()}: {' '.join(self.reasons)}"

    @property
    def diff(self) -> float:
        """The challenger's figure less the control's."""
        return self._only("diff")

    @property
    def low(self) -> float:
        """The lower end of the 95% interval for `diff`."""
        return self._only("low")

    @property
    def high(self) -> float:
        """Its upper end."""
        return self._only("high")

    @property
    def p(self) -> float:
        """The two-sided p-value."""
        return self._only("p")

    def _only(self, key: str) -> float:
        if len(self.arms) > 2:
            raise PromptlabError(f"Each of {len(self.arms) - 1} arms has a {key}. See .to_frame().")
        return float(self.rows(self.metric, self.estimates)[0][key])

    def ends(self, metric: Metric, estimate: ArmTest) -> tuple[float, float]:
        """An estimate's interval. With too little traffic it is every value that there could be."""
        most = 1 if metric.rate else np.inf
        low, high = estimate.interval(self.planned)
        return float(np.fmax(low, -most)), float(np.fmin(high, most))

    def rows(self, metric: Metric, estimates: Any) -> list[dict[str, Any]]:
        """One record for each challenger."""
        p = [float(np.fmin(each.p(self.planned), 1)) for each in estimates]
        adjusted = holm(p)
        return [
            {"metric": metric.name, "arm": self.arms[n + 1], "n": self.users[n + 1]}
            | {"mean": each.mean, "baseline_mean": each.baseline, "diff": each.mean - each.baseline}
            | dict(zip(("low", "high"), self.ends(metric, each), strict=True))
            | {"p": p[n], "p_adjusted": adjusted[n]}
            for n, each in enumerate(estimates)
        ]

    @cached_property
    def _table(self) -> list[tuple[Metric, dict[str, Any]]]:
        """The deciding metric, then the others, which are worked out only if someone looks."""
        found = [(self.metric, row) for row in self.rows(self.metric, self.estimates)]
        if self.traffic:
            others = {metric.name: metric for metric in self.beside}
            for name in _BESIDE:
                try:
                    others.setdefault(name, read_metric(self.traffic.frame, name))
                except Unlogged:
                    continue
                except PromptlabError as error:
                    self._unread.append(f"{name} is left out. {error}")
            for metric in others.values():
                if metric.name != self.metric.name and not np.isnan(metric.values).all():
                    found += [(metric, r) for r in self.rows(metric, self.traffic.compare(metric))]
        return found

    def to_frame(self) -> pd.DataFrame:
        """A row for each metric and challenger. `n` counts users; `mean` may be a quantile."""
        return pd.DataFrame([row for _, row in self._table])

    @cached_property
    def days(self) -> pd.DataFrame:
        """The running estimate at the end of each day, or of 60 evenly spread days."""
        if not (self.traffic and self.planned):
            raise PromptlabError("Days are valid only for a log that is tested with daily=True.")
        day = times(self.traffic.frame)[self.traffic.rows].astype("M8[D]")
        values, rows = self.metric.values[self.traffic.rows], []
        ends = np.sort(pd.unique(day[~np.isnat(day)].view(int))).view("M8[D]")
        for end in ends[np.unique(np.linspace(0, len(ends) - 1, _MOST_LOOKS).round().astype(int))]:
            so_far = ~(day > end)
            found = self.traffic.until(so_far).compare(values[so_far], self.metric.quantile)
            rows += [{"day": end} | row for row in self.rows(self.metric, found)]
        return pd.DataFrame(rows).drop(columns="n")

    def blocks(self) -> list[Block]:
        rows, costs = [], []
        for metric, row in self._table:
            low, high = (amount(row[end], metric.rate, "+", unit=False) for end in ("low", "high"))
            rows.append({
                "metric": metric.name, "arm": row["arm"], "users": row["n"],
                "control": amount(row["baseline_mean"], metric.rate),
                "challenger": amount(row["mean"], metric.rate),
                "difference": amount(row["diff"], metric.rate, "+"),
                "change": row["diff"] / abs(row["baseline_mean"] or np.nan),
                "95% interval": f"{low} to {high}" if np.isfinite(row["low"]) else "too few",
                "p": row["p_adjusted"],
            })  # fmt: skip
            if metric is not self.metric and _lean(metric, row) < 0:
                costs.append(
                    f"{metric.name} in {row['arm']}" if len(self.arms) > 2 else metric.name
                )
        looks = "valid at every look" if self.planned else "one look"
        several = "; p is Holm-adjusted and intervals are not" if len(self.arms) > 2 else ""
        better = "higher" if self.metric.higher_is_better else "lower"
        return [
            Heading(f"{self.outcome.capitalize()} {self.winner or ''}".strip()),
            *sorted(self.reasons, key=lambda reason: "could be chance" in reason)[:6],
            Table(pd.DataFrame(rows), {"change": "+.1%", "p": ".2g"}),
            *([f"Also worse than the control: {', '.join(costs[:8])}."] if costs else []),
            f"Read {self.read}; {looks}; {better} is better{several}.",
            *self.notes,
            *self._unread,
        ]

    def plot(self) -> "Plot":
        """The interval day by day if it is read daily; otherwise each metric's change."""
        from promptlab.display import plots

        if self.planned and self.traffic and "time" in self.traffic.frame:
            return self._plot_days()
        table = self._table[: len(self.arms) - 1] if len(self.arms) > 8 else self._table
        table = [(m, r) for m, r in table if np.isfinite(r["low"])]
        if not table:
            raise PromptlabError("There is too little traffic for an interval to plot.")
        table = [(m, r) for m, r in table if r["baseline_mean"]] or table[:1]
        relative = len({metric.name for metric, _ in table}) > 1
        scale = [100 / abs(r["baseline_mean"]) if relative else 100**m.rate for m, r in table]
        unit = "% of its value" if relative else "points" if self.metric.rate else self.metric.name
        return plots.forest(
            [f"{r['arm']}: {m.name}" for m, r in table],
            *(np.multiply([r[key] for _, r in table], scale) for key in ("diff", "low", "high")),
            xlabel=f"Change from {plots.shortened(self.arms[0])} ({unit}), with 95% interval",
            colors=[(plots.GREY, plots.GREEN, plots.RED)[_lean(*each)] for each in table],
        )

    def _plot_days(self) -> "Plot":
        from promptlab.display import plots

        plot, axes = plots.figure()
        scale = 100 if self.metric.rate else 1
        shown = self.days.tail(len(self.arms) - 1).sort_values("p").head(_MOST_BANDS)
        for arm, rows in self.days[self.days["arm"].isin(shown["arm"])].groupby("arm", sort=False):
            (line,) = axes.plot(rows["day"], scale * rows["diff"], "o-", label=plots.shortened(arm))
            band = (scale * rows["low"], scale * rows["high"])
            axes.fill_between(rows["day"], *band, color=line.get_color(), alpha=0.18)
        last = np.abs(shown[["low", "high"]].to_numpy()).max()
        if 0 < last < np.inf:  # the first days' intervals would flatten the rest
            bottom, top = axes.get_ylim()
            axes.set_ylim(max(bottom, -3 * scale * last), min(top, 3 * scale * last))
        axes.axhline(0, color=plots.GREY, linewidth=1, linestyle="--")
        unit = " (points)" if scale > 1 else ""
        axes.set_ylabel(f"Change in {plots.shortened(self.metric.name)}{unit}")
        axes.set_title(
            f"Against {plots.shortened(self.arms[0], 28)}: 95% interval, valid at every look"
        )
        some = f"The {len(shown)} clearest of {len(self.arms) - 1}"
        axes.legend(title=some if len(shown) < len(self.arms) - 1 else None, fontsize="small")
        plots.time_axis(axes)
        return plot


def _lean(metric: Metric, row: dict[str, Any]) -> int:
    """1 if the challenger is shown to be better, -1 if worse, else 0."""
    if not row["p_adjusted"] < 0.05:
        return 0
    return 1 if (row["diff"] > 0) == metric.higher_is_better else -1
