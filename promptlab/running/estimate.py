"""What a set of calls is likely to cost, and the most that it can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from promptlab.display import Block, Shown, Table, dollars
from promptlab.models.base import Call
from promptlab.models.budget import most_cost, size
from promptlab.models.hosted import Hosted
from promptlab.models.session import unanswered
from promptlab.values.reply import Reply

ASSUMED_OUTPUT_TOKENS = 400
_BYTES_A_TOKEN = 3.5


@dataclass(frozen=True, repr=False)
class Estimate(Shown):
    """A run's calls, tokens and dollars, by variant and judge. Cached calls cost nothing."""

    rows: Sequence[Mapping[str, Any]]

    def total(self, column: str) -> Any:
        """A column's sum, or None if part of it is unknown."""
        values = [row[column] for row in self.rows]
        return None if None in values else sum(values)

    @property
    def calls(self) -> int:
        """Replies that the run needs, cached or not."""
        return int(self.total("calls"))

    @property
    def cached(self) -> int:
        """Those that are already stored."""
        return int(self.total("cached"))

    @property
    def cost_usd(self) -> float | None:
        """Likely new spending; None if a price is unknown."""
        return self.total("cost_usd")  # type: ignore[no-any-return]

    @property
    def known_usd(self) -> float:
        """Likely new spending on the models whose price is known."""
        return sum(row["cost_usd"] or 0.0 for row in self.rows)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows).astype({"cost_usd": float, "most_usd": float})

    def blocks(self) -> list[Block]:
        cost = "The price of a model is unknown; state it with prices=."
        if self.cost_usd is not None:
            cost = (
                f"The rest should cost about {dollars(self.cost_usd)}, and at most "
                f"{dollars(self.total('most_usd'))} if every reply runs to max_tokens."
            )
        return [
            f"{self.calls:,} calls, {self.cached:,} of them already cached. {cost}",
            Table(self.to_frame(), {"cost_usd": dollars, "most_usd": dollars}),
        ]


def estimated(calls: Mapping[str, Sequence[Call]], *, batch: bool) -> Estimate:
    """Estimate named groups of calls. A reply is taken to be as long as the group's cached ones."""
    rows, counted = [], set[Call]()
    for name, own in calls.items():
        new = [call for call in unanswered(own) if call not in counted]
        counted.update(new)
        seen = [call.reply.output_tokens or 0 for call in own if call.reply]
        row = {"variant": name, "calls": len(own), "cached": len(seen)}
        inputs = outputs = 0
        cost: float | None = 0.0
        most: float | None = 0.0
        if new and isinstance(model := new[0].model, Hosted):
            sample = new[:: len(new) // 200 + 1]
            tokens = round(fmean(map(size, sample)) / _BYTES_A_TOKEN)
            length = round(fmean(seen)) if seen else ASSUMED_OUTPUT_TOKENS
            length = min(length, model.max_tokens(new[0].request))
            inputs, outputs = tokens * len(new), length * len(new)
            cost = most = None
            if price := model.price(tokens):
                cost = price.cost(Reply(input_tokens=inputs, output_tokens=outputs, batched=batch))
                most = fmean(most_cost(call, batch=batch) or 0 for call in sample) * len(new)
        rows.append(
            row
            | {"input_tokens": inputs, "output_tokens": outputs, "cost_usd": cost, "most_usd": most}
        )
    return Estimate(rows)
