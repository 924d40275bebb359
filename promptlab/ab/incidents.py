"""When a metric moved: which release was live, what it changed, and who felt it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.ab.logger import FIELDS
from promptlab.ab.logs import among, requests, selected, times, users
from promptlab.ab.metrics import Metric, read_metric
from promptlab.ab.testing import FEWEST_USERS
from promptlab.ab.traffic import by_version
from promptlab.display import Block, Heading, Shown, Table, amount
from promptlab.errors import PromptlabError
from promptlab.files.columns import coded, need, numbers
from promptlab.releases.diff import Diff, diff
from promptlab.releases.folder import Root
from promptlab.stats.online import ArmTest, Design

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

_PERIODS, _MOST_LEVELS = 60, 30
_SEGMENTS = ["segment", "label", "requests", "before", "after", "share_of_move"]


@dataclass(frozen=True, eq=False, repr=False)
class Triage(Shown):
    """What a log shows of an incident. It says where to look; it is not a randomised test.

    Attributes:
        moved_at: About when the metric got worse; None if it did not, beyond chance.
        release: The version in which it did; None if it did so in all that were live.
        previous: The version that the most other users had. `changes` is the diff from it.
        segments: The labels that the move is concentrated in, the likeliest first.
        reproduced: Whether `release` does worse than `previous` on the cases, if any were given.
        comparison: That offline comparison.
    """

    metric: Metric
    findings: list[str]
    timeline: pd.DataFrame
    moved_at: pd.Timestamp | None = None
    release: str | None = None
    previous: str | None = None
    changes: Diff | None = None
    segments: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_SEGMENTS))
    reproduced: bool | None = None
    comparison: Any = None

    def to_frame(self) -> pd.DataFrame:
        """The metric by period and version."""
        return self.timeline.copy()

    def blocks(self) -> list[Block]:
        level = dict.fromkeys(("before", "after"), lambda value: amount(value, self.metric.rate))
        table = Table(self.segments, {**level, "share_of_move": ".0%"}, most=5)
        return [
            Heading(f"Triage of {self.metric.name}"),
            *self.findings,
            *([table] if len(self.segments) else []),
            *(self.changes.blocks() if self.changes else ()),
        ]

    def plot(self) -> "Plot":
        """The metric over time in each version."""
        from promptlab.display import plots

        plot, axes = plots.figure()
        for version, rows in self.timeline.groupby("version", sort=False):
            shown = rows["mean"] * (100 if self.metric.rate else 1)
            axes.plot(rows["time"], shown, "o-", markersize=3, label=plots.shortened(version))
        if self.moved_at is not None:
            axes.axvline(self.moved_at, color=plots.GREY, linestyle="--", label="moved")  # type: ignore[arg-type]
        axes.set_ylabel(plots.shortened(self.metric.name) + (" (%)" if self.metric.rate else ""))
        axes.legend(fontsize="small")
        plots.time_axis(axes)
        return plot


def triage(
    log: Any, metric: str, *, prompt: str | None = None, cases: Any = None, scorers: Any = None,
    higher_is_better: bool | None = None, root: Root = None,
) -> Triage:  # fmt: skip
    """Find when a metric got worse, in which release and segment, and what that release changed.

    Args:
        prompt: The prompt's name, if the log has several or does not say.
        cases: With `scorers`, run both releases afresh on these, to see if the failure reproduces.
    """
    if (cases is None) != (scorers is None):
        raise PromptlabError("To reproduce a failure, pass both cases and scorers.")
    frame = requests(log, metric)
    found, when = read_metric(frame, metric, higher_is_better), times(frame)
    version, versions = coded(frame, need(frame, "prompt_version", "version", "variant", "arm"))
    keep = selected(frame, prompt=prompt) & ~among(frame, "cohort", ["shadow"])
    keep &= ~np.isnan(found.values) & ~np.isnat(when) & (version >= 0)
    if not keep.any():
        raise PromptlabError(f"No request has a time, a version and {metric}. Check the log.")
    values, when, version, user = found.values[keep], when[keep], version[keep], users(frame)[0]
    if found.quantile:  # a tail moves when more requests fall into it
        cut = np.quantile(values, found.quantile)
        values, title = (values > cut).astype(float), f"{metric}: share over {amount(cut, False)}"
        found = Metric(title, values, None, found.higher_is_better, rate=True)
    search = _Search(values, when, version, None if user is None else user[keep], found)
    timeline = search.timeline.assign(version=versions[search.timeline["version"]].to_numpy())
    oldest = min(pd.unique(version), key=lambda code: by_version(versions[code]))
    if (move := search.move(oldest)) is None:
        return Triage(found, [f"{found.name} did not get worse, beyond chance."], timeline)
    suspect, after, estimate = move
    start = pd.Timestamp(when[after].min(), tz="UTC")
    was, now = (amount(value, found.rate) for value in (estimate.baseline, estimate.mean))
    where = "every live release" if suspect is None else versions[suspect]
    findings = [f"From about {start:%Y-%m-%d %H:%M} UTC it was {now} in {where}, against {was}."]
    details: dict[str, Any] = {"release": None if suspect is None else where}
    before = ~after & (version != suspect)
    if suspect is None or not before.any() or search.was_sound(suspect, after):
        findings.append(
            "No release arrived then. Look also at what changed around it: the traffic, the "
            "provider's model or the corpus."
        )
    if suspect is not None and before.any():
        last = min(search.period[before].max(), search.period[after].min())
        recent = version[before & (search.period >= last - 1)]
        details["previous"] = versions[np.bincount(recent).argmax()]
        if name := prompt or ("prompt_name" in frame and frame["prompt_name"].iloc[keep.argmax()]):
            details |= _changes(name, details, cases, scorers, root, findings)
    segments = search.segments(frame, keep, after, estimate)
    if len(segments):
        top = segments.iloc[0]
        findings.append(
            f"{top['share_of_move']:.0%} of the move is where {top['segment']} is {top['label']}, "
            f"which has {top['requests'] / after.sum():.0%} of those requests."
        )
    else:
        findings.append("No one segment holds it.")
    return Triage(found, findings, timeline, start, segments=segments, **details)


def _changes(
    name: str, versions: dict[str, Any], cases: Any, scorers: Any, root: Root, findings: list[str]
) -> dict[str, Any]:
    try:
        found = diff(f"{name}@{versions['previous']}", f"{name}@{versions['release']}", root=root)
    except PromptlabError as error:
        findings.append(f"Its changes cannot be shown. {error}")
        return {}
    findings.append(f"Since {versions['previous']} it changed: {', '.join(found.changed)}.")
    if cases is None:
        return {"changes": found}
    from promptlab.analysis.compare import compare
    from promptlab.running.run import run

    # Cached replies would hide a model that has changed since.
    results = run([found.old, found.new], cases, scorers, fresh=True, name=f"{name} triage")
    comparison = compare(results)
    row, worse = comparison.to_frame().iloc[0], comparison.readings[0] == "worse"
    findings.append(
        f"It {'reproduces' if worse else 'does not clearly reproduce'} on {row['n']:,} cases: "
        f"{results.metrics[0]} goes from {row['baseline_mean']:.3g} to {row['mean']:.3g}."
    )
    return {"changes": found, "reproduced": worse, "comparison": comparison}


class _Search:
    """Tries every release, and all together, from every period on, as the group that got worse."""

    def __init__(self, values: Any, when: Any, version: Any, user: Any, metric: Metric) -> None:
        self.values, self.version, self.user = values, version, user
        self.sign = -1 if metric.higher_is_better else 1
        span = when.max() - when.min()
        step = span // _PERIODS + np.ones_like(span)
        self.period = ((when - when.min()) // step).astype(np.int8)
        cell, size = (
            version.astype(int) * _PERIODS + self.period,
            (int(version.max()) + 1) * _PERIODS,
        )
        self.sums, self.counts = (
            np.bincount(cell, weights, size).reshape(-1, _PERIODS) for weights in (values, None)
        )
        period, arm = np.nonzero(self.counts.T)
        n = self.counts[arm, period]
        self.timeline = pd.DataFrame(
            {"time": when.min() + period * step, "version": arm, "requests": n}
        ).assign(mean=self.sums[arm, period] / n)

    def move(self, oldest: int) -> tuple[int | None, Any, ArmTest] | None:
        """The release (None for all), the requests and the estimate of the clearest worsening.

        The oldest release is held to its own past, as it does not get worse by being outdone.
        """
        sums, counts = (
            np.cumsum(np.vstack([part, part.sum(axis=0)])[:, ::-1], axis=1)[:, ::-1]
            for part in (self.sums, self.counts)
        )
        peers = [oldest if row == oldest else -1 for row in range(len(sums))]
        n, total = counts[peers, :1], sums[peers, :1]
        score = self.sign * (sums - counts * total / n) / np.sqrt(counts * (n - counts) / n + 1)
        row, period = np.unravel_index(score.argmax(), score.shape)
        suspect = None if row == len(self.sums) else int(row)
        after = (self.period >= period) & (suspect is None or self.version == suspect)
        found = self._worse(
            self.version == oldest if row == oldest else slice(None), after, score.size
        )
        return (suspect, after, found) if found else None

    def was_sound(self, suspect: int, after: Any) -> bool:
        """Whether the release did clearly better before the move, which then came later."""
        return bool(self._worse(self.version == suspect, after, _PERIODS))

    def _worse(self, rows: Any, group: Any, tries: int, values: Any = None) -> ArmTest | None:
        user = None if self.user is None else self.user[rows]
        design = Design(group[rows].astype(np.int8), None, user, 2)
        (found,) = design.compare((self.values if values is None else values)[rows])
        worse = self.sign * found.center > 0 and found.p() * tries < 0.05
        return found if worse and found.users >= FEWEST_USERS else None

    def segments(self, frame: pd.DataFrame, keep: Any, after: Any, move: ArmTest) -> pd.DataFrame:
        """The labels whose requests got worse by more than the others did."""
        rows = []
        for name in (n for n in frame.columns if n not in (*FIELDS, "comment", "expected")):
            if frame[name].dtype.kind in "fb" or frame[name].iloc[:1000].nunique() > _MOST_LEVELS:
                continue
            with suppress(PromptlabError):  # a flag is an effect of the incident, not a segment
                if numbers(frame, name).dropna().isin([0, 1]).all():
                    continue
            codes, names = coded(frame, name)
            codes = codes[keep].astype(int) + 1
            usual = pd.Series(self.values[~after]).groupby(codes[~after]).mean()
            usual = usual.reindex(range(len(names) + 1)).fillna(move.baseline)
            excess = self.values - usual.to_numpy()[codes]
            for code, label in enumerate(names[:_MOST_LEVELS], 1):
                here = after & (codes == code)
                if here.any() and self._worse(after, here, len(names), excess):
                    share = excess[here].sum() / ((move.mean - move.baseline) * after.sum())
                    means = usual[code], self.values[here].mean()
                    rows.append((name, label, int(here.sum()), *means, min(share, 1)))
        rows.sort(key=lambda row: row[2] / after.sum() - row[-1])
        return pd.DataFrame(rows, columns=_SEGMENTS)
