"""The one error that users see, and the wording that its messages share."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any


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


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise PromptlabError(
            f"This needs {error.name}, which comes with promptlab's {extra!r} extra. "
            f"Run: {install_command(extra)}"
        ) from error


def install_command(extras: str) -> str:
    """The command that adds extras to this environment, from where promptlab itself came."""
    import json
    import sys
    from importlib import metadata, util
    from pathlib import Path
    from urllib.request import url2pathname

    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    pip = f"{python} -m pip install" if util.find_spec("pip") else f"uv pip install -p {python}"
    try:
        installed = metadata.distribution("promptlab-toolkit")
    except metadata.PackageNotFoundError:  # a checkout on sys.path
        return f'{pip} -e "{Path(__file__).parents[1]}[{extras}]"'
    source = json.loads(installed.read_text("direct_url.json") or "{}")
    url = source.get("url", "")
    path = url2pathname(url.removeprefix("file://"))
    if not url or (url.startswith("file:") and not Path(path).exists()):
        # The source is gone, and an index may hold a stranger's package of this name.
        needs = (line.partition(";") for line in installed.requires or ())
        wanted = (need for need, _, when in needs if any(e in when for e in extras.split(",")))
        return " ".join([pip, *(f'"{need.strip()}"' for need in wanted)])
    if source.get("dir_info", {}).get("editable"):
        return f'{pip} -e "{path}[{extras}]"'
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if inner := source.get("subdirectory"):
        url += f"#subdirectory={inner}"
    return f'{pip} "promptlab-toolkit[{extras}] @ {url}"'
