"""The one error that users see, and the wording that its messages share."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any


class PromptlabError(Exception):
    """A failure that the user can mend. The message names the value, its place and the remedy."""


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values and count the rest."""
    names = [repr(value) for value in values]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def unknown(kind: str, name: object, known: Iterable[object], place: str = "") -> PromptlabError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    from difflib import get_close_matches

    choices = [str(choice) for choice in known]
    near = get_close_matches(str(name), choices, n=1)
    return PromptlabError(
        f"Unknown {kind} {name!r}{f' in {place}' if place else ''}."
        + (f" Did you mean {near[0]!r}?" if near else "")
        + (f" Choose from {listed(choices, 20)}." if choices else " There are none.")
    )


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise PromptlabError(
            f"This needs {error.name}, which comes with promptlab's {extra!r} extra. "
            f'In the promptlab checkout, run: pip install ".[{extra}]"'
        ) from error
