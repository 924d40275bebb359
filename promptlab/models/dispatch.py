"""Making many calls at once, in order, within the rate limit and the budget."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from promptlab.errors import PromptlabError
from promptlab.models.base import Call, Model, PassingError
from promptlab.models.budget import Budget
from promptlab.models.function import FunctionModel
from promptlab.models.hosted import Hosted
from promptlab.models.pacer import MAX_CONCURRENCY, MAX_WAIT, Pacer
from promptlab.values.reply import NOT_RUN, Reply

ATTEMPTS = 6
FUNCTION_CONCURRENCY = 8
GIVE_UP_AFTER = 100  # calls in a row that used up their attempts
OVER_BUDGET = Reply(error="Not run: the budget was reached.", stop_reason=NOT_RUN)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How hard to press a service; see `run`."""

    concurrency: int | None = None
    rate_share: float = 1.0
    timeout: float | None = None


class Dispatch:
    """One pass over calls to hosted models and functions.

    `done` gets each reply as it comes, and `commit` is called before the call that follows it.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        done: Callable[[Call, Reply], None],
        commit: Callable[[], None],
        budget: Budget,
        limits: Limits,
    ) -> None:
        self._calls, self._done, self._budget, self._limits = calls, done, budget, limits
        self._commit = commit
        self._hosted = {
            call.model: call for call in reversed(calls) if isinstance(call.model, Hosted)
        }
        default = MAX_CONCURRENCY if self._hosted else FUNCTION_CONCURRENCY
        self.workers = min(len(calls), limits.concurrency or default)
        self._clients: dict[Model, Any] = {}
        self._pacers: dict[Hosted, Pacer] = {}
        self._failures = Counter[Model]()
        self._fatal: BaseException | None = None
        self._turn, self._settled = asyncio.Lock(), asyncio.Event()
        self._functions = asyncio.Semaphore(limits.concurrency or FUNCTION_CONCURRENCY)

    async def run(self) -> None:
        """Make the calls. After an error that ends the run, those in flight are still stored."""
        limits = self._limits
        async with AsyncExitStack() as stack:
            for model in self._hosted:
                self._clients[model] = await stack.enter_async_context(model.connect())
                self._pacers[model] = Pacer(
                    model.limit_headers, limits.concurrency, limits.rate_share
                )
            # One call goes ahead to a model that may not exist, so that a misspelt id costs
            # nothing, and to every model when its cost or rate limit must be known first.
            careful = limits.rate_share < 1 or self._budget.cap < float("inf")
            scouts = [c for model, c in self._hosted.items() if not model.price()]
            scouts += [c for model, c in self._hosted.items() if model.price() and careful]
            await self._work(iter(scouts))
            for model, pacer in self._pacers.items():
                if limits.rate_share < 1 and pacer.limits_unstated:
                    self._fatal = self._fatal or PromptlabError(
                        f"rate_share cannot be held: the server of {model.name} states no rate "
                        "limit. Remove it, and limit the load with concurrency."
                    )
            rest = (call for call in self._calls if call not in scouts)
            await asyncio.gather(*(self._work(rest) for _ in range(self.workers)))
        if self._fatal:
            raise self._fatal

    async def _work(self, calls: Iterator[Call]) -> None:
        try:
            for call in calls:
                if self._fatal:
                    return
                if isinstance(call.model, FunctionModel):
                    async with self._functions:
                        reply: Reply | None = await call.model.send(call.request)
                elif isinstance(call.model, Hosted):
                    reply = await self._with_retries(call.model, call)
                if reply is not None:
                    self._done(call, reply)
                    await asyncio.sleep(0)  # replies that arrived together share one commit
                    self._commit()
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self._fatal = self._fatal or error

    async def _with_retries(self, model: Hosted, call: Call) -> Reply | None:
        if self._failures[model] >= GIVE_UP_AFTER:
            cause = f"Not run: {GIVE_UP_AFTER} calls in a row to {model.name} failed."
            return Reply(error=cause, stop_reason=NOT_RUN)
        budget, pacer = self._budget, self._pacers[model]
        for attempt in range(ATTEMPTS):
            worst, billable = budget.worst(call), False
            if worst:
                async with self._turn:  # first come, first served keeps the variants level
                    if not await budget.wait_to_hold(worst, self._settled):
                        return OVER_BUDGET
            ticket = await pacer.start()
            try:
                if self._fatal:
                    return None
                reply, headers = await model.send(
                    self._clients[model], call.request, self._limits.timeout
                )
            except PassingError as error:
                cause, billable = str(error), error.billable
                backoff = 0.25 * 2**attempt * random.uniform(0.75, 1.25)
                wait = min(MAX_WAIT, backoff if error.wait is None else error.wait)
                if error.busy:
                    pacer.refused(ticket, wait)
            else:
                self._failures[model] = 0
                if reply.error is None:
                    pacer.served(reply, headers)
                    budget.charge(model, reply.cost_usd)
                    billable = reply.cost_usd is None
                return reply
            finally:
                pacer.end()
                if worst:
                    budget.release(worst, billable=billable)
                    self._settled.set()
            if attempt + 1 < ATTEMPTS:
                await asyncio.sleep(wait)
        self._failures[model] += 1
        return Reply(error=f"Failed after {ATTEMPTS} attempts: {cause}")
