"""What the runner needs from a kind of model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from promptlab.errors import unknown
from promptlab.values.messages import Messages
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant

Request = dict[str, Any]


class Model:
    """One model at one endpoint. Making one is free: nothing loads or connects until it is used."""

    parameters: ClassVar[Collection[str]] = ()

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def identity(self) -> str | None:
        """What decides a reply beside the request. With None, replies are not cached."""
        raise NotImplementedError

    def check(self, variant: Variant) -> None:
        """Refuse a setting that this model would reject or ignore."""
        for name in variant.parameters:
            if name not in self.parameters:
                raise unknown("parameter", name, sorted(self.parameters), f"model {self.name}")

    def request(self, variant: Variant, messages: Messages) -> Request:
        """All that is sent, as JSON content."""
        raise NotImplementedError

    def prepare(self, requests: Collection[Request]) -> None:
        """Before any call of a run is made, refuse what would stop these uncached requests."""


@dataclass(slots=True, eq=False)
class Call:
    """A request on its way to a model. `key` is its place in the cache, if it may be cached."""

    model: Model
    request: Request
    key: str | None
    reply: Reply | None = None

    def answer(self, reply: Reply) -> None:
        """Settle the call, and free the memory that its request took."""
        self.reply, self.request = reply, {}


class PassingError(Exception):
    """A failed attempt that is worth another.

    Attributes:
        busy: The service turned the call away for its load or rate limit.
        wait: The seconds that it asked for, if any.
        billable: The service may have done the work, and so may charge for it.
    """

    def __init__(
        self, cause: str, *, busy: bool = False, wait: float | None = None, billable: bool = False
    ) -> None:
        super().__init__(cause)
        self.busy, self.wait, self.billable = busy, wait, billable
