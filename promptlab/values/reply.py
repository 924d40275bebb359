"""What came of one call to a model."""

from typing import Any, NamedTuple

TRUNCATED, REFUSED, NOT_RUN = "max_tokens", "refusal", "not_run"


class Reply(NamedTuple):
    """A model's reply, or the error that stands in its place. Unknown figures are None.

    Attributes:
        stop_reason: In Anthropic's words for every provider; `NOT_RUN` if the call was never made.
        latency_ms: Time of the attempt that succeeded, as measured when the reply was served.
        input_tokens: All of them, those read from or written to the provider's cache included.
        cost_usd: What serving this reply costs, whether or not it came from the lab's cache.
        tool_calls: Proposed calls, each `{"name", "input"}`. They are never executed.
    """

    output: str | None = None
    error: str | None = None
    stop_reason: str | None = None
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    served_model: str | None = None
    served_at: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    batched: bool = False
    cached: bool = False
