"""JSON content as text, as plain data and as a hash, and the time that goes with it."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest(content: Any) -> str:
    """SHA-256 of JSON content, whatever the order of its keys. Stored files depend on this."""
    return hashlib.sha256(_canonical(content).encode()).hexdigest()


def as_text(value: Any) -> str:
    """A value as a model or a text scorer should see it."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def plain(content: Any) -> Any:
    """A copy of frozen content in ordinary dicts and lists."""
    return json.loads(json.dumps(content))


def encodable(text: str) -> str:
    """Text without the unpaired surrogates that no file or table can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def now() -> str:
    """The time in UTC, spelt so that later times sort later."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
