"""Keeping the environment's keys out of what the lab stores."""

import os
import re

_NAME = re.compile(r"(_KEYS?|_TOKEN|_SECRET|_PASSWORD)$")
_SHORTEST = 16  # anything shorter could be an ordinary word


def known_secrets() -> list[str]:
    """The values of environment variables that are named like keys."""
    values = [os.environ[name].strip() for name in os.environ if _NAME.search(name)]
    values += [pair.partition("=")[2] for pair in os.environ.get("PROMPTLAB_KEYS", "").split()]
    return [value for value in values if len(value) >= _SHORTEST]


def without(secrets: list[str], text: str) -> str:
    """Text with each secret blanked."""
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text
