"""A user's function as a model."""

import asyncio
import inspect
import time
from annotationlib import Format
from collections.abc import Callable
from functools import cached_property
from typing import Any

from promptlab.content import encodable, now
from promptlab.errors import PromptlabError, listed
from promptlab.models.base import Model, Request
from promptlab.values.functions import fingerprint, identify, is_unversioned
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant


class FunctionModel(Model):
    """A plain or async function from messages to text. A variant's parameters are its keywords."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(identify(function))
        self.function = function

    @cached_property
    def identity(self) -> str | None:
        # The fingerprint guards against an edit whose author forgot to raise the version.
        return None if is_unversioned(self.name) else f"{self.name}#{fingerprint(self.function)}"

    def check(self, variant: Variant) -> None:
        try:
            signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
            signature.bind([], **variant.parameters)
        except TypeError as error:
            given = (
                f" and the parameters {listed(variant.parameters)}" if variant.parameters else ""
            )
            raise PromptlabError(
                f"The model {self.name} cannot be called with messages{given}: {error}. "
                "Give the function those arguments, or remove the parameters."
            ) from None

    def request(self, variant: Variant, messages: Messages) -> Request:
        return {"messages": messages, **variant.parameters}

    async def send(self, request: Request) -> Reply:
        """Call the function, in a thread unless it is async. An exception becomes an error row."""
        keywords = dict(request)
        messages = [dict(turn) for turn in keywords.pop("messages")]

        def timed() -> tuple[Any, float]:
            started = time.perf_counter()
            try:
                return self.function(messages, **keywords), time.perf_counter() - started
            except StopIteration as error:  # a future cannot carry this one
                raise RuntimeError("the function raised StopIteration") from error

        try:
            is_async = inspect.iscoroutinefunction(self.function)
            output, seconds = timed() if is_async else await asyncio.to_thread(timed)
            if inspect.isawaitable(output):
                started = time.perf_counter()
                output, seconds = await output, seconds + time.perf_counter() - started
        except Exception as error:
            return Reply(error=encodable(f"{type(error).__name__}: {error}")[:500])
        if not isinstance(output, str):
            return Reply(error=f"The function returned {type(output).__name__}, not text.")
        return Reply(
            encodable(output),
            None,
            "end_turn",
            seconds * 1000,
            served_model=self.name,
            served_at=now(),
        )
