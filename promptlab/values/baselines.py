"""The names by which people mark what the others are compared with."""

from collections.abc import Iterable

from promptlab.files.columns import fold

_WORDS = {"control", "baseline", "current", "production", "champion", "old", "original", "false"}


def named_baseline(names: Iterable[str]) -> str | None:
    """The one name, of variants or arms, that has a word such as `baseline`, `control` or `old`."""
    named = [name for name in names if _WORDS & set(fold(name).split("_"))]
    return named[0] if len(named) == 1 else None
