"""Refusing a setting, or a file's keys, in the same words everywhere.

Pydantic would do this, but takes longer to import than all else that `load` needs.
"""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from promptlab.errors import PromptlabError, unknown

Kind = type | tuple[type, ...]
Kinds = Mapping[str, Kind]

_WORDS: dict[type, str] = {
    str: "text, in quotes",
    dict: "a mapping",
    Mapping: "a mapping",
    list: "a list",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def check_number(
    name: str, value: Any, least: float = -math.inf, most: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse a setting that is not a finite number within these bounds."""
    number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (number and least <= value <= most and abs(value) < math.inf):
        bounds = f" from {least:,} to {most:,}" if most < math.inf else f" of {least:,} or more"
        raise PromptlabError(
            f"{name} is {value!r:.60}. Make it a {'whole number' if whole else 'number'}"
            f"{bounds if least > -math.inf else ''}."
        )


def check_kind(name: str, value: Any, kind: Kind) -> None:
    """Refuse a setting that is given, and is not of this kind. The first of several is named."""
    if value is not None and not isinstance(value, kind):
        wanted = _WORDS[kind[0] if isinstance(kind, tuple) else kind]
        raise PromptlabError(f"{name} is {value!r:.60}. It should be {wanted}.")


def checked(data: Any, kinds: Kinds, place: object, *required: str) -> dict[str, Any]:
    """A mapping less its blanks, once it has only known keys, each of its kind."""
    if not isinstance(data, Mapping):
        raise PromptlabError(f"{place} should hold keys and values, not {data!r:.60}.")
    for key, value in data.items():
        if key not in kinds:
            raise unknown("key", key, kinds, str(place))
        check_kind(f"In {place}, {key}", value, kinds[key])
    for key in required:
        if data.get(key) is None:
            raise PromptlabError(f"{place} has no {key}. Add it.")
    return {key: value for key, value in data.items() if value is not None}


def check_format(stored: Any, known: int, place: object) -> None:
    """Refuse what a later promptlab wrote, given its format or the keys that state it."""
    found = stored.get("format") if isinstance(stored, Mapping) else stored
    if isinstance(found, Real) and float(found) > known:
        raise PromptlabError(f"{place} was written by a newer promptlab. Upgrade this one.")
