"""OpenAI's Chat Completions API, which vLLM, Ollama and llama.cpp speak too."""

import json
from contextlib import suppress
from typing import Any

from promptlab.content import encodable, now
from promptlab.extras import require
from promptlab.models.base import Request
from promptlab.models.hosted import DEFAULT_MAX_TOKENS, Hosted
from promptlab.values.messages import Messages
from promptlab.values.reply import REFUSED, TRUNCATED, Reply
from promptlab.values.variant import Variant

_RENAMED = {"effort": "reasoning_effort", "stop_sequences": "stop"}
_STOPS = {
    "stop": "end_turn",
    "length": TRUNCATED,
    "content_filter": REFUSED,
    "tool_calls": "tool_use",
}


class Chat(Hosted):
    """A model at OpenAI, or at any compatible server."""

    provider = "openai"
    default_url = "https://api.openai.com/v1"
    path = "/chat/completions"
    limit_headers = "x-ratelimit-{figure}-{kind}"
    parameters = (
        "max_tokens", "effort", "stop_sequences", "tool_choice", "temperature", "top_p", "seed",
        "frequency_penalty", "presence_penalty", "verbosity",
    )  # fmt: skip

    @property
    def sdk(self) -> Any:
        return require("openai", "openai")

    def connect(self) -> Any:
        return self.sdk.AsyncOpenAI(**self._client_options("OpenAI-Organization", "OpenAI-Project"))

    def request(self, variant: Variant, messages: Messages) -> Request:
        request = {"model": self.name, "messages": messages, "max_tokens": DEFAULT_MAX_TOKENS}
        request |= {_RENAMED.get(name, name): value for name, value in variant.parameters.items()}
        if self.url == self.default_url or (self.at_home and self.price()):
            # OpenAI's reasoning models refuse the old name, and some other servers ignore the new.
            request["max_completion_tokens"] = request.pop("max_tokens")
        if variant.output_schema:
            form = {"name": "reply", "schema": variant.output_schema, "strict": True}
            request["response_format"] = {"type": "json_schema", "json_schema": form}
        if variant.tools:
            request["tools"] = [
                {
                    "type": "function",
                    "function": {k: tool[k] for k in ("name", "description", "strict") if k in tool}
                    | {"parameters": tool["input_schema"]},
                }
                for tool in variant.tools
            ]
        return request

    def read(self, body: Any, latency_ms: float | None) -> Reply:
        choice, usage = body["choices"][0], body.get("usage") or {}
        message, stop = choice["message"], choice.get("finish_reason")
        return Reply(
            encodable(message.get("content") or message.get("refusal") or ""),
            stop_reason=REFUSED if message.get("refusal") else _STOPS.get(stop, stop),
            latency_ms=latency_ms,
            input_tokens=usage.get("prompt_tokens"),
            output_tokens=usage.get("completion_tokens"),
            served_model=body.get("model"),
            served_at=now(),
            tool_calls=[_tool_call(c["function"]) for c in message.get("tool_calls") or ()] or None,
            cache_read_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        )


def _tool_call(function: dict[str, Any]) -> dict[str, Any]:
    given = function["arguments"]
    with suppress(TypeError, ValueError):  # broken arguments stay text, for a scorer to fail
        given = json.loads(given)
    return {"name": function["name"], "input": given}
