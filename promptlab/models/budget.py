"""A hard cap on spending: a call starts only if the most that it could cost still fits."""

import asyncio
import json
import math
from dataclasses import dataclass, field

from promptlab.models.base import Call
from promptlab.models.hosted import Hosted
from promptlab.models.prices import BATCH_DISCOUNT

_HIDDEN_TOKENS = 1000  # the service's own text about tools and output formats


@dataclass
class Budget:
    """What has been spent against a cap.

    Attributes:
        spent: The cost of new replies whose price is known; `unpriced` counts the others.
        doubtful: The most that attempts with no readable reply can have cost.
        held: The most that calls in flight can cost.
    """

    cap: float = math.inf
    spent: float = 0.0
    unpriced: int = 0
    doubtful: float = 0.0
    held: float = 0.0
    exhausted: bool = False
    _holds: int = 0
    _dearest: dict[Hosted, float] = field(default_factory=dict)

    @property
    def left(self) -> float:
        """Dollars that are free to commit."""
        return self.cap - self.spent - self.doubtful - self.held

    def worst(self, call: Call, *, batch: bool = False) -> float:
        """What to set aside for a call."""
        if self.cap == math.inf or not isinstance(call.model, Hosted):
            return 0.0
        return max(most_cost(call, batch=batch) or 0, self._dearest.get(call.model, 0))

    def hold(self, dollars: float) -> bool:
        """Set dollars aside, if they fit."""
        if fits := dollars <= self.left:
            self.held, self._holds = self.held + dollars, self._holds + 1
        return fits

    async def wait_to_hold(self, dollars: float, settled: asyncio.Event) -> bool:
        """Set dollars aside once calls in flight have left room; False if they never will."""
        while not self.exhausted and not self.hold(dollars):
            if not self._holds:
                self.exhausted = True
                break
            settled.clear()
            await settled.wait()
        return not self.exhausted

    def release(self, dollars: float, *, billable: bool = False) -> None:
        """Give back what was set aside, unless the service may have charged it unseen."""
        self._holds -= 1
        self.held = self.held - dollars if self._holds else 0.0
        self.doubtful += dollars if billable else 0

    def charge(self, model: Hosted, cost: float | None) -> None:
        """Count a new reply."""
        if cost is None:
            self.unpriced += 1
        else:
            self.spent += cost
            self._dearest[model] = max(cost, self._dearest.get(model, 0))


def size(call: Call) -> int:
    """A request's length in bytes. No tokenizer makes more tokens than that."""
    return len(json.dumps(call.request, ensure_ascii=False).encode(errors="replace"))


def most_cost(call: Call, *, batch: bool = False) -> float | None:
    """The most that a hosted call can cost, or None if its price is unknown."""
    if not isinstance(call.model, Hosted):
        return 0.0
    extras = call.request.keys() & {"tools", "output_config", "response_format"}
    tokens = size(call) + _HIDDEN_TOKENS * len(extras)
    if (price := call.model.price(tokens)) is None:
        return None
    dollars = tokens * max(price.input, price.cache_write)
    dollars += call.model.max_tokens(call.request) * price.output
    return dollars / 1e6 * (BATCH_DISCOUNT if batch else 1)
