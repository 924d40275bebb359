"""Each variant on one row: its score with an interval, and what it takes to serve."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from promptlab.display import Block, Heading, Shown, Table, counted, dollars, number
from promptlab.results.failures import constant_answers
from promptlab.results.results import Results
from promptlab.values.metrics import USAGE
from promptlab.values.reply import NOT_RUN, REFUSED, TRUNCATED

if TYPE_CHECKING:
    from promptlab.display.plots import Plot


def counted_scores(results: Results, metric: str) -> "pd.Series[float]":
    """A metric with each failed call at the bottom of the scale, so that failing never pays."""
    rows = results.rows
    failed = rows["error"].notna() & (rows["stop_reason"] != NOT_RUN)
    scores = rows[metric]
    worst = max(1, scores.max()) if metric in results.lower_is_better else min(0, scores.min())
    return scores.mask(failed, worst)


@dataclass(frozen=True, repr=False)
class Leaderboard(Shown):
    """Variants ranked by a metric. Whether a gap is real is for `compare` to say."""

    results: Results
    metric: str | None

    def to_frame(self) -> pd.DataFrame:
        """`variant, mean, low, high, n`, other metrics' means, then serving figures and counts."""
        results, rows = self.results, self.results.rows
        ran = rows["stop_reason"] != NOT_RUN
        figures = rows[list(USAGE)]
        counts = pd.DataFrame({
            "failed": rows["error"].notna() & ran,
            "not_run": ~ran,
            "unscored": rows["score_error"].notna(),
            "truncated": rows["stop_reason"] == TRUNCATED,
            "refused": rows["stop_reason"] == REFUSED,
        })  # fmt: skip
        parts = [part.groupby(rows["variant"]) for part in (figures, counts)]
        others = {
            name: _by_case(results, name).groupby("variant").mean()
            for name in results.metrics
            if name != self.metric
        }
        scores = [_interval(results, self.metric)] if self.metric else []
        board = pd.concat([*scores, pd.DataFrame(others), parts[0].mean(), parts[1].sum()], axis=1)
        board = board.reindex(list(results.variants)).rename_axis("variant").reset_index()
        if self.metric:
            lower = self.metric in results.lower_is_better
            board["n"] = board["n"].fillna(0).astype(int)
            board = board.sort_values("mean", ascending=lower, kind="stable", ignore_index=True)
        return board

    def blocks(self) -> list[Block]:
        results, board = self.results, self.to_frame()
        shown = pd.DataFrame({"variant": [self._label(name) for name in board["variant"]]})
        if self.metric:
            shown[self.metric] = board["mean"]
            shown["95% interval"] = [
                f"{number(round(low, 3) if high > 0.01 else low)} to {number(high)}"
                if low == low
                else None
                for low, high in zip(board["low"], board["high"], strict=True)
            ]
            shown["cases"] = board["n"]
        for name in results.metrics:
            if name != self.metric:
                shown[name] = board[name]
        serving = {
            "latency ms": board["latency_ms"],
            "tokens in": board["input_tokens"],
            "tokens out": board["output_tokens"],
            "cost per 1,000": board["cost_usd"] * 1000,
        }
        shown = shown.assign(**{k: column for k, column in serving.items() if column.notna().any()})
        for name in ("failed", "not_run", "unscored", "truncated", "refused"):
            if board[name].any():
                shown[name.replace("_", " ")] = board[name]
        cached, lower = results.rows["cached"].sum(), ", ".join(results.lower_is_better)
        spent = "unknown" if results.spent_usd is None else dollars(results.spent_usd)
        return [
            Heading(f"{counted(len(board), 'variant')} on {counted(len(results.cases), 'case')}"),
            Table(shown, dict.fromkeys(serving, ",.0f") | {"cost per 1,000": dollars}),
            *([f"Lower is better in {lower}."] if lower else []),
            *self._troubles(board),
            *constant_answers(results),
            *results.notes,
            f"{counted(len(results.rows), 'row')}, {cached:,} from the cache. "
            f"New spending: {spent}."
            + (f" MLflow run {results.run_id}." if results.run_id else ""),
        ]

    def appendix(self) -> list[Block]:
        return self.results.appendix()

    def _label(self, name: str) -> str:
        marked = name == self.results.baseline and name != "baseline"
        return f"{name} (baseline)" if marked and len(self.results.variants) > 1 else name

    def _troubles(self, board: pd.DataFrame) -> list[str]:
        rows, said = self.results.rows, []
        if failed := board["failed"].sum():
            cause = rows["error"][rows["stop_reason"] != NOT_RUN].mode()[0]
            said.append(
                f"{failed:,} of {len(rows):,} calls failed and count as the worst score here. "
                f"Run again to retry them. The commonest error: {cause}"
            )
        if unscored := board["unscored"].sum():
            said.append(
                f"A scorer failed on {counted(unscored, 'reply')}, left out of its mean. "
                f"The commonest error: {rows['score_error'].mode()[0]}"
            )
        if board["truncated"].any():
            said.append("Truncated replies reached max_tokens and were scored as they stood.")
        return said

    def plot(self) -> "Plot":
        """A forest plot, with the baseline's score as the reference line."""
        from promptlab.display.plots import BLUE, GREY, forest

        board, baseline = self.to_frame(), self.results.baseline
        return forest(
            map(self._label, board["variant"]),
            board["mean"],
            board["low"],
            board["high"],
            xlabel=f"{self.metric}, with 95% interval",
            reference=board["mean"][board["variant"] == baseline].item(),
            colors=[GREY if name == baseline else BLUE for name in board["variant"]],
        )


def _by_case(results: Results, metric: str) -> "pd.Series[float]":
    rows = results.rows
    units = [rows["variant"], rows["group"].fillna(rows["case_id"]).rename("unit"), rows["case_id"]]
    return counted_scores(results, metric).groupby(units, sort=False).mean().dropna()


def _interval(results: Results, metric: str) -> pd.DataFrame:
    """Means, with a t interval over groups after adding two cases at each end of the scale.

    For pass/fail scores that is close to Agresti and Coull's interval, and it is never of zero
    width.
    """
    from scipy.special import stdtrit

    scores = _by_case(results, metric)
    bottom, top = scores.min(), scores.max()
    if bounded := bottom >= 0 and top <= 1:
        bottom, top = 0, 1
    units = scores.groupby(["variant", "unit"], sort=False).agg(["sum", "size"])
    by = units.groupby("variant")
    n, total, count = by["size"].sum(), by["sum"].sum(), by.size()
    centre = (total + 2 * (bottom + top)) / (n + 4)
    off = units["sum"] - units["size"].mul(centre, level="variant")
    squares = (off**2).groupby("variant").sum() + 2 * ((bottom - centre) ** 2 + (top - centre) ** 2)
    half = stdtrit(count + 3, 0.975) * np.sqrt(squares) / (n + 4)
    half = half.where(top > bottom + 0 * half)
    low, high = centre - half, centre + half
    if bounded:
        low, high = low.clip(lower=0), high.clip(upper=1)
    return pd.DataFrame({"mean": total / n, "low": low, "high": high, "n": n})
