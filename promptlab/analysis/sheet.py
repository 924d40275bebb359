"""The one way into every analysis: results, a long table or a wide one, by variant and case."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from promptlab.analysis.layouts import IDS, melted, named_by, stacked
from promptlab.display import counted
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import coded, find, fold, holds_numbers, need, numbers, respellings
from promptlab.results.results import COLUMNS, Results
from promptlab.stats.paired import Array, clusters
from promptlab.values.metrics import RATES, USAGE
from promptlab.values.reply import NOT_RUN, REFUSED, TRUNCATED
from promptlab.values.variant import Variant

MAX_CELLS = 50_000_000
MAX_SLICES = 1000
_NO_ERROR = re.compile(r"(?i)false|0|no|none|null|nan|n/?a|ok|-")
_COUNTERS = ("unnamed:_0", "column_1", "index", "row", "#", "seed", "run", "trial", "timestamp")
_SPENDING = re.compile("latenc|cost|tokens|duration")


class Sheet:
    """Rows of scores, with each row's variant and case as a number.

    Args:
        data: `Results`, a table or its file, or a list of `Results` or DataFrames to stack.
        variants: The columns of a wide table, or the variants to keep of a long one. As a dict,
            it gives each one's level of each factor.
        group: The column that marks related cases; by default `group`.
        factors: Columns that describe the variants, and can stand in for `variant`.

    Attributes:
        names: The variants, in order of appearance; `variant` holds each row's place among them.
        ids: The cases; `case` holds each row's place among them.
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
        self.results = data if isinstance(data, Results) else None
        self.plan = self.results.plan if self.results else None
        self.notes: list[str] = []
        self.lower_is_better = {*USAGE, *RATES, *(m for run in runs for m in run.lower_is_better)}
        self.metrics = list(dict.fromkeys(metric for run in runs for metric in run.metrics))
        self.factors = list(dict.fromkeys(factor for run in runs for factor in run.factors))
        levels = variants if isinstance(variants, Mapping) else {}
        variants = (
            [] if variants is None else [variants] if isinstance(variants, str) else [*variants]
        )
        frame = self.results.rows if self.results else stacked(parts, [*variants, *factors])
        self.place = frame.attrs.get("place", "the results" if runs else "the table")
        if frame.empty:
            raise PromptlabError(f"There are no rows in {self.place}.")
        self._wide = self._unnamed = bool(variants) and not find(frame.columns, "variant")
        if self._wide:
            frame = melted(frame, variants, levels, self.notes)
            self.factors = list(dict.fromkeys(name for each in levels.values() for name in each))
        elif not find(frame.columns, "variant"):
            frame = named_by(frame, factors)
        self._index(frame, variants)
        self._group = need(self.frame, group) if group else find(frame.columns, "group")
        self._described = list(factors)
        self._refuse_respellings()
        self._drop_changed_cases(len({run.cases.hash for run in runs}) > 1 if several else False)

    def _index(self, frame: pd.DataFrame, order: Sequence[str] = ()) -> None:
        self.frame = frame
        self.case, self.ids = self._key(need(frame, *IDS))
        self.variant, self.names = self._variants(need(frame, "variant"))
        if self.results and not order:
            order = [name for name in self.results.variants if name in self.names]
        if order and list(order) != self.names:
            kept = list(dict.fromkeys(map(self.position, order)))
            places = np.full(len(self.names), -1)
            places[kept] = range(len(kept))
            self.variant, self.names = places[self.variant], [self.names[n] for n in kept]
            self.frame, self.variant = frame[self.variant >= 0], self.variant[self.variant >= 0]
            self.case, self.ids = self._key(need(frame, *IDS))
        self.shape = len(self.names), len(self.ids)
        if len(self.names) * len(self.ids) > MAX_CELLS:
            raise PromptlabError(
                f"{len(self.names):,} variants by {len(self.ids):,} cases is over the limit of "
                f"{MAX_CELLS:,} pairs. Analyse fewer variants at a time."
            )
        self.cell = self.variant * len(self.ids) + self.case

    def coded(self, frame: pd.DataFrame, column: str, exact: bool = False) -> tuple[Array, Any]:
        """A column's codes and names. A run's were not typed into cells, so they stay exact."""
        if self.results and isinstance(frame[column].dtype, pd.StringDtype):
            codes, names = pd.factorize(frame[column])
            return codes, names.tolist()
        codes, found = coded(frame, column, exact=exact or self.has("variant_hash"))
        return codes.astype(int, copy=False), found.tolist()

    def _variants(self, column: str) -> tuple[Array, list[str]]:
        """`Base` is `base`, unless the two were scored side by side on most cases."""
        exact = self._key(column)
        if len(set(map(fold, exact[1]))) == len(exact[1]):
            return exact
        merged = self._key(column, exact=False)
        apart, joined = (len(np.unique(c * len(self.ids) + self.case)) for c, _ in (exact, merged))
        return exact if 2 * (apart - joined) > len(self.ids) else merged

    def _key(self, column: str, exact: bool = True) -> tuple[Array, list[str]]:
        codes, names = self.coded(self.frame, column, exact)
        if (codes < 0).any():
            row = self.frame.index[int(codes.argmin())]
            raise PromptlabError(f"{self.place}, row {row}: {column} is blank. Fill it in.")
        return codes, names

    def _refuse_respellings(self) -> None:
        """Names that are nearly the same, and never meet on a case, are one variant mistyped."""
        for twin, n in () if self.has("variant_hash") else respellings(self.names):
            if not self.total()[[twin, n]].all(0).any():
                raise PromptlabError(
                    f"{self.place}, row {self.frame.index[self.first_rows[n]]}: variant "
                    f"{self.names[n]!r} looks like {self.names[twin]!r}. Spell it one way, or "
                    "rename one."
                )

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

    def position(self, name: Any) -> int:
        """Where a variant, given by name or as a `Variant`, stands among `names`."""
        if self.results and isinstance(name, Variant) and name in self.results.variants.values():
            name = self.results.name_of(name)
        name = str(getattr(name, "name", name))
        found = name if name in self.names else find(self.names, name)
        if found is None:
            raise unknown("variant", name, self.names, self.place)
        return self.names.index(found)

    def first(self, codes: Array) -> Array:
        """For each case, the first of its rows' codes that is not blank (-1)."""
        found = np.full(len(self.ids), -1)
        rows = np.flatnonzero(codes >= 0)[::-1]
        found[self.case[rows]] = codes[rows]
        return found

    @cached_property
    def first_rows(self) -> Array:
        """The position of each variant's first row."""
        found = np.full(len(self.names), len(self.variant))
        np.minimum.at(found, self.variant, np.arange(len(self.variant)))
        return found

    def total(self, values: Array | None = None) -> Array:
        """The sum of the rows' values, or their count, by variant and case."""
        return np.bincount(self.cell, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    @cached_property
    def rows_of(self) -> list[Array]:
        """The positions of each variant's rows."""
        order = np.argsort(self.variant, kind="stable")
        return np.split(order, np.bincount(self.variant).cumsum()[:-1])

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
        links = []
        # Outputs that were made elsewhere may come without the inputs that tell cases apart.
        asked = self.has("variant_hash") and self.frame[need(self.frame, "variant_hash")].count()
        copies = find(self.frame.columns, "case_hash") if asked or self._wide else None
        for column in filter(None, (self._group, copies)):
            if not self.frame[column].count():
                continue
            # A run gives every row of a case the same labels, so one row of each will do.
            rows = self.first(np.arange(len(self.case))) if self.results else slice(None)
            codes = self.coded(self.frame[[column]].iloc[rows], column, exact=True)[0]
            own = codes if self.results else self.first(codes)
            if not self.results and codes.max() > 0 and self._of_variant(codes):
                continue  # "control" and "treatment", not groups of cases
            if np.bincount(own + 1)[1:].max(initial=0) > 1:
                links.append(own)
        return clusters(links) if links else None

    def _of_variant(self, codes: Array) -> bool:
        return bool((codes == codes[self.first_rows][self.variant]).all())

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

    def metric(self, name: str | None) -> str:
        """The column that a metric's name stands for; by default, the first."""
        if self._unnamed:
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
        for name in names[:-1]:
            codes = pd.factorize(self.frame[name])[0]
            if (codes == self.first(codes)[self.case]).all():  # a tag, or scores that all tie
                if numbers(self.frame, name).dropna().between(0, 1).all():
                    return name
            elif not self._of_variant(codes):
                return name
        return names[-1] if names else None

    def has(self, column: str) -> bool:
        """Whether the rows have this column."""
        return find(self.frame.columns, column) is not None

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
