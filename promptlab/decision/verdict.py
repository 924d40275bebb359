"""What `decide` concludes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from promptlab.decision.guardrails import Check
from promptlab.display import Block, Heading, Shown, Table
from promptlab.display.words import TEST_FORMATS
from promptlab.errors import PromptlabError
from promptlab.results.results import Results
from promptlab.values.gate import INCONCLUSIVE, PROMOTE, REJECT, Gate

if TYPE_CHECKING:
    from promptlab.display.plots import Plot

FIGURES = ("n", "mean", "baseline_mean", "diff", "low", "high", "p_adjusted")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Verdict(Shown):
    """Whether a challenger may ship, and why.

    Attributes:
        outcome: "promote", "reject" or "inconclusive".
        reasons: Sentences, the deciding one first.
        challenger: The variant judged. Of many, it is the best that passed, else the nearest.
        baseline: None if a single variant was judged on floors and guardrails alone.
        results: None for a plain table.
        evidence: As JSON: metric, n, mean, baseline_mean, diff, low, high, p_adjusted, tries,
            outcome and gate. The interval is corrected. A figure that is not known is None.
        checks: How each floor and guardrail came out.
        cases_needed: Fresh cases that would probably settle an inconclusive difference.
    """

    outcome: str
    reasons: list[str]
    challenger: str
    baseline: str | None
    results: Results | None
    gate: Gate
    evidence: Mapping[str, Any]
    checks: tuple[Check, ...] = ()
    cases_needed: int | None = None
    _rows: tuple[Mapping[str, Any], ...] = ()

    @property
    def tries(self) -> int | None:
        """The tries on these cases that the verdict allows for; None if there is no record."""
        tries: int | None = self.evidence["tries"]
        return tries

    @property
    def sentence(self) -> str:
        """The verdict with its deciding reason."""
        action = "Cannot yet decide on" if self.outcome == INCONCLUSIVE else self.outcome.title()
        return f"{action} {self.challenger}: {self.reasons[0]}"

    def to_frame(self) -> pd.DataFrame:
        """Every challenger's outcome and figures, the one judged first."""
        frame = pd.DataFrame(self._rows, columns=["variant", "outcome", *FIGURES])
        return frame.astype(dict.fromkeys(FIGURES[1:], float))

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [Heading(self.outcome.title()), self.sentence, *self.reasons[1:]]
        if len(self._rows) > 1:
            blocks.append(Table(self.to_frame(), TEST_FORMATS, most=12))
        if self.checks:
            checks = pd.DataFrame(map(asdict, self.checks)).drop(columns="cause")
            blocks.append(Table(checks.sort_values("status", kind="stable"), most=20))
        return blocks

    def appendix(self) -> list[Block]:
        judged = filter(None, [self.challenger, self.baseline])
        return self.results.tested(judged) if self.results else []

    def plot(self) -> "Plot":
        """Each challenger's difference from the baseline, with its corrected interval."""
        from promptlab.display.plots import readings_forest

        rows = self.to_frame().dropna(subset="diff")
        if rows.empty:
            raise PromptlabError("This verdict has no difference from a baseline to plot.")
        rows = rows.assign(name=rows["variant"], reading=rows["outcome"])
        xlabel = f"Difference in {self.evidence['metric']} from {self.baseline}, corrected"
        return readings_forest(rows, "diff", xlabel, (PROMOTE, REJECT, INCONCLUSIVE))
