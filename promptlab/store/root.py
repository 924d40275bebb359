"""Where a lab keeps its files."""

import os
import subprocess
from contextlib import suppress
from getpass import getuser
from pathlib import Path

from promptlab.files.text import explained


def find_root(root: str | os.PathLike[str] | None = None) -> Path:
    """`root`, else `PROMPTLAB_HOME`, else the nearest folder up with `prompts/`, else this one."""
    if given := root or os.environ.get("PROMPTLAB_HOME"):
        return Path(given).expanduser().resolve()
    here = Path.cwd()
    return next((up for up in (here, *here.parents) if (up / "prompts").is_dir()), here)


def state_dir(root: Path | None = None) -> Path:
    """The lab's `.promptlab/` folder, made on first use and ignored by git."""
    folder = (root or find_root()) / ".promptlab"
    if not (folder / ".gitignore").exists():
        with explained(f"create {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    return folder


def git(root: Path, *arguments: str) -> str | None:
    """What a git command prints in the lab, or None if it fails or there is no git."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return done.stdout.decode(errors="replace").rstrip("\n")


def root() -> Path:
    """The lab's root: the folder that holds `prompts/` and `.promptlab/`."""
    return find_root()


def user_name(root: Path) -> str:
    """Who is at work in a lab: git's `user.name`, else the login name."""
    with suppress(OSError, KeyError):
        return git(root, "config", "user.name") or getuser()
    return "unknown"
