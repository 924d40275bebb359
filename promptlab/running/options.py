"""The options that `run`, `race`, `estimate` and `score` share."""

import gc
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from promptlab.display import dollars
from promptlab.errors import PromptlabError, unknown
from promptlab.models.budget import Budget
from promptlab.models.dispatch import Limits
from promptlab.models.session import Session
from promptlab.running.forecast import Estimate
from promptlab.store.cache import open_cache

ASK_ABOVE_USD = 10.0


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
        for name, kind, least, most, wanted in (
            ("repeats", Integral, 1, math.inf, "a whole number from 1"),
            ("concurrency", Integral, 1, 1000, "a whole number from 1 to 1,000"),
            ("budget_usd", Real, 0, math.inf, "dollars, 0 or more"),
            ("rate_share", Real, 0.001, 1, "a share from 0.001 to 1"),
            ("timeout", Real, 0.001, math.inf, "seconds"),
        ):
            value: Any = given.get(name)
            if value is not None and not (isinstance(value, kind) and least <= given[name] <= most):
                raise PromptlabError(f"{name}={value!r} should be {wanted}.")
        return cls(**{name: value for name, value in given.items() if value is not None})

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
