"""Which variant and which case each row of a long table belongs to."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from promptlab.analysis.layouts import IDS
from promptlab.errors import PromptlabError, unknown
from promptlab.files.columns import coded, find, fold, need, respellings
from promptlab.results.results import Results
from promptlab.stats.paired import Array
from promptlab.values.variant import Variant

MAX_CELLS = 50_000_000


class Keyed:
    """Rows, with each one's variant and case as a number.

    Args:
        results: Those whose rows these are, if any.
        order: The variants to keep; by default all.

    Attributes:
        names: The variants, in order of appearance; `variant` holds each row's place among them.
        ids: The cases; `case` holds each row's place among them.
    """

    def __init__(
        self, frame: pd.DataFrame, results: Results | None, place: str, order: Sequence[str]
    ) -> None:
        self.results, self.place = results, place
        self._index(frame, order)
        self._refuse_respellings()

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

    def has(self, column: str) -> bool:
        """Whether the rows have this column."""
        return find(self.frame.columns, column) is not None

    def of_variant(self, codes: Array) -> bool:
        """Whether all rows of a variant have one code."""
        return bool((codes == codes[self.first_rows][self.variant]).all())

    def of_case(self, column: str) -> Any:
        """A column's label for each case, or None if the rows of some case differ in it."""
        if len(coded(self.frame[[column]].iloc[np.flatnonzero(self.case == 0)], column)[1]) > 1:
            return None  # one case rules most columns out, in far less time
        codes, labels = coded(self.frame, column)
        own = self.first(codes)
        same = ((codes < 0) | (codes == own[self.case])).all()
        return labels.array.take(own, allow_fill=True) if same else None
