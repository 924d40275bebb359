"""One prompt's folder: its versions, their stages, and the lock on changing them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from promptlab.errors import PromptlabError, unknown
from promptlab.files.text import explained
from promptlab.releases.records import STAGES, VERSION, Record, read_record, version_key
from promptlab.store.root import find_root, state_dir

Root = str | os.PathLike[str] | None

_NAME = re.compile(r"\w[\w.-]{0,79}")
_FILES = re.compile(rf"(?m)^v({VERSION.pattern})\.yaml$", re.ASCII)
_STATUS = re.compile(rb"\nstatus: +[\"']?(\w+)")
_HEAD_BYTES = 512


@dataclass(frozen=True)
class Folder:
    """`path` holds the files of the prompt `name`, in the lab at `root`."""

    root: Path
    name: str
    path: Path

    @staticmethod
    def of(name: str, root: Root = None, *, new: bool = False) -> "Folder":
        """The folder of a prompt, which must exist unless it may be `new`."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise PromptlabError(
                f"{name!r:.100} is not a prompt's name. Give the name of a folder in prompts/: up "
                "to 80 letters, digits, dots, hyphens and underscores, with no path."
            )
        lab = find_root(root)
        if root and lab.name == "prompts" and not (lab / "prompts").is_dir():
            lab = lab.parent  # the prompts folder was given for the lab that holds it
        path = lab / "prompts" / name
        if not new and not path.is_dir():
            raise unknown("prompt", name, prompt_names(lab), str(path.parent))
        return Folder(lab, name, path)

    @property
    def gate(self) -> Path:
        """The prompt's rules, if the file exists."""
        return self.path / "gate.yaml"

    @property
    def manifest(self) -> Path:
        """The prompt's editable source, if the file exists."""
        return self.path / "manifest.yaml"

    def file(self, version: str) -> Path:
        """Where a version is kept."""
        return self.path / f"v{version}.yaml"

    def inside(self, relative: object, place: object) -> Path:
        """A file that `place` names. It may not leave the folder, by a link or otherwise."""
        with suppress(OSError, ValueError):
            path = (self.path / str(relative)).resolve()
            if path.is_relative_to(self.path.resolve()):
                return path
        raise PromptlabError(
            f"{place} names {relative!r}, which is outside {self.path}. Move the file in there."
        )

    def versions(self) -> list[str]:
        """Every version, the highest first."""
        with explained(f"read {self.path}"):
            names = os.listdir(self.path) if self.path.is_dir() else []
        return list(_ranked("\n".join(names)))

    def record(self, version: str) -> Record:
        """The keys of a version's file."""
        if not self.file(version).is_file():
            raise unknown("version", version, self.versions(), str(self.path))
        return read_record(self.file(version))

    def staged(self, stage: str) -> Iterator[Record]:
        """The releases in a stage, the highest first. A broken file in another stage is no bar."""
        folder, others = str(self.path), {other.encode() for other in STAGES if other != stage}
        for version in self.versions():
            if _stated_stage(f"{folder}/v{version}.yaml") not in others:
                record = self.record(version)
                if record["status"] == stage:
                    yield record

    def production(self) -> Record | None:
        """The release that `load` serves."""
        return next(self.staged("production"), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock of a process that is killed."""
        from filelock import FileLock

        with explained(f"change {self.path}"), FileLock(state_dir(self.root) / "releases.lock", 60):
            yield


@lru_cache(maxsize=256)
def _ranked(names: str) -> list[str]:
    return sorted((found[0] for found in _FILES.findall(names)), key=version_key, reverse=True)


def _stated_stage(path: str) -> bytes | None:
    """The status near the top of a file, unparsed, which makes passing over a file quick."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            said = _STATUS.search(b"\n" + os.read(file, _HEAD_BYTES))
        finally:
            os.close(file)
    except OSError:
        return None  # reading it in full says why
    return said[1] if said else None


def prompt_names(root: Path) -> list[str]:
    """The names of a lab's prompts."""
    found = (root / "prompts").glob("*/*.yaml")
    return sorted({path.parent.name for path in found if _NAME.fullmatch(path.parent.name)})
