"""Two variants' outputs on the same cases, for reading."""

from dataclasses import dataclass

import pandas as pd

from promptlab.content import as_text
from promptlab.display import Block, Heading, Shown, Table
from promptlab.results.leaderboard import counted_scores
from promptlab.results.results import Results


@dataclass(frozen=True, repr=False)
class SideBySide(Shown):
    """Cases in the order worth reading: regressions, then improvements, then the rest."""

    results: Results
    challenger: str
    baseline: str
    metric: str

    def to_frame(self) -> pd.DataFrame:
        """`case_id, repeat, input, expected, baseline, challenger, diff, change`."""
        results, rows = self.results, self.results.rows
        rows = rows[["variant", "case_id", "repeat"]].assign(
            text=rows["output"].fillna("[" + rows["error"] + "]"),
            score=counted_scores(results, self.metric),
        )
        old, new = (rows[rows["variant"] == name] for name in (self.baseline, self.challenger))
        pairs = old.merge(new, on=["case_id", "repeat"])
        diff = pairs["score_y"] - pairs["score_x"]
        gain = -diff if self.metric in results.lower_is_better else diff
        by_id = {case.id: case for case in results.cases}
        cases = [by_id[key] for key in pairs["case_id"]]
        variant = results.variants[self.challenger]
        sent = [name for name in variant.variables if name != "context"] if variant else []
        table = pairs[["case_id", "repeat"]].assign(
            input=[
                "\n".join(as_text(value) for key, value in case.inputs.items() if key in sent)
                or as_text(case.inputs)
                for case in cases
            ],
            expected=[as_text(case.expected) for case in cases],
            baseline=pairs["text_x"],
            challenger=pairs["text_y"],
            diff=diff,
            change=gain.map(lambda g: "worse" if g < 0 else "better" if g > 0 else "same").mask(
                gain.isna(), "unscored"
            ),
        )
        rank = table["change"].map({"worse": 0, "better": 1, "unscored": 2, "same": 3})
        order = pd.DataFrame({"rank": rank, "size": -gain.abs()}).sort_values(["rank", "size"])
        return table.loc[order.index].reset_index(drop=True)

    def blocks(self) -> list[Block]:
        table = self.to_frame()
        counts = table["change"].value_counts(sort=False)
        shown = table[["case_id", "change", "input", "expected", "baseline", "challenger"]]
        return [
            Heading(f"{self.challenger} against {self.baseline}"),
            f"By {self.metric}: {', '.join(f'{n:,} {change}' for change, n in counts.items())}, "
            "listed in that order.",
            Table(shown, {"input": lambda text: text if len(text) < 300 else text[:300] + "…"}, 15),
        ]

    def appendix(self) -> list[Block]:
        return self.results.tested([self.challenger, self.baseline])
