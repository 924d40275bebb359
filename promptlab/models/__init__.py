"""Calling models. This module is what a variant reaches when it is called."""

import asyncio
from collections.abc import Mapping
from typing import Any

from promptlab.errors import PromptlabError
from promptlab.models.base import Model, Request
from promptlab.models.chat import Chat
from promptlab.models.claude import Claude
from promptlab.models.function import Function
from promptlab.models.hosted import Hosted
from promptlab.values.functions import resolve
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant, plain


def model_for(variant: Variant) -> Model:
    """The model that a variant names."""
    if callable(variant.model):
        return Function(variant.model)
    provider, _, name = variant.model.partition(":")
    if provider == "python":
        return Function(resolve(variant.model))
    if provider == "local":
        from promptlab.models.local import LocalModel

        return LocalModel(name)
    return (Claude if provider == "anthropic" else Chat)(name, variant.endpoint)


def sdk_arguments(variant: Variant, messages: Messages) -> Request:
    """What to pass to the provider's SDK to send what `run` would."""
    model = model_for(variant)
    model.check(variant)
    request: Request = plain(model.request(variant, messages))
    return model.sdk_arguments(request) if isinstance(model, Hosted) else request


def reply_to(variant: Variant, inputs: Mapping[str, Any]) -> Reply:
    """One reply with its tokens, latency and cost, or its error. Nothing is cached or logged."""
    from promptlab.models.session import Budget, Limits, Session  # type: ignore[attr-defined]

    session = Session(None, Budget(), Limits())
    calls = session.calls([(variant, variant.render(**inputs), 0)])
    session.prepare(calls)
    session.make(calls)
    return calls[0].reply or Reply(error="No reply.")


def call(variant: Variant, inputs: Mapping[str, Any]) -> str:
    """The answer to these inputs."""
    reply = reply_to(variant, inputs)
    if reply.output is None:
        raise PromptlabError(f"The call to {variant.content['model']} failed: {reply.error}")
    if (answer := variant.answer(reply.output)) is None:
        raise PromptlabError(f"The reply has no {variant.extract}: {reply.output!r:.300}")
    return answer


async def acall(variant: Variant, inputs: Mapping[str, Any]) -> str:
    """As `call`, leaving the caller's event loop free while it retrieves and waits."""
    return await asyncio.to_thread(call, variant, inputs)
