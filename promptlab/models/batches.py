"""Anthropic's Message Batches: half the price, and safe to walk away from.

A batch is recorded in the cache before it is submitted, and forgotten only once its results are
stored, so a run that dies at any point picks it up again.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any

from filelock import AsyncFileLock

from promptlab.errors import PromptlabError
from promptlab.models.base import Call, PassingError
from promptlab.models.budget import Budget
from promptlab.models.claude import Claude
from promptlab.models.dispatch import OVER_BUDGET
from promptlab.store.cache import Batch, Cache
from promptlab.values.reply import Reply

MAX_REQUESTS = 100_000
MAX_BYTES = 250_000_000  # the service takes 256 MB
SUBMISSIONS = 3
_CLOCK_SKEW = 300


class Batches:
    """Gets replies to calls at one service through batches."""

    def __init__(
        self,
        calls: Sequence[Call],
        done: Callable[[Call, Reply], None],
        budget: Budget,
        cache: Cache,
    ) -> None:
        self._waiting = {call.key or "": call for call in calls}
        self._done, self._budget, self._cache = done, budget, cache
        self._model = self._claude(calls[0])
        self._sent = dict.fromkeys(self._waiting, 0)

    async def run(self) -> None:
        """Collect what was submitted before, then submit and collect the rest."""
        sdk, service = self._model.sdk, self._model.identity
        try:
            async with self._model.connect() as client:
                self._submitter = client.with_options(timeout=1800)  # a retry could submit twice
                self._api = client.with_options(max_retries=5, timeout=600).messages.batches
                while self._waiting:
                    async with AsyncFileLock(
                        f"{self._cache.path}.batches.lock", run_in_executor=False
                    ):
                        for key, reply in self._collected_elsewhere().items():
                            self._done(self._waiting.pop(key), reply)
                        if not self._owed(service):
                            await self._submit(service)
                    for batch in self._owed(service):
                        await self._collect(batch)
        except sdk.APIError as error:
            raise PromptlabError(
                f"The batch service failed: {self._model.scrubbed(str(error))} "
                "Run again: what was submitted is collected, not submitted twice."
            ) from None

    @staticmethod
    def _claude(call: Call) -> Claude:
        if not isinstance(call.model, Claude):
            raise TypeError(call.model)
        return call.model

    def _collected_elsewhere(self) -> dict[str, Reply]:
        """Replies that another kernel stored while this one waited for the same batch."""
        return dict(self._cache.get([key for key in self._waiting if self._sent[key]]))

    def _owed(self, service: str) -> list[Batch]:
        return [
            b for b in self._cache.batches(service) if not self._waiting.keys().isdisjoint(b.keys)
        ]

    async def _submit(self, service: str) -> None:
        """Submit as many of the waiting calls as the budget can bear, split to the limits."""
        parts: list[list[str]] = []
        size, room = 0, self._budget.left
        for key, call in self._waiting.items():
            room -= self._budget.worst(call, batch=True)
            if room < 0:
                break
            length = len(json.dumps(call.request)) + 100
            if not parts or len(parts[-1]) == MAX_REQUESTS or size + length > MAX_BYTES:
                parts.append([])
                size = 0
            parts[-1].append(key)
            size += length
        if self._waiting and not parts:
            self._budget.exhausted = True
            while self._waiting:
                self._done(self._waiting.popitem()[1], OVER_BUDGET)
        for keys in parts:
            requests = [{"custom_id": key, "params": self._waiting[key].request} for key in keys]
            row = self._cache.begin_batch(service, keys)
            try:
                made = await self._submitter.post(
                    "/v1/messages/batches", cast_to=object, body={"requests": requests}
                )
            except self._model.sdk.APIStatusError as error:
                if error.status_code < 500:  # after any other failure it may have arrived
                    self._cache.end_batch(row)
                try:
                    self._model.failure(error)
                except PassingError:
                    raise error from None
                raise
            self._cache.name_batch(row, made["id"])

    async def _collect(self, batch: Batch) -> None:
        for id in [batch.id] if batch.id else await self._candidates(batch):
            pause = 0.2
            try:
                while (await self._api.retrieve(id)).processing_status != "ended":
                    await asyncio.sleep(pause := min(60, pause * 1.5))
                await self._store(await self._api.results(id), set(batch.keys))
            except self._model.sdk.NotFoundError:
                self._cache.end_batch(batch.row)
                raise PromptlabError(
                    f"The service no longer has batch {id}: results last 29 days, in the workspace "
                    "that submitted them. Run again to submit its calls afresh."
                ) from None
        self._cache.end_batch(batch.row)
        for key in self._waiting.keys() & batch.keys:
            self._sent[key] += 1
            if self._sent[key] == SUBMISSIONS:
                cause = f"Failed or expired in {SUBMISSIONS} batches."
                self._done(self._waiting.pop(key), Reply(error=cause))

    async def _candidates(self, batch: Batch) -> list[str]:
        """The service's batches that may be one whose id never reached us."""
        found = []
        async for other in self._api.list(limit=100):
            if other.created_at.timestamp() < batch.begun - _CLOCK_SKEW:
                break
            if sum(other.request_counts.to_dict().values()) == len(batch.keys):
                found.append(other.id)
        return found

    async def _store(self, results: Any, keys: set[str]) -> None:
        async for item in results:
            key, result = item.custom_id, item.result
            if key not in keys:
                continue
            if result.type == "succeeded":
                reply = self._model.read(result.message.to_dict(), None)._replace(batched=True)
                if call := self._waiting.pop(key, None):
                    reply = self._claude(call).priced(reply)
                    self._budget.charge(self._claude(call), reply.cost_usd)
                    self._done(call, reply)
                else:  # paid for by an earlier run that asked for more than this one
                    self._cache.put(key, reply)
            elif result.type == "errored" and key in self._waiting:
                error = result.error.error
                if error.type in ("invalid_request_error", "not_found_error"):
                    said = self._model.scrubbed(f"{error.type}: {error.message}")
                    self._done(self._waiting.pop(key), Reply(error=said))
