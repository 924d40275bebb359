"""What a reply costs. A price that is not known is None, never zero."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from promptlab.validation import check_number, checked
from promptlab.values.reply import Reply

BATCH_DISCOUNT = 0.5


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, reply: Reply) -> float | None:
        """Dollars for a reply's tokens."""
        if reply.input_tokens is None or reply.output_tokens is None:
            return None
        fresh = reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens
        total = (
            fresh * self.input
            + reply.cache_read_tokens * self.cache_read
            + reply.cache_write_tokens * self.cache_write
            + reply.output_tokens * self.output
        )
        return total / 1e6 * (BATCH_DISCOUNT if reply.batched else 1)


def stated_price(model: str, price: Mapping[str, float]) -> Price:
    """The price that a user gave. Cached tokens cost as much as other input unless stated."""
    place = f"the price of {model}"
    price = checked(price, dict.fromkeys(Price._fields, object), place, "input", "output")
    for name, dollars in price.items():
        check_number(f"{name} in {place}", dollars, 0)
    return Price(**{"cache_read": price["input"], "cache_write": price["input"], **price})


@lru_cache(maxsize=4096)
def listed_price(model: str, provider: str | None, url: str | None, thousands: int) -> Price | None:
    """The public price of a request with this many thousand input tokens; some rise with size.

    Reading them off once a size is a hundred times quicker than pricing each reply.
    """
    from genai_prices import Usage, calc_price

    size = 1000 * max(1, thousands)

    def rate(**tokens: int) -> float:
        usage = Usage(input_tokens=size, **tokens)
        price = calc_price(usage, model, provider_id=provider, provider_api_url=url)  # type: ignore[call-overload]
        return float(price.total_price * 1_000_000 / size)

    try:
        return Price(
            rate(),
            rate(output_tokens=size) - rate(),
            rate(cache_read_tokens=size),
            rate(cache_write_tokens=size),
        )
    except LookupError:
        return None
