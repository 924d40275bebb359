"""Getting replies: from the cache where it has them, else from each kind of model."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from promptlab.content import now
from promptlab.errors import PromptlabError
from promptlab.models.base import Call, Model
from promptlab.models.blocking import wait_for
from promptlab.models.budget import Budget
from promptlab.models.claude import Claude
from promptlab.models.dispatch import Dispatch, Limits
from promptlab.models.function import FunctionModel
from promptlab.models.hosted import Hosted
from promptlab.models.local import LocalModel
from promptlab.models.prices import stated_price
from promptlab.models.providers import model_for
from promptlab.privacy.secrets import known_secrets, without
from promptlab.store.cache import Cache
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant


class Session:
    """The models, cache and budget that all calls of one run share, a judge's included."""

    def __init__(
        self,
        cache: Cache | None,
        budget: Budget,
        limits: Limits,
        *,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        batch: bool = False,
        fresh: bool = False,
    ) -> None:
        self.budget, self.limits, self.batch = budget, limits, batch
        self.finished, self.concurrency = 0, 1
        self._cache, self._fresh, self._secrets = cache, fresh, known_secrets()
        self._prices = {name: stated_price(name, price) for name, price in (prices or {}).items()}
        self._models: dict[tuple[Any, str | None], Model] = {}
        self._checked: dict[int, tuple[Variant, Model]] = {}

    def model(self, variant: Variant) -> Model:
        """The variant's model, once it has accepted the variant's settings."""
        if id(variant) not in self._checked:
            key = (
                id(variant.model) if callable(variant.model) else variant.model,
                variant.endpoint,
            )
            if key not in self._models:
                self._models[key] = self._new_model(variant)
            self._models[key].check(variant)
            self._checked[id(variant)] = variant, self._models[key]
        return self._checked[id(variant)][1]

    def _new_model(self, variant: Variant) -> Model:
        model = model_for(variant)
        if isinstance(model, FunctionModel) and model.identity:
            for other in self._models.values():
                if not isinstance(other, FunctionModel) or other.identity != model.identity:
                    continue
                if other.function != model.function:
                    raise PromptlabError(
                        f"Two different functions are both {model.name}, so they would share "
                        "cached replies. Give each its own version."
                    )
        if isinstance(model, Hosted):
            model.stated_price = self._prices.get(str(variant.model), self._prices.get(model.name))
            if self.budget.cap < float("inf") and not model.price():
                raise PromptlabError(
                    f"budget_usd cannot be held: the price of {model.name} is unknown. State it: "
                    f'prices={{"{model.name}": {{"input": 2, "output": 8}}}}, for a million tokens.'
                )
            if self.batch and not isinstance(model, Claude):
                raise PromptlabError(f"batch=True is for Anthropic models, not {model.name}.")
        return model

    def calls(self, wanted: Iterable[tuple[Variant, Messages, int]]) -> list[Call]:
        """A call for each variant, messages and repeat, with its reply if that is cached.

        Identical requests share one `Call`.
        """
        calls, distinct = [], dict[str, Call]()
        for variant, messages, repeat in wanted:
            model = self.model(variant)
            call = Call(model, model.request(variant, messages), None)
            if self._cache and (identity := model.identity):
                # Below the top level, order is kept: a schema's order of fields shapes the reply.
                whole = json.dumps([identity, model.name, sorted(call.request.items()), repeat])
                call.key = sha256(whole.encode()).hexdigest()
                call = distinct.setdefault(call.key, call)
            calls.append(call)
        if self._cache and not self._fresh:
            for key, reply in self._cache.get(list(distinct)):
                call = distinct[key]
                call.reply = call.model.priced(reply) if isinstance(call.model, Hosted) else reply
        return calls

    def prepare(self, calls: Sequence[Call]) -> None:
        """Refuse, before any is made, calls that lack a key or a model, or are in a batch."""
        by_model = defaultdict(list)
        for call in unanswered(calls):
            by_model[call.model].append(call)
        for model, own in by_model.items():
            model.prepare([call.request for call in own])
            if self._cache and isinstance(model, Claude) and not self.batch:
                owed = {key for batch in self._cache.batches(model.identity) for key in batch.keys}
                if count := sum(call.key in owed for call in own):
                    raise PromptlabError(
                        f"{count:,} of these calls are already paid for in a submitted batch. "
                        "Run with batch=True to collect them."
                    )

    def make(self, calls: Sequence[Call], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Give every call its reply, storing each as it arrives."""
        at_once, local, batched = [], defaultdict(list), defaultdict(list)
        for call in unanswered(calls):
            if isinstance(call.model, LocalModel):
                local[call.model].append(call)
            elif self.batch and isinstance(call.model, Claude):
                batched[call.model.identity].append(call)
            else:
                at_once.append(call)
        if at_once:
            dispatch = Dispatch(at_once, self._done, self._commit, self.budget, self.limits)
            self.concurrency = max(self.concurrency, dispatch.workers)
            wait_for(dispatch.run(), threads=dispatch.workers, meanwhile=meanwhile)
        if batched and self._cache:
            from promptlab.models.batches import Batches

            for own in batched.values():
                batches = Batches(own, self._done, self.budget, self._cache)
                wait_for(batches.run(), meanwhile=meanwhile)
        for model, own in local.items():
            for replies in model.generate([call.request for call in own]):
                for position, reply in replies:
                    self._done(own[position], reply._replace(served_at=now()))
                self._commit()
                meanwhile()

    def _commit(self) -> None:
        if self._cache:
            self._cache.commit()

    def _done(self, call: Call, reply: Reply) -> None:
        text = reply.error or reply.output or ""
        if (clean := without(self._secrets, text)) != text:
            reply = reply._replace(error=clean) if reply.error else reply._replace(output=clean)
        if self._cache and call.key and reply.error is None and not reply.cached:
            self._cache.put(call.key, reply)
        call.answer(reply)
        self.finished += 1


def unanswered(calls: Sequence[Call]) -> list[Call]:
    """The distinct calls that have no reply yet, in order."""
    return [call for call in dict.fromkeys(calls) if call.reply is None]
