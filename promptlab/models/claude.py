"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from typing import Any

from promptlab.content import encodable, now
from promptlab.errors import PromptlabError, unknown
from promptlab.models.base import Request
from promptlab.models.hosted import DEFAULT_MAX_TOKENS, Hosted
from promptlab.values.messages import Messages
from promptlab.values.reply import TRUNCATED, Reply
from promptlab.values.variant import Variant

STREAM_ABOVE = 21_333  # max_tokens; a longer reply could outlast an idle connection
CACHE_ABOVE = 3000  # bytes; about the shortest prefix that any model caches
_SAMPLING = ("temperature", "top_p", "top_k")
_TAKES_SAMPLING = re.compile(r"(?!claude-)|claude-(3|\w+-4(-[0-6])?(-\d{8})?$)")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_TOOL_KEYS = ("name", "description", "input_schema", "strict")


class Claude(Hosted):
    """A model at Anthropic, or at a server that speaks its API."""

    provider = "anthropic"
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    limit_headers = "anthropic-ratelimit-{kind}-{figure}"
    parameters = ("max_tokens", "effort", "thinking", "stop_sequences", "tool_choice", *_SAMPLING)

    @property
    def sdk(self) -> Any:
        import anthropic

        return anthropic

    @property
    def needs_key(self) -> bool:
        return True

    def connect(self) -> Any:
        return self.sdk.AsyncAnthropic(**self._client_options())

    def check(self, variant: Variant) -> None:
        super().check(variant)
        for name in _SAMPLING:
            if name in variant.parameters and not _TAKES_SAMPLING.match(self.name):
                raise PromptlabError(
                    f"{self.name} does not take {name}: Claude models after Opus 4.6 have no "
                    "sampling settings. Remove it; vary effort, or use repeats, instead."
                )
        if variant.parameters.get("effort", "low") not in _EFFORTS:
            raise unknown("effort", variant.parameters["effort"], _EFFORTS)
        if not isinstance(variant.parameters.get("thinking", {}), Mapping):
            raise PromptlabError('thinking should be a dict, such as {"type": "adaptive"}.')

    def request(self, variant: Variant, messages: Messages) -> Request:
        turns = _with_cache_mark(messages, variant.renderer.shared)
        request = {"model": self.name, "max_tokens": DEFAULT_MAX_TOKENS, **variant.parameters}
        request["messages"] = [turn for turn in turns if turn["role"] != "system"]
        if system := [t["content"] for t in turns if t["role"] == "system" and t["content"]]:
            blocks = [block for content in system for block in _blocks(content)]
            request["system"] = system[0] if len(system) == 1 else blocks
        output = {"effort": request.pop("effort")} if "effort" in request else {}
        if variant.output_schema:
            output["format"] = {"type": "json_schema", "schema": variant.output_schema}
        if output:
            request["output_config"] = output
        if variant.tools:
            request["tools"] = [{k: t[k] for k in _TOOL_KEYS if k in t} for t in variant.tools]
        return request

    def sdk_arguments(self, request: Request) -> Request:
        extra = {name: request[name] for name in _SAMPLING if name in request}
        known = {name: value for name, value in request.items() if name not in extra}
        return known | ({"extra_body": extra} if extra else {})

    async def post(self, client: Any, request: Request) -> tuple[Any, Mapping[str, str]]:
        if request["max_tokens"] <= STREAM_ABOVE:
            return await super().post(client, request)
        async with client.messages.stream(**self.sdk_arguments(request)) as stream:
            message = await stream.get_final_message()
        if message.stop_reason is None:
            raise EOFError("the stream ended before the reply did")
        return message.to_dict(), stream.response.headers

    def read(self, body: Any, latency_ms: float | None) -> Reply:
        blocks, usage, stop = body["content"], body["usage"], body.get("stop_reason")
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        calls = [
            {"name": b["name"], "input": b["input"]} for b in blocks if b["type"] == "tool_use"
        ]
        return Reply(
            encodable("".join(block["text"] for block in blocks if block["type"] == "text")),
            stop_reason=TRUNCATED if stop == "model_context_window_exceeded" else stop,
            latency_ms=latency_ms,
            input_tokens=usage["input_tokens"] + read + written,
            output_tokens=usage["output_tokens"],
            served_model=body.get("model"),
            served_at=now(),
            tool_calls=calls or None,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


def _blocks(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _with_cache_mark(messages: Messages, shared: Messages) -> list[dict[str, Any]]:
    """Ask the service to cache as much of the variant's shared opening as these messages have."""
    end, size = None, 0
    for position, (turn, common) in enumerate(zip(messages, shared, strict=False)):
        if not turn["content"].startswith(common["content"]):
            break
        end, size = position, size + len(common["content"].encode(errors="replace"))
    if end is None or size < CACHE_ABOVE:
        return messages
    text, cut = messages[end]["content"], len(shared[end]["content"])
    head, rest = (text[:cut], _blocks(text[cut:])) if text[cut:].strip() else (text, [])
    marked = {"type": "text", "text": head, "cache_control": {"type": "ephemeral"}}
    return [*messages[:end], messages[end] | {"content": [marked, *rest]}, *messages[end + 1 :]]
