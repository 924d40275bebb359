"""A Hugging Face model on this machine. torch loads only when there is something to generate."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from promptlab.content import plain
from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.models.base import Model, Request
from promptlab.store.weights import Weights, find_weights
from promptlab.validation import check_number
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant

if TYPE_CHECKING:
    from promptlab.models.local_engine import Engine

MAX_TOKENS = 512
_NUMBERS = {  # the least, the most, and whether it is whole
    "max_tokens": (1, math.inf, True),
    "temperature": (0, 100, False),
    "top_p": (0, 1, False),
    "top_k": (1, math.inf, True),
    "seed": (-math.inf, math.inf, True),
}


class LocalModel(Model):
    """A causal or seq2seq model, named by hub id, `id@revision` or folder."""

    parameters = (*_NUMBERS, "stop_sequences")

    @cached_property
    def _weights(self) -> Weights:
        return find_weights(self.name)

    @property
    def identity(self) -> str:
        """The name with the commit that it resolves to, or with a hash of the folder's files."""
        name = self._weights.source if isinstance(self._weights.source, str) else self.name
        return f"{name}@{self._weights.revision}"

    def check(self, variant: Variant) -> None:
        super().check(variant)
        for name in ("tools", "output_schema", "endpoint"):
            if getattr(variant, name):
                raise PromptlabError(
                    f"Local model {self.name} cannot honour {name}. Remove it, or serve the model "
                    'with vLLM or llama.cpp and name it "openai:ID".'
                )
        for name, value in variant.parameters.items():
            place = f"{name} of model {self.name}"
            if name in _NUMBERS:
                least, most, whole = _NUMBERS[name]
                check_number(place, value, least, most, whole=whole)
            elif not (isinstance(value, list) and all(v and isinstance(v, str) for v in value)):
                raise PromptlabError(f"{place} is {value!r}. Make it a list of texts, none empty.")

    def request(self, variant: Variant, messages: Messages) -> Request:
        return {"messages": messages, "max_tokens": MAX_TOKENS, **plain(variant.parameters)}

    def prepare(self, requests: Collection[Request]) -> None:
        shapes = {tuple(turn["role"] for turn in each["messages"]): each for each in requests}
        for request in shapes.values():  # a chat template may refuse a role, or an order of turns
            self._engine().encode(request["messages"])

    def generate(self, requests: Sequence[Request]) -> Iterator[list[tuple[int, Reply]]]:
        """Answer every request, yielding each finished batch as (position, reply) pairs."""
        if requests:
            yield from self._engine().generate(requests, self.identity)

    def _engine(self) -> "Engine":
        require("torch", "local")
        require("transformers", "local")
        from promptlab.models.local_engine import engine

        return engine(self._weights)
