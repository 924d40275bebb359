"""The one error that users see, and the wording that its messages share."""

from collections.abc import Iterable


class PromptlabError(Exception):
    """A failure that the user can mend. The message names the value, its place and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows: the message alone, with no character that could restyle it."""
        shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(self))
        return [f"PromptlabError: {''.join(shown)}"]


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
