"""Finding credentials in text before it is written down. Nothing is verified over a network."""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from promptlab.errors import PromptlabError

# Two flag ordinary capitals and addresses, and `find_personal` covers the third.
_SKIPPED = ("ArtifactoryDetector", "IPPublicDetector", "OpenAIDetector")
_ASSIGNED = (
    r"(?i)(?:password|passwd|secret|api[_-]?key|access[_-]?token|authorization)[\"']? ?[:=] ?[\"']?"
    r"(?:bearer )?(?=[^\s{}]{0,80}\d)(?=[^\s{}]{0,80}[a-z])[\w!@#%^&*+/=-]{12}"
)


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    found = [
        (kind, pattern)
        for kind, plugin in get_mapping_from_secret_type_to_class().items()
        if plugin.__name__ not in _SKIPPED
        for pattern in getattr(plugin(), "denylist", ())
    ]
    return [*found, ("Password or token", re.compile(_ASSIGNED, re.ASCII))]


def texts(data: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each piece of text in JSON data, after the path to it."""
    if isinstance(data, str):
        yield place, data
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from texts(item, f"{place}.{key}".lstrip("."))


def find_secret(data: Any) -> str | None:
    """The kind and place of a secret in JSON data, never the secret itself."""
    from promptlab.scorers.personal import find_personal

    pieces = [(place, f"{place}: {text}") for place, text in texts(data)]
    for place, text in pieces:
        if any(kind == "api_key" for kind, _ in find_personal(text)):
            return f"{place} holds what looks like a secret (API key)"
    whole = "\n".join(text for _, text in pieces)
    keys = [
        (f"Value of {name}", re.compile(re.escape(value)))
        for name, value in os.environ.items()
        if name.endswith(("_API_KEY", "_TOKEN")) and len(value) >= 16
    ]
    for kind, pattern in [*keys, *_patterns()]:
        if _occurs(pattern, whole):
            for place, text in pieces:
                if _occurs(pattern, text):
                    return f"{place} holds what looks like a secret ({kind})"
    return None


def _occurs(pattern: re.Pattern[str], text: str) -> bool:
    """Search in overlapping windows, since some of the library's patterns are quadratic."""
    return any(pattern.search(text, at, at + 2500) for at in range(0, len(text), 2000))


def refuse_secrets(data: Any) -> None:
    """Stop before a secret reaches a file that goes into git."""
    if found := find_secret(data):
        raise PromptlabError(
            f"Nothing was written: {found}. Take it out; keys belong in environment variables."
        )
