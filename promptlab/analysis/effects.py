"""Which factors of a grid mattered, alone and together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from promptlab.analysis.compare import COLLAPSE
from promptlab.analysis.scores import Scores
from promptlab.analysis.sheet import Sheet
from promptlab.display import Block, Heading, Shown, Table, counted
from promptlab.display.words import TEST_FORMATS, UNSURE
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import fold, need
from promptlab.results.results import COLUMNS
from promptlab.stats.factorial import MAX_TERMS, Term, contrasts
from promptlab.stats.paired import Array, holm, padded_t, score_span
from promptlab.validation import check_number

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

CROSS = " × "


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Shown):
    """Each level against its factor's first, averaged over the other factors, and interactions.

    Attributes:
        cells: Each variant's levels and mean, on the cases used.
        readings: For each row, "better", "worse" or "cannot tell", after correction.
        aliased: The terms that this grid cannot estimate.
        notes: How the figures were made, and what was left out.
    """

    metric: str
    cells: pd.DataFrame
    readings: tuple[str, ...]
    aliased: tuple[str, ...]
    notes: tuple[str, ...]
    _rows: pd.DataFrame
    _levels: dict[str, list[str]]

    def to_frame(self) -> pd.DataFrame:
        """One row a term. An interaction's factor and level are both written `a × b`."""
        return self._rows.copy()

    def blocks(self) -> list[Block]:
        rows = self._rows.assign(reading=self.readings)
        main = rows["factor"].isin(list(self._levels))
        against = [self._levels[factor][0] for factor in rows["factor"][main]]
        mains, crossed = rows[main].copy(), rows[~main].sort_values("p_adjusted", kind="stable")
        mains.insert(2, "against", against)
        found = mains[mains["reading"] != UNSURE].sort_values("effect", key=abs, ascending=False)
        mattered = ", ".join(dict.fromkeys(found["factor"]))
        blocks: list[Block] = [
            Heading(f"Effects on {self.metric}"),
            f"What mattered, most first: {mattered}."
            if mattered
            else "No factor is shown to matter.",
            Table(mains, TEST_FORMATS),
        ]
        if len(crossed):
            said = "Interactions: what two levels do together, beyond the sum of each alone."
            blocks += [said, Table(crossed, TEST_FORMATS, most=10)]
        return [*blocks, *self.notes]

    def plot(self, x: str | None = None, lines: str | None = None) -> "Plot":
        """A forest plot of the effects; or given factors, the means at each of their levels."""
        from promptlab.display import plots

        if x is None:
            names = self._rows["factor"] + ": " + self._rows["level"]
            rows = self._rows.assign(name=names, reading=self.readings)
            xlabel = f"Effect on {self.metric}, against each first level"
            return plots.readings_forest(rows, "effect", xlabel)
        for factor in {x, lines or x} - self._levels.keys():
            raise unknown("factor", factor, self._levels)
        plot, axes = plots.figure()
        traces = self.cells.groupby(lines, sort=False) if lines else [("", self.cells)]
        for name, cells in traces:
            means = cells.groupby(x)[self.cells.columns[-1]].mean().reindex(self._levels[x])
            axes.plot(means.to_numpy(), marker="o", label=plots.wrapped(name, 30))
        ticks = [plots.wrapped(level, 24) for level in self._levels[x]]
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(ticks)) > 60 else {}
        axes.set_xticks(range(len(ticks)), ticks, **slant)
        axes.set(xlabel=x, ylabel=f"Mean {self.metric}")
        if lines:
            plot.legend(title=lines, loc="outside right upper", frameon=False)
        return plot


def effects(
    data: Any,
    metric: str | None = None,
    *,
    factors: Sequence[str] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | Sequence[str] | None = None,
    group: str | None = None,
    higher_is_better: bool | None = None,
    alpha: float = 0.05,
) -> Effects:
    """Estimate main effects and two-way interactions, on the cases that every cell has.

    Args:
        data: As for `compare`, with a column for each factor. `variant` may then be left out.
        factors: By default those of the grid, or a table's columns that describe its variants.
            A run's other factors stay in the model, so that they cannot bias the ones shown.
        variants: For a wide table, each column's levels: `{"b2": {"prompt": "b", "shots": 2}, …}`.

    >>> rows = [
    ...     {"tone": tone, "shots": shots, "case_id": n, "score": n < 20 + 20 * (shots > 0)}
    ...     for tone in ("plain", "warm") for shots in (0, 3) for n in range(60)
    ... ]
    >>> effects(rows, factors=["tone", "shots"]).readings
    ('cannot tell', 'better', 'cannot tell')
    """
    check_number("alpha", alpha, 1e-9, 0.5)
    asked = [factors] if isinstance(factors, str) else list(factors or ())
    sheet = Sheet(data, variants, group, asked)
    scores = Scores(sheet, sheet.metric(metric, higher_is_better), higher_is_better)
    asked = [need(sheet.frame, name) for name in asked]
    design = _design(sheet, asked, scores.metric)
    inside = [n for n in design.index.tolist() if not np.isnan(scores.by_case[n]).all()]
    levels = _levels(design.loc[inside], ours=sheet.has("variant_hash"))
    if not levels or not set(asked or levels) & set(levels):
        raise PromptlabError(
            f"No factor has two levels with {scores.metric} scores in {sheet.place}. Build the "
            "variants with grid or ablate, or name the columns with factors=[…]."
        )
    cells, names = design.loc[inside, list(levels)], list(levels)
    found = contrasts(np.column_stack([pd.Categorical(cells[f], levels[f]).codes for f in names]))

    def named(term: Term) -> tuple[str, str]:
        return (
            CROSS.join(names[f] for f, _ in term),
            CROSS.join(levels[names[f]][level] for f, level in term),
        )

    shown = [
        n for n, t in enumerate(found.terms) if {names[f] for f, _ in t} <= {*(asked or names)}
    ]
    aliased = tuple(dict.fromkeys(named(term)[0] for term in found.aliased))
    if not shown:
        raise PromptlabError(
            f"The factors {listed(name for name in aliased if name in levels)} are confounded: "
            "they change together, so their effects cannot be told apart. Add variants that "
            "change one alone, or use compare."
        )
    values = scores.by_case if len(inside) == len(sheet.names) else scores.by_case[inside]
    whole = np.asarray(~np.isnan(values).any(axis=0))
    if not whole.any():
        raise PromptlabError(f"No case has a {scores.metric} score in every cell. Run the rest.")
    terms = pd.DataFrame([named(found.terms[n]) for n in shown], columns=["factor", "level"])
    grid = _Grid(scores, inside, whole, values if whole.all() else values[:, whole])
    rows, readings, notes = grid.tested(terms, found.weights[shown], alpha)
    notes += _design_notes(sheet, cells, levels, aliased)
    notes.append(
        f"Padded t-tests on the {counted(whole.sum(), 'case')} that every cell has. Each "
        f"{100 * (1 - alpha):g}% interval stands alone; p_adjusted and the reading allow for "
        f"{counted(len(rows), 'term')} (Holm)."
    )
    means = cells.reset_index(drop=True)
    means.insert(len(names), "mean", grid.values.mean(axis=1), allow_duplicates=True)
    return Effects(scores.metric, means, readings, aliased, tuple(notes), rows, levels)


@dataclass(frozen=True)
class _Grid:
    """The scores of the variants `inside` the grid, on the cases that are `whole` in all."""

    scores: Scores
    inside: list[int]
    whole: Array
    values: Array

    def tested(
        self, terms: pd.DataFrame, weights: Array, alpha: float
    ) -> tuple[pd.DataFrame, tuple[str, ...], list[str]]:
        """The terms with their figures, the reading of each, and notes on those in doubt."""
        scores, values = self.scores, self.values
        span = 1.0 if scores.pass_fail else score_span(values.ravel(), values[0])
        spans, groups = span * abs(weights).sum(axis=1) / 2, self._groups(self.whole)
        test = padded_t(weights @ values, spans, groups)
        rows = terms.assign(effect=np.where(abs(test.mean) < 1e-12 * spans, 0, test.mean))
        rows["low"], rows["high"] = test.interval(alpha)
        rows["p_adjusted"] = adjusted = holm(test.p())
        clear, notes = adjusted < alpha, scores.notes(self.inside)
        bar = np.maximum(alpha * test.p() / np.maximum(adjusted, 1e-300), alpha / len(rows))
        if (stretch := scores.collapse(values[0]) / span) > 1:
            spans = spans * stretch
            if (fragile := clear & (padded_t(weights @ values, spans, groups).p() > bar)).any():
                notes.append(COLLAPSE.format(listed(dict.fromkeys(rows["factor"][fragile]))))
                clear &= ~fragile
        cut = scores.cut_short[self.inside].any()
        for cause, arises in {"Missing scores": not scores.complete, "Truncation": cut}.items():
            if not arises:
                continue
            towards, truncated = weights * np.sign(test.mean)[:, None], cause == "Truncation"
            if (fragile := clear & (self._worst_p(towards, spans, truncated) > bar)).any():
                which = listed(dict.fromkeys(rows["factor"][fragile]))
                notes.append(f"{cause} could explain the effect of {which}.")
                clear &= ~fragile | truncated  # a truncated reply is still what a user would get
        leans = np.where(scores.sign * rows["effect"] > 0, "better", "worse")
        return rows, tuple(np.where(clear, leans, UNSURE).tolist()), notes

    def _worst_p(self, weights: Array, spans: Array, truncated: bool) -> Array:
        """Two-sided p-values of positive contrasts, with doubted scores set against them."""
        scores, inside = self.scores, self.inside
        cases = self.whole if scores.sheet.plan else np.asarray(scores.applies[inside].any(axis=0))
        low, high = (side[inside][:, cases] for side in scores.extremes(truncated))
        worst = np.maximum(weights, 0) @ low + np.minimum(weights, 0) @ high
        return 2 * padded_t(worst, spans, self._groups(cases)).p_above()

    def _groups(self, cases: Array) -> Array | None:
        groups = self.scores.sheet.groups
        return None if groups is None else groups[cases]


def _design(sheet: Sheet, asked: list[str], metric: str) -> pd.DataFrame:
    """The levels of each variant that has one of every factor."""
    named = list(dict.fromkeys([*sheet.factors, *asked]))
    columns, design = named or list(sheet.frame.columns), {}
    for name in columns:
        fractional = sheet.frame[name].dtype == float and sheet.has("variant_hash")
        if not named and (fold(name) in COLUMNS or name == metric or fractional):
            continue
        if name in sheet.factors:  # a grid gives all of a variant's rows the same level
            own, found = sheet.coded(sheet.frame[[name]].iloc[sheet.first_rows], name, exact=True)
        else:
            codes, found = sheet.coded(sheet.frame, name)
            if (differs := codes != (own := codes[sheet.first_rows])[sheet.variant]).any():
                if not named:
                    continue
                raise PromptlabError(
                    f"{name} varies within variant {sheet.names[sheet.variant[differs][0]]!r}, so "
                    f"it is no factor. To slice by it, use compare(…, by={name!r})."
                )
        if found and (named or len(found) > 1):
            design[name] = np.array([*found, None], object)[own]
    return pd.DataFrame(design, dtype=object).dropna()


def _levels(cells: pd.DataFrame, ours: bool) -> dict[str, list[str]]:
    """The levels of each factor that varies, the first first."""
    levels = {name: list(dict.fromkeys(cells[name])) for name in cells.columns}
    rows = list(cells.itertuples(index=False, name=None))
    # A grid moves its base to the front, out of the order in which the levels were given.
    full = len(rows) == math.prod(map(len, levels.values()))
    if ours and full and rows != list(product(*levels.values())):
        levels = {name: list(dict.fromkeys(np.roll(cells[name], -1))) for name in cells.columns}
    varied = {name: found for name, found in levels.items() if len(found) > 1}
    if sum(map(len, varied.values())) > MAX_TERMS:
        raise PromptlabError(f"The factors have over {MAX_TERMS:,} levels in all. Use compare.")
    return varied


def _design_notes(
    sheet: Sheet, cells: pd.DataFrame, levels: dict[str, list[str]], aliased: tuple[str, ...]
) -> list[str]:
    notes, present = [], set(cells.itertuples(index=False, name=None))
    if outside := [name for n, name in enumerate(sheet.names) if n not in cells.index]:
        notes.append(f"Left out, as no scored cell of the grid: {listed(outside, 4)}.")
    if lacking := math.prod(map(len, levels.values())) - len(present):
        some = islice((c for c in product(*levels.values()) if c not in present), 4)
        notes.append(
            f"The grid lacks {counted(lacking, 'cell')} ({'; '.join(map(' / '.join, some))}"
            f"{'; …' if lacking > 4 else ''}), so interactions that are not shown count as zero."
        )
    if aliased:
        notes.append(f"This grid cannot tell all levels of these apart: {listed(aliased)}.")
    return notes
