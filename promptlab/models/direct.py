"""Calling a variant once, as an application does: no cache and no MLflow."""

import asyncio
from collections.abc import Mapping
from typing import Any

from promptlab.content import plain
from promptlab.errors import PromptlabError
from promptlab.models.base import Call, Request
from promptlab.models.budget import Budget
from promptlab.models.dispatch import Dispatch, Limits
from promptlab.models.function import FunctionModel
from promptlab.models.hosted import Hosted
from promptlab.models.providers import model_for
from promptlab.models.session import Session
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant


def sdk_arguments(variant: Variant, messages: Messages) -> Request:
    """What to pass to the provider's SDK to send what `run` would."""
    model = model_for(variant)
    model.check(variant)
    request: Request = plain(model.request(variant, messages))
    return model.sdk_arguments(request) if isinstance(model, Hosted) else request


def reply_to(variant: Variant, inputs: Mapping[str, Any]) -> Reply:
    """One reply with its tokens, latency and cost, or its error. Nothing is cached or logged."""

    session = Session(None, Budget(), Limits())
    calls = session.calls([(variant, variant.render(**inputs), 0)])
    session.prepare(calls)
    session.make(calls)
    return calls[0].reply or Reply(error="No reply.")


def call(variant: Variant, inputs: Mapping[str, Any]) -> str:
    """The answer to these inputs."""
    return _answer(variant, reply_to(variant, inputs))


async def acall(variant: Variant, inputs: Mapping[str, Any]) -> str:
    """As `call`, on the caller's event loop. Retrieval and local models run in a thread."""
    model = model_for(variant)
    if not isinstance(model, Hosted | FunctionModel):
        return await asyncio.to_thread(call, variant, inputs)
    model.check(variant)
    request = model.request(variant, await asyncio.to_thread(variant.render, **inputs))
    model.prepare([request])
    replies: list[Reply] = []
    calls = [Call(model, request, None)]
    await Dispatch(calls, lambda _, r: replies.append(r), lambda: None, Budget(), Limits()).run()
    return _answer(variant, replies[0])


def _answer(variant: Variant, reply: Reply) -> str:
    if reply.output is None:
        raise PromptlabError(f"The call to {variant.content['model']} failed: {reply.error}")
    if (answer := variant.answer(reply.output)) is None:
        raise PromptlabError(f"The reply has no {variant.extract}: {reply.output!r:.300}")
    return answer
