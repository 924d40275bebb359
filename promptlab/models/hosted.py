"""What all models behind an HTTP API share: endpoints, keys, prices and the meaning of errors."""

import asyncio
import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from promptlab.errors import PromptlabError
from promptlab.models.base import Model, PassingError, Request
from promptlab.models.prices import Price, listed_price
from promptlab.privacy.secrets import paired_keys
from promptlab.validation import check_number
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant

DEFAULT_MAX_TOKENS = 8192  # thinking counts against it
# Headers in which the SDKs describe this machine. Leaving them out also saves time on each call.
_SDK_REPORTS = (
    "Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async", "Retry-Count",
    "Timeout",
)  # fmt: skip
_SPENT = re.compile("spend.limit|insufficient_quota|credit balance|usage limit|billing_", re.I)
_SETTINGS = re.compile(
    r"\b(temperature|top_[pk]|effort|reasoning_effort|thinking|tool_choice|response_format|"
    r"output_config|prefill)\b|max_tokens: |'max_(completion_)?tokens' is not supported"
)


class Hosted(Model):
    """A model that is called through its provider's SDK.

    The provider's key, such as `OPENAI_API_KEY`, goes only to the provider's own URL, or to the one
    in `OPENAI_BASE_URL`. Any other endpoint gets only the key that `PROMPTLAB_KEYS` pairs with it.
    """

    provider: ClassVar[str]
    default_url: ClassVar[str]
    path: ClassVar[str]
    limit_headers: ClassVar[str]

    def __init__(self, name: str, endpoint: str | None = None) -> None:
        super().__init__(name)
        home = (self._setting("BASE_URL") or self.default_url).rstrip("/")
        self.url = (endpoint or home).rstrip("/")
        self.at_home = self.url == home
        self.stated_price: Price | None = None

    @cached_property
    def identity(self) -> str:
        return f"{self.provider}:{self.url}"

    @property
    def sdk(self) -> Any:
        """The provider's package."""
        raise NotImplementedError

    def read(self, body: Any, latency_ms: float | None) -> Reply:
        """The reply in a response's JSON."""
        raise NotImplementedError

    def check(self, variant: Variant) -> None:
        super().check(variant)
        check_number("max_tokens", variant.parameters.get("max_tokens", 1), 1, whole=True)
        for tool in variant.tools or ():
            if not isinstance(tool, Mapping) or not {"name", "input_schema"} <= tool.keys():
                raise PromptlabError(f"The tool {tool!r:.80} needs a name and an input_schema.")

    def prepare(self, requests: Collection[Request]) -> None:
        _ = self.sdk
        if self.at_home and not self._key and self.needs_key:
            raise PromptlabError(
                f"{self.name} needs a key. Set {self.provider.upper()}_API_KEY in the environment, "
                'or use a model that needs none, such as "local:google/flan-t5-small".'
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise PromptlabError(f"The key for {self.name} holds characters that no key has.")

    @property
    def needs_key(self) -> bool:
        """Whether a call with no key is sure to fail."""
        return self.url == self.default_url

    def sdk_arguments(self, request: Request) -> Request:
        """A request as the SDK's `create` takes it."""
        return request

    def max_tokens(self, request: Request) -> int:
        """The most output that a request can be charged for."""
        return int(request.get("max_tokens") or request["max_completion_tokens"])

    def price(self, input_tokens: int = 0) -> Price | None:
        """Its price for a request of this size."""
        seller = (self.provider, None) if self.at_home else (None, self.url)
        return self.stated_price or listed_price(self.name, *seller, -(-input_tokens // 1000))

    def priced(self, reply: Reply) -> Reply:
        """The reply with its cost."""
        price = self.price(reply.input_tokens or 0)
        cost = price.cost(reply) if price else reply.cost_usd
        return reply if cost == reply.cost_usd else reply._replace(cost_usd=cost)

    def connect(self) -> Any:
        """The SDK's async client. It must be made and closed on one event loop."""
        raise NotImplementedError

    def _client_options(self, *private_headers: str) -> dict[str, Any]:
        custom = [
            line.partition(":")[0].strip() for line in self._setting("CUSTOM_HEADERS").splitlines()
        ]
        withheld = [] if self.at_home else [*private_headers, *filter(None, custom)]
        withheld += [f"X-Stainless-{name}" for name in _SDK_REPORTS]
        return {
            "api_key": self._key or "none",
            "base_url": self.url,
            "max_retries": 0,
            "timeout": self.sdk.Timeout(None, connect=20),
            "default_headers": dict.fromkeys(withheld, self.sdk.omit),
            "http_client": self.sdk.DefaultAioHttpClient(verify=_trust(), follow_redirects=False),
        }

    async def send(
        self, client: Any, request: Request, timeout: float | None
    ) -> tuple[Reply, Mapping[str, str]]:
        """Make one attempt, and give its reply and response headers.

        Raises:
            PassingError: If another attempt may succeed.
            PromptlabError: If no call to this model can.
        """
        clock = asyncio.get_running_loop().time
        started, timeout = clock(), timeout or 60 + self.max_tokens(request) / 20
        try:
            async with asyncio.timeout(timeout):
                body, headers = await self.post(client, request)
            return self.priced(self.read(body, (clock() - started) * 1000)), headers
        except self.sdk.APIStatusError as error:
            return self.failure(error), {}
        except TimeoutError:
            raise PassingError(f"no reply within {timeout:g} s", billable=True) from None
        except Exception as error:  # a dropped connection, or a body that is not a whole reply
            from aiohttp import ClientConnectorError

            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, ClientConnectorError):
                cause = cause.__cause__
            said = self.scrubbed(f"{type(cause).__name__}: {cause}")
            raise PassingError(said, billable=not isinstance(cause, ClientConnectorError)) from None

    async def post(self, client: Any, request: Request) -> tuple[Any, Mapping[str, str]]:
        """Send a request. The SDK's untyped `post` takes a third less CPU than its `create`."""
        from httpx2 import Response

        content = json.dumps(request).encode()
        response = await client.post(self.url + self.path, cast_to=Response, content=content)
        return json.loads(response.content), response.headers

    def failure(self, error: Any) -> Reply:
        """The row for an HTTP error that concerns one call alone; any other is raised."""
        status, said = error.status_code, self.scrubbed(str(error))
        if status == 402 or (status < 500 and _SPENT.search(said)):
            problem = "The account's quota or credit is spent. Raise it"
        elif status in (401, 403):
            where = f"{self.provider.upper()}_API_KEY" if self.at_home else "PROMPTLAB_KEYS"
            problem = f"The key for {self.name} was refused. Check {where}"
        elif status == 404:
            problem = f"Unknown model {self.name!r} at {urlsplit(self.url).hostname}. Check its id"
        elif status == 400 and _SETTINGS.search(said):
            problem = f"{self.name} does not take one of the variant's settings. Change it"
        elif status in (200, 408, 409, 429) or status >= 500:  # 200: an error inside a stream
            wait = None
            with suppress(KeyError, ValueError):
                wait = max(0, float(error.response.headers["retry-after"]))
            raise PassingError(said, busy=status in (429, 529), wait=wait, billable=status == 200)
        else:
            return Reply(error=said)
        raise PromptlabError(
            f"{problem} and run again; replies so far are kept. ({said})"
        ) from None

    def scrubbed(self, text: str) -> str:
        """A service's message, cut short and without the key, which some services quote back."""
        return (text.replace(self._key, "[key]") if len(self._key) > 3 else text)[:500]

    def _setting(self, name: str) -> str:
        return os.environ.get(f"{self.provider.upper()}_{name}", "").strip()

    @cached_property
    def _key(self) -> str:
        own = self._setting("API_KEY") or self._setting("AUTH_TOKEN")
        return dict(paired_keys()).get(self.url) or (own if self.at_home else "")


@cache
def _trust() -> Any:
    """The certificates to trust, which take longer to load than the rest of a call."""
    from httpx2 import create_ssl_context

    return create_ssl_context()
