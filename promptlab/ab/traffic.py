"""The part of a log that can be compared: its arms, stages and users, and its split."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from promptlab.ab.logs import ARMS, among, column, selected, times, users
from promptlab.ab.metrics import Metric
from promptlab.ab.rules import REHEARSALS
from promptlab.ab.split import MISMATCH_P, Shares, percentage, position, read_split
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import coded, fold, need, respellings
from promptlab.stats.online import ArmTest, Design
from promptlab.values.baselines import named_baseline

MAX_ARMS, MAX_STAGES = 50, 400


class Traffic:
    """Requests that users were randomly split among. `arms` names them, the control first."""

    def __init__(
        self, frame: pd.DataFrame, *, arm: str | None = None, control: object = None,
        unit: str | None = None, prompt: str | None = None, experiment: str | None = None,
        only: Any = None,
    ) -> None:  # fmt: skip
        self.frame, self.notes = frame, list(frame.attrs["notes"])
        keep = selected(frame, prompt=prompt, experiment=experiment) if only is None else only
        self._left_out(~keep, "of other prompts, experiments or traffic")
        self.column = column(frame, arm) if arm else need(frame, *ARMS)
        codes, names = coded(frame, self.column)
        for name in {"stage", "cohort", "traffic"} & set(frame):
            tried = [n for n in coded(frame, name)[1] if any(r in fold(n) for r in REHEARSALS)]
            keep = self._left_out(keep & among(frame, name, tried), "in shadow or internal", keep)
        keep = self._left_out(keep & (codes < 0), f"with no {self.column}", keep)
        self.rows = slice(None) if keep.all() else np.flatnonzero(keep)
        self.arms, self.arm = self._arms(codes[self.rows], names, control)
        self.user, self.assumed = users(frame, unit, self.column)
        self.user = None if self.user is None else self.user[self.rows]
        self.stages, self.stage = self._stages()
        self.design = self.until(slice(None))
        self.users = self.design.users()

    def _left_out(self, rows: Any, why: str, keep: Any = True) -> Any:
        if count := np.count_nonzero(rows):
            self.notes.append(f"Left out {count:,} requests {why}.")
        return keep & ~rows if count else keep

    def _arms(self, codes: Any, names: Any, control: object) -> tuple[list[str], Any]:
        present = (
            [n for n in range(2) if (codes == n).any()] if len(names) < 3 else pd.unique(codes)
        )
        found = [names[n] for n in present[: MAX_ARMS + 1]]
        if not 2 <= len(found) <= MAX_ARMS:
            raise PromptlabError(
                f"{self.column} holds {listed(found) or 'nothing'} in the traffic that can be "
                f"compared, and a test takes 2 to {MAX_ARMS} arms. Name their column with arm=."
            )
        for pair in respellings(found):
            few, many = sorted(np.count_nonzero(codes == present[n]) for n in pair)
            if len(found) > 2 and 10 * few < many:
                raise PromptlabError(
                    f"{self.column} holds {listed(found[n] for n in pair)}, which look like one "
                    "arm. Spell it one way, or rename one."
                )
        found.sort(key=by_version)
        if control is None:
            marked = pd.unique(
                codes[among(self.frame, "cohort", ["control", "baseline"])[self.rows]]
            )
            control = names[marked[0]] if len(marked) == 1 else _usual_control(found)
        first = found.pop(position(control, found, "control"))
        order = pd.Index([first, *found])
        return list(order), order.get_indexer(names).astype(np.int8)[codes]

    def _stages(self) -> tuple[list[str], Any]:
        self.ramp_seen = "stage" in self.frame and bool(self.frame["stage"].notna().any())
        if self.ramp_seen:
            codes, names = coded(self.frame, "stage")
            if len(names) > MAX_STAGES:
                raise PromptlabError(f"stage has {len(names):,} values; {MAX_STAGES} is the most.")
            if (codes := codes[self.rows]).min() < 0:
                return ["no stage", *names], codes.astype(np.int16) + 1
            return list(names), codes
        if "time" in self.frame:
            try:
                self.ramp_seen = True
                if self._drifts():
                    return self._days()
            except PromptlabError as error:
                self.ramp_seen = False
                self.notes.append(f"Could not check that the split stayed the same. {error}")
        return [""], None

    def _drifts(self) -> bool:
        """Whether the arms' shares of users change with time, judged on a sample of requests."""
        some = slice(None, None, max(1, len(self.arm) // 50_000))
        rows = np.arange(len(self.frame))[self.rows][some]
        when = times(self.frame[["time"]].iloc[rows])
        period = pd.qcut(pd.Series(when).rank(), 10, labels=False, duplicates="drop")
        seen = pd.DataFrame({"period": period, "arm": self.arm[some]})
        seen = seen.assign(user=rows if self.user is None else self.user[some]).drop_duplicates()
        table = pd.crosstab(seen["period"], seen["arm"]).to_numpy()
        if min(table.shape) < 2:
            return False
        expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
        df = (table.shape[0] - 1) * (table.shape[1] - 1)
        return bool(special.chdtrc(df, ((table - expected) ** 2 / expected).sum()) < MISMATCH_P)

    def _days(self) -> tuple[list[str], Any]:
        when = times(self.frame)[self.rows]
        days = (np.nanmax(when) - np.nanmin(when)) / np.timedelta64(1, "D")
        step, word = ("h", "hour") if days < 7 else ("D", "day") if days < 365 else ("M", "month")
        codes, found = pd.factorize(when.astype(f"M8[{step}]").view(int), sort=True)
        self.notes.append(
            f"The split changes over time and the log names no stage, so arms are compared within "
            f"each {word} that it shows. A stage column would be exact."
        )
        return [str(start) for start in found.view(f"M8[{step}]")], codes

    def until(self, rows: Any) -> Design:
        """The design of some of these requests."""
        stage, user = (None if part is None else part[rows] for part in (self.stage, self.user))
        return Design(self.arm[rows], stage, user, len(self.arms))

    def distinct(self) -> tuple[int, ...]:
        """How many users each arm has had."""
        design = self.design
        if design.visit_user is None:
            return tuple(self.users[0].sum(axis=0).tolist())
        pairs = (design.visit_user * design.arms + design.visit_cell % design.arms)[design.seen]
        return tuple(np.bincount(pd.unique(pairs) % design.arms).tolist())

    def compare(self, metric: Metric) -> list[ArmTest]:
        """Each challenger against the control."""
        return self.design.compare(metric.values[self.rows], metric.quantile)

    def shares(self, split: Shares) -> list[Any]:
        """Each stage's intended shares of the arms, or None where they are not known."""
        if (
            isinstance(split, Mapping)
            and split
            and not isinstance(next(iter(split.values())), Real)
        ):
            staged = {position(s, self.stages, "stage"): shares for s, shares in split.items()}
            return [read_split(staged.get(n), self.arms) for n in range(len(self.stages))]
        counts = self.users[0]
        mixed = [n for n, row in enumerate(counts) if np.count_nonzero(row) > 1]
        named = [percentage(stage) for stage in self.stages]
        ramp = len(self.arms) == 2 and all(named[n] for n in mixed) and any(named)
        if ramp and max(filter(None, named)) >= 5 and (split is None or len(mixed) > 1):
            return [[100 - share, share] if share and share < 100 else None for share in named]
        given = read_split(split, self.arms)
        return [given if n in mixed or not mixed else None for n in range(len(self.stages))]


def by_version(name: str) -> str:
    """A key that sorts 1.9 before 1.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def _usual_control(arms: list[str]) -> str:
    """The arm that is called the control, else the lowest of versions or letters."""
    stems = {re.sub(r"[\d.]+|(^|_)[a-z]$", "", fold(arm)) for arm in arms}
    if not (named := named_baseline(arms)) and len(stems) > 1:
        raise PromptlabError(f"Which of {listed(arms)} is the control? Name it with control=.")
    return named or arms[0]
