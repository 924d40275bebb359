"""Whether a pairwise judge follows the order or the length of the answers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError
from promptlab.files.columns import need, numbers
from promptlab.files.tables import read_table
from promptlab.stats.paired import padded_t

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

_MEASURES = {
    "consistent": "same verdict in both orders",
    "first": "answer shown first wins",
    "longer": "longer answer wins",
}


@dataclass(frozen=True, eq=False, repr=False)
class Bias(Shown):
    """Shares of a pairwise judge's verdicts, with 95% intervals. A tie counts as half a win."""

    metric: str
    frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.frame.copy()

    def blocks(self) -> list[Block]:
        _, first, longer = (
            0 if low > 0.5 else 1 if high < 0.5 else 2
            for low, high in zip(self.frame.low, self.frame.high, strict=True)
        )
        position = (
            "The judge favours the answer shown first, which costs ties but picks no winner.",
            "The judge favours the answer shown second, which costs ties but picks no winner.",
            "No preference for a position was found.",
        )[first]
        length = (
            "It favours longer answers, which may or may not be better: check with human labels.",
            "It favours shorter answers, which may or may not be better: check with human labels.",
            "No preference for a length was found.",
        )[longer]
        return [
            Heading(f"Bias of the judge behind {self.metric}"),
            Table(self.frame, dict.fromkeys(["share", "low", "high"], ".0%")),
            f"{position} {length}",
        ]

    def plot(self) -> "Plot":
        """The two preferences, beside the half that an indifferent judge would give."""
        from promptlab.display.plots import forest

        measure, _, share, low, high = (column for _, column in self.frame[1:].items())
        return forest(measure, share, low, high, xlabel="share, with 95% interval", reference=0.5)


def measure_bias(results: Any, metric: str) -> Bias:
    """The bias that a pairwise judge's columns show, in `Results` or a table."""
    table = read_table(results.to_frame() if isinstance(results, Shown) else results)
    rows = []
    for suffix, name in _MEASURES.items():
        if f"{metric}_{suffix}" not in table:
            raise PromptlabError(f"These results hold no verdict of a pairwise judge {metric!r}.")
        scores = numbers(table, f"{metric}_{suffix}")
        cases = scores.groupby(table[need(table, "case_id")]).mean().dropna()
        ends = padded_t(cases.to_numpy() - 0.5, 0.5).interval()
        low, high = (min(max(end + 0.5, 0), 1) for end in ends)
        rows.append((name, len(cases), cases.mean(), low, high))
    return Bias(metric, pd.DataFrame(rows, columns=["measure", "cases", "share", "low", "high"]))
