"""The one way into every analysis: results, a long table or a wide one, by variant and case."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from promptlab.analysis.copies import GIVEN, alike, asking, filled_down, matter, named_asking
from promptlab.analysis.keys import Keyed
from promptlab.analysis.layouts import IDS, keyed, melted, stacked
from promptlab.display import counted
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import coded, find, fold, holds_numbers, need, numbers
from promptlab.results.results import COLUMNS, Results
from promptlab.stats.paired import Array, clusters
from promptlab.values.baselines import named_baseline
from promptlab.values.metrics import RATES, USAGE, lower_is_better
from promptlab.values.reply import NOT_RUN, REFUSED, TRUNCATED

MAX_SLICES = 1000
_NO_ERROR = re.compile(r"(?i)false|0|no|none|null|nan|n/?a|ok|-")
_COUNTERS = ("unnamed:_0", "column_1", "index", "row", "#", "seed", "run", "trial", "timestamp")
_SPENDING = re.compile("latenc|cost|tokens|duration|length|(^|_)(count|words|chars)($|_)")


class Sheet(Keyed):
    """Rows of scores: their metrics, failures, groups and slices.

    Args:
        data: `Results`, a table or its file, or a list of `Results` or DataFrames to stack.
        variants: The columns of a wide table, or the variants to keep of a long one. As a dict,
            it gives each one's level of each factor.
        group: The column that marks related cases; by default `group`.
        factors: Columns that describe the variants, and can stand in for `variant`.

    Attributes:
        baseline: The place of the variant that is the baseline unless another is named.
        notes: What a reader should know of how the rows were taken.
    """

    def __init__(
        self,
        data: Any,
        variants: Any = None,
        group: str | None = None,
        factors: Sequence[str] = (),
    ) -> None:
        several = isinstance(data, list | tuple) and all(
            isinstance(part, Results | pd.DataFrame) for part in data
        )
        parts = list(data) if several and data else [data]
        runs = [part for part in parts if isinstance(part, Results)]
        results = data if isinstance(data, Results) else None
        self.plan = results.plan if results else None
        self.notes: list[str] = []
        self.lower_is_better = {*USAGE, *RATES, *(m for run in runs for m in run.lower_is_better)}
        self.metrics = list(dict.fromkeys(metric for run in runs for metric in run.metrics))
        self.factors = list(dict.fromkeys(factor for run in runs for factor in run.factors))
        levels = variants if isinstance(variants, Mapping) else {}
        variants = (
            [] if variants is None else [variants] if isinstance(variants, str) else [*variants]
        )
        frame = results.rows if results else stacked(parts, [*variants, *factors])
        place = frame.attrs.get("place", "the results" if runs else "the table")
        if frame.empty:
            raise PromptlabError(f"There are no rows in {place}.")
        self._unnamed = bool(variants) and not find(frame.columns, "variant")
        self._has_ids = not self._unnamed or bool(find(frame.columns, *IDS))
        if self._unnamed:
            frame = melted(frame, variants, levels, self.notes)
            self.factors = list(dict.fromkeys(name for each in levels.values() for name in each))
        else:
            frame = keyed(frame, factors)
        super().__init__(frame, results, place, variants)
        self._group = need(self.frame, group) if group else find(frame.columns, "group")
        self._grouped, self._described = bool(group), list(factors)
        self.baseline = 0
        if not (variants or runs or self.has("variant_hash")):  # its rows may be in any order
            self.baseline = self.names.index(named_baseline(self.names) or self.names[0])
        self._drop_changed_cases(len({run.cases.hash for run in runs}) > 1 if several else False)

    def _drop_changed_cases(self, versions: bool) -> None:
        if self.results or not (column := find(self.frame.columns, "case_hash")):
            return
        version = coded(self.frame, column, exact=True)[0]
        changed = np.unique(self.case[(version >= 0) & (version != self.first(version)[self.case])])
        if versions:  # cases that were added or removed between the runs
            changed = np.union1d(changed, np.flatnonzero(~self.total().all(axis=0)))
        if len(changed) == len(self.ids):
            raise PromptlabError("Every case differs between these results. Run them on one set.")
        if len(changed):
            self.notes.append(
                f"These results come from different versions of the cases. Left out, as changed: "
                f"{counted(len(changed), 'case')} ({listed((self.ids[n] for n in changed), 4)})."
            )
            self._index(self.frame[~np.isin(self.case, changed)])

    def marked(self, name: str, value: str | None = None) -> Array:
        """Which rows have this value in a column, or with no value, a complaint of any kind."""
        if (column := find(self.frame.columns, name)) is None or not self.frame[column].count():
            return np.zeros(len(self.frame), bool)
        codes, found = coded(self.frame, column)
        hits = [x.lower() == value if value else not _NO_ERROR.fullmatch(x) for x in found]
        if not value and any(re.fullmatch(r"-?\d+[.,]\d+", x) for x in found):
            hits = [False] * len(found)  # a measured error, not a failure
        return np.asarray(np.array([*hits, False])[codes])

    @cached_property
    def errors(self) -> Array:
        """The rows that have no reply."""
        return self.marked("error")

    @cached_property
    def failed(self) -> Array:
        """The rows whose call was made and failed."""
        return self.errors & (self.errors.any() and ~self.marked("stop_reason", NOT_RUN))

    @cached_property
    def groups(self) -> Array | None:
        """Each case's cluster, or None if all stand alone. Copies of one case are a cluster."""
        links = [self.copies[1]] if self.copies else []
        copies = find(self.frame.columns, "case_hash") if self._run_here else None
        for column in filter(None, (self._group, copies)):
            if not self.frame[column].count():
                continue
            # A run gives every row of a case the same labels, so one row of each will do.
            rows = self.first(np.arange(len(self.case))) if self.results else slice(None)
            codes = self.coded(self.frame[[column]].iloc[rows], column, exact=True)[0]
            own = codes if self.results else self.first(codes)
            if not self.results and codes.max() > 0 and self.of_variant(codes):
                continue  # "control" and "treatment", not groups of cases
            if not (_recurs(own) or self.results or self._run_here):
                own = filled_down(own)  # written once for each group, as in merged cells
            if _recurs(own):
                links.append(own)
        return clusters(links) if links else None

    @cached_property
    def _run_here(self) -> bool:
        """Whether the rows come from a run, whose case hashes cover all that was asked."""
        column = find(self.frame.columns, "variant_hash")
        return column is not None and bool(self.frame[column].count())

    @cached_property
    def copies(self) -> tuple[list[str], Array] | None:
        """In a table, the columns that show copies of a case, and a code for each case."""
        if self._run_here or self._grouped:
            return None
        names = named_asking(self.frame) if self._has_ids else list(self.frame.columns)
        names += [name for name in self.frame.columns if names and fold(name) in GIVEN]
        cases, keys = pd.DataFrame(), (need(self.frame, *IDS), need(self.frame, "variant"))
        for name in dict.fromkeys(names):
            if name not in keys and (texts := self.of_case(name)) is not None:
                cases[name] = texts
        if not (columns := asking(cases, has_ids=self._has_ids)):
            return None
        codes = alike(cases, columns)
        return (columns, codes) if matter(codes) else None

    def slices(self, by: str) -> dict[str, Array]:
        """The cases at each value of a column, or of the cases' own `expected` or input."""
        if self.results and not find(self.frame.columns, by):
            cases = {case.id: case for case in self.results.cases}
            rows = [{**cases[key].inputs, "expected": cases[key].expected} for key in self.ids]
            table = pd.DataFrame(rows, dtype=object)
            if (column := find(table.columns, by)) is None:
                raise unknown("tag", by, [*self.results.tags, *table.columns], self.place)
            own, names = self.coded(table, column)
        else:
            codes, names = self.coded(self.frame, need(self.frame, by))
            own = self.first(codes)
            if (differs := (codes >= 0) & (codes != own[self.case])).any():
                raise PromptlabError(
                    f"{by} differs between the rows of case {self.ids[self.case[differs][0]]!r}. "
                    "Slice by something that belongs to the case, such as a tag."
                )
        if len(names) > MAX_SLICES:
            raise PromptlabError(f"{by} has {len(names):,} values; the limit is {MAX_SLICES:,}.")
        groups = pd.Series(own).groupby(own).indices
        return {[*names, "(blank)"][code]: np.asarray(groups[code]) for code in np.unique(own)}

    def metric(self, name: str | None, higher_is_better: bool | None = None) -> str:
        """The column that a metric's name stands for; by default, the first."""
        if self._unnamed:
            # `old_errors` names what was measured, and `max_tokens=50` only a variant.
            if not name and higher_is_better is None and all(map(lower_is_better, self.names)):
                raise PromptlabError(
                    f"The names {listed(self.names, 4)} leave it open whether less is better. "
                    "Pass higher_is_better=False or True (for decide, in the Gate), or name the "
                    "metric, such as 'latency' or 'accuracy'."
                )
            self._unnamed = False  # the first name asked for is what the table's cells are called
            if name and not self.has(name):
                self.frame = self.frame.rename(columns={"score": name})
                return name
            return "score"
        if name is not None:
            if found := find([*RATES, *self.frame.columns], name):
                return found
            others = self.metrics or [c for c in self.frame.columns if fold(c) not in COLUMNS]
            raise unknown("metric", name, [*others, *filter(self.has, USAGE)], self.place)
        if found := next(iter(self.metrics), None) or self._first_numeric():
            return found
        raise PromptlabError(
            f"There are no scores in {self.place}. Score the outputs, or name a metric."
        )

    def _first_numeric(self) -> str | None:
        """The first column of numbers, passing over those that only describe a variant or case."""
        skipped = {*COLUMNS, *IDS, *_COUNTERS, "expected"}
        skipped |= set(map(fold, [self._group, *self.factors, *self._described]))
        names = [
            c for c in self.frame.columns if fold(c) not in skipped and holds_numbers(self.frame[c])
        ]
        names = [name for name in names if not _SPENDING.search(fold(name))] or names
        if self.has("variant_hash"):  # the rows of a run, whose factors are text
            names = [name for name in names if self.frame[name].dtype == float] or names
        elif found := find(names, "score"):
            return found
        for name in names[:-1]:
            codes = pd.factorize(self.frame[name])[0]
            if (codes == self.first(codes)[self.case]).all():  # a tag, or scores that all tie
                if numbers(self.frame, name).dropna().between(0, 1).all():
                    return name
            elif not self.of_variant(codes):
                return name
        return names[-1] if names else None

    def values(self, metric: str) -> Array:
        """A metric's value on each row, NaN where there is none."""
        if column := find(self.frame.columns, metric):
            return numbers(self.frame, column).to_numpy()
        if metric == "failure_rate" and self.has("error"):
            return np.where(self.marked("stop_reason", NOT_RUN), np.nan, self.failed)
        if metric in RATES[1:] and self.has("stop_reason"):
            stopped = self.marked("stop_reason", TRUNCATED if metric == RATES[1] else REFUSED)
            return np.where(self.errors, np.nan, stopped)
        return np.full(len(self.frame), np.nan)


def _recurs(codes: Array) -> bool:
    return bool(np.bincount(codes + 1)[1:].max(initial=0) > 1)
