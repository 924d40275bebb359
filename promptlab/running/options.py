"""The options that `run`, `race`, `estimate` and `score` share."""

import gc
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

from promptlab.display import dollars
from promptlab.errors import PromptlabError, unknown
from promptlab.models.budget import Budget
from promptlab.models.dispatch import Limits
from promptlab.models.session import Session
from promptlab.running.estimate import Estimate
from promptlab.store.cache import open_cache
from promptlab.validation import check_number

ASK_ABOVE_USD = 10.0
_NUMBERS = {  # the least, the most, and whether it is whole
    "repeats": (1, math.inf, True),
    "concurrency": (1, 1000, True),
    "budget_usd": (0, math.inf, False),
    "rate_share": (0.001, 1, False),
    "timeout": (0.001, math.inf, False),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to run; `run` documents each option."""

    repeats: int = 1
    concurrency: int | None = None
    budget_usd: float | None = None
    prices: Mapping[str, Mapping[str, float]] | None = None
    rate_share: float = 1.0
    timeout: float | None = None
    batch: bool = False
    fresh: bool = False
    name: str | None = None
    log: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Options from keyword arguments, checked."""
        names = [field.name for field in fields(cls)]
        for name in given.keys() - set(names):
            raise unknown("option", name, names)
        stated = {name: value for name, value in given.items() if value is not None}
        for name, (least, most, whole) in _NUMBERS.items():
            if name in stated and (name, stated[name]) != ("budget_usd", math.inf):
                check_number(name, stated[name], least, most, whole=whole)
        return cls(**stated)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session over the lab's cache."""
        budget = Budget(math.inf if self.budget_usd is None else self.budget_usd)
        limits = Limits(
            concurrency=self.concurrency, rate_share=self.rate_share, timeout=self.timeout
        )
        with _fewer_collections(), open_cache() as cache:
            yield Session(
                cache, budget, limits, prices=self.prices, batch=self.batch, fresh=self.fresh
            )

    def allow(self, estimate: Estimate) -> None:
        """Stop a dear run that was given no budget."""
        if self.budget_usd is None and estimate.known_usd > ASK_ABOVE_USD:
            raise PromptlabError(
                f"These {estimate.calls - estimate.cached:,} new calls are estimated at "
                f"{dollars(estimate.known_usd)}, and a run above {dollars(ASK_ABOVE_USD)} needs a "
                f"cap. To allow it, pass budget_usd={math.ceil(1.5 * estimate.known_usd)} or "
                "another sum. Nothing was spent."
            )


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Calls in flight outlive young collections, and so set off sweeps of the whole heap."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 50_000), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
