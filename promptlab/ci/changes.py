"""What git knows of a prompt: which files changed since a ref, and what it was before."""

import tarfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from promptlab.content import digest
from promptlab.errors import PromptlabError
from promptlab.releases.folder import Folder
from promptlab.releases.load import Release, every_release
from promptlab.store.root import git
from promptlab.values.gate import SECTIONS, read_gate, read_section


@dataclass(frozen=True)
class Changes:
    """The files of a lab that differ from `commit`, whether or not that has been committed."""

    commit: str
    paths: frozenset[Path]

    @staticmethod
    def since(root: Path, ref: str) -> "Changes":
        """Changes since the commit at which this branch left `ref`."""
        commit = not ref.startswith("-") and git(root, "merge-base", ref, "HEAD")
        if not commit:
            raise PromptlabError(
                f"git finds no commit that {ref!r} and HEAD share in {root}. Check the name; in "
                "CI, fetch the whole history (fetch-depth: 0)."
            )
        listings = (
            git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", commit),
            git(root, "ls-files", "--others", "--exclude-standard", "-z"),
        )
        if None in listings:
            raise PromptlabError(f"git cannot list what changed in {root}. Try git status there.")
        names = "\0".join(map(str, listings)).split("\0")
        return Changes(commit, frozenset(root / name for name in names if name))

    def touch(self, path: Path) -> bool:
        """Whether this file, or any in this folder, changed."""
        return any(changed.is_relative_to(path) for changed in self.paths)

    def before(self, folder: Folder) -> tuple[list[Release], str | None]:
        """The prompt's releases at the commit, highest first, and a hash of its rules then."""
        with TemporaryDirectory() as scratch:
            archive, inner = Path(scratch, "before.tar"), f"prompts/{folder.name}"
            if git(folder.root, "archive", "-o", str(archive), self.commit, "--", inner) is None:
                return [], None  # the prompt is new
            with tarfile.open(archive) as tar:
                plain = [member for member in tar if member.isfile()]
                tar.extractall(scratch, plain, filter="data")
            then, rules = replace(folder, path=Path(scratch, inner)), None
            with suppress(PromptlabError):
                rules = rules_hash(then)
            return [r for _, r in every_release(then) if isinstance(r, Release)], rules


def rules_hash(folder: Folder) -> str | None:
    """Identifies the rules by which a prompt is promoted, checked and rolled out, if it has any."""
    if not folder.gate.exists():
        return None
    sections = [read_section(folder.gate, name) for name in SECTIONS]
    return digest([read_gate(folder.gate).content, sections])
