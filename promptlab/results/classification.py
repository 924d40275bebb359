"""Which categories a variant confuses."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError
from promptlab.results.failures import answers
from promptlab.scorers.structured import categories, category

if TYPE_CHECKING:
    from promptlab.display.plots import Plot
    from promptlab.results.results import Results

OTHER, FAILED = "(other)", "(call failed)"
MAX_CATEGORIES, _WIDEST_TABLE = 1000, 12


@dataclass(frozen=True, eq=False, repr=False)
class Confusion(Shown):
    """One variant's precision and recall in each category.

    Attributes:
        matrix: Counts of replies, by expected category down and given category across. `(other)`
            holds answers that no case expects. They and failed calls count against recall.
    """

    variant: str
    matrix: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """`category, n, precision, recall, f1`. A category never given has no precision."""
        names = self.matrix.index
        right = pd.Series(self.matrix.to_numpy().diagonal(), names)
        n, given = self.matrix.sum(axis=1), self.matrix.sum()[names]
        figures = {"precision": right / given, "recall": right / n, "f1": 2 * right / (n + given)}
        return pd.DataFrame({"n": n} | figures).reset_index(names="category")

    def blocks(self) -> list[Block]:
        frame, counts = self.to_frame(), self.matrix.to_numpy()
        if len(frame) <= _WIDEST_TABLE:
            table = self.matrix.reset_index(names="expected ↓ given →")
        else:
            cells = self.matrix.melt(value_name="replies", ignore_index=False).reset_index()
            table = cells.query("expected != given and replies > 0").nlargest(15, "replies")
        summary = (
            f"{counts.trace():,} of {counts.sum():,} right; macro F1 {frame['f1'].mean():.3f}."
        )
        return [Heading(f"Categories: {self.variant}"), summary, Table(frame), Table(table)]

    def plot(self) -> "Plot":
        """The matrix, shaded by each cell's share of its row."""
        from promptlab.display.plots import heat_map, shortened

        shares = self.matrix.div(self.matrix.sum(axis=1), axis=0)
        plot = heat_map(shares, self.matrix, shortened(self.variant))
        plot.axes[0].set(xlabel="given", ylabel="expected")
        plot.axes[0].xaxis.set_label_position("top")
        return plot


def confusion(results: "Results", variant: str, field: str | None) -> Confusion:
    """The confusion matrix of a variant. `field` picks a JSON field."""
    rows = results.rows[results.rows["variant"] == variant]
    cases = {case.id: case for case in results.cases}
    texts = answers(rows)
    read = cache(lambda key, text: categories(text, cases[key], field))
    pairs = list(map(read, rows["case_id"], texts.fillna(""), strict=True))
    names = {category(expected): expected for expected, _ in reversed(pairs)}
    if len(names) > MAX_CATEGORIES:
        raise PromptlabError(
            f"The cases expect {len(names):,} different answers, and a confusion matrix holds up "
            f"to {MAX_CATEGORIES:,} categories. See results.failures() instead."
        )
    table = pd.DataFrame(pairs, rows.index, ["expected", "given"])
    table = table.map(lambda text: names.get(category(text), OTHER))
    matrix = pd.crosstab(table["expected"], table["given"].mask(texts.isna(), FAILED))
    columns = [*matrix.index, *(name for name in (OTHER, FAILED) if name in matrix.columns)]
    return Confusion(variant, matrix.reindex(columns=columns, fill_value=0))
