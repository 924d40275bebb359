"""Optional dependencies, and the command that adds a missing one."""

from importlib import import_module
from typing import Any

from promptlab.errors import PromptlabError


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
