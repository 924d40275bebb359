"""Keys: the environment's own, and any that text holds. Nothing is verified over a network."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from promptlab.errors import PromptlabError

_NAMED_LIKE_A_KEY = re.compile(r"(_KEYS?|_TOKEN|_SECRET|_PASSWORD)$")
_SHORTEST = 16  # anything shorter could be an ordinary word
# Two flag ordinary capitals and addresses, and `find_personal` covers the third.
_SKIPPED = ("ArtifactoryDetector", "IPPublicDetector", "OpenAIDetector")
_ASSIGNED = (
    r"(?i)(?:password|passwd|secret|api[_-]?key|access[_-]?token|authorization)[\"']? ?[:=] ?[\"']?"
    r"(?:bearer )?(?=[^\s{}]{0,80}\d)(?=[^\s{}]{0,80}[a-z])[\w!@#%^&*+/=-]{12}"
)


def paired_keys() -> list[tuple[str, str]]:
    """Each endpoint and key in `PROMPTLAB_KEYS`."""
    pairs = (pair.partition("=") for pair in os.environ.get("PROMPTLAB_KEYS", "").split())
    return [(url.rstrip("/"), key) for url, _, key in pairs]


def known_secrets() -> dict[str, str]:
    """The values of environment variables that are named like keys, each with that name."""
    found = {os.environ[n].strip(): n for n in os.environ if _NAMED_LIKE_A_KEY.search(n)}
    found |= {key: "PROMPTLAB_KEYS" for _, key in paired_keys()}
    return {secret: name for secret, name in found.items() if len(secret) >= _SHORTEST}


def without(secrets: Iterable[str], text: str) -> str:
    """Text with each secret blanked."""
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text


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


def placed_texts(data: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each piece of text in JSON data, after the path to it."""
    if isinstance(data, str):
        yield place, data
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from placed_texts(item, f"{place}.{key}".lstrip("."))


def find_secret(data: Any) -> str | None:
    """The kind and place of a secret in JSON data, never the secret itself."""
    from promptlab.privacy.personal import find_personal

    pieces = [(place, f"{place}: {text}") for place, text in placed_texts(data)]
    known = known_secrets()
    for place, text in pieces:
        if any(kind == "api_key" for kind, _ in find_personal(text)):
            return f"{place} holds what looks like a secret (API key)"
        if name := next((name for secret, name in known.items() if secret in text), None):
            return f"{place} holds what looks like a secret (Value of {name})"
    whole = "\n".join(text for _, text in pieces)
    for kind, pattern in _patterns():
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
