"""Prometheus counters for logged requests. No label can take many values."""

from collections.abc import Callable
from functools import cache
from typing import Any

from promptlab.extras import require

_LABELS = ("prompt_name", "prompt_version", "traffic", "cohort", "stage")
_OUTCOMES = (
    "ok",
    "error",
    "refusal",
    "max_tokens",
    "no_answer",
    "schema_failure",
    "forbidden_tool",
)


@cache  # a registry takes each metric once, however many loggers there are
def counter(registry: Any) -> Callable[[dict[str, Any]], None]:
    """A function that counts a log row in this registry, or in the default one for True."""
    client = require("prometheus_client", "prometheus")
    place = {"registry": client.REGISTRY if registry is True else registry}
    requests = client.Counter("promptlab_requests", "Requests", (*_LABELS, "outcome"), **place)
    tokens = client.Counter("promptlab_tokens", "Tokens", (*_LABELS, "direction"), **place)
    latency = client.Histogram(
        "promptlab_latency_seconds", "Latency", _LABELS,
        buckets=(0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64), **place,
    )  # fmt: skip

    def count(row: dict[str, Any]) -> None:
        labels = [row[name] or "" for name in _LABELS]
        requests.labels(*labels, row["outcome"] if row["outcome"] in _OUTCOMES else "other").inc()
        for direction in ("input", "output"):
            tokens.labels(*labels, direction).inc(row[f"{direction}_tokens"] or 0)
        if row["latency_ms"] is not None:
            latency.labels(*labels).observe(row["latency_ms"] / 1000)

    return count
