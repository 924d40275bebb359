"""Releases, and finding the one that a reference names."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from promptlab.display import Block, Heading, number
from promptlab.errors import PromptlabError, unknown
from promptlab.releases.folder import Folder, Root
from promptlab.releases.history import History, read_history
from promptlab.releases.package import SOURCE, read_package
from promptlab.releases.records import CONTENT, STAGES, VERSION, Record
from promptlab.values.variant import Variant

_LOOKS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Release(Variant):
    """A variant with a version: a snapshot of its file, which later changes do not reach.

    Attributes:
        status: Its stage when it was loaded, or `"source"` for a package.
        folder: The prompt that it belongs to.
        record: Every key of its file.
        notes: What the export or stage change that returned it has to say.
    """

    version: str
    status: str
    folder: Folder
    record: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def ref(self) -> str:
        """The reference that loads it."""
        return f"{self.folder.name}@{SOURCE if self.status == SOURCE else self.version}"

    @property
    def path(self) -> Path:
        """Its file."""
        return self.folder.manifest if self.status == SOURCE else self.folder.file(self.version)

    @property
    def template(self) -> str | Sequence[Mapping[str, str]]:
        """Its prompt, by the name that the file gives it."""
        return self.prompt

    @property
    def changelog(self) -> str | None:
        """What it changed."""
        return self.record.get("changelog")

    @property
    def rollback_to(self) -> str | None:
        """The version that a rollback from it restores."""
        return self.record.get("rollback_to")

    @property
    def metrics(self) -> Mapping[str, Any]:
        """Its means when it was last measured."""
        return dict(self.record.get("metrics", {}))

    @property
    def evidence(self) -> Sequence[Mapping[str, Any]]:
        """Each verdict on it, the oldest first."""
        return list(self.record.get("evidence", ()))

    def verdicts(self, *, live: bool = False) -> list[Mapping[str, Any]]:
        """The evidence that is for exactly this content: offline, or from live traffic."""
        own = (each for each in self.evidence if each.get("hash") == self.hash)
        return [each for each in own if (each.get("kind") == "live") == live]

    def history(self) -> History:
        """Who moved which version of its prompt, when and why, as the files now say."""
        return read_history(self.folder)

    def blocks(self) -> list[Block]:
        title = Heading(f"{self.folder.name} {self.version}, {self.status} ({self.hash[:12]})")
        if self.notes:
            return [title, *self.notes]
        said = [self.changelog, *map(measured, self.evidence[-3:])]
        return [title, *filter(None, said), *super().blocks()[1:]]


def load(ref: str, *, root: Root = None) -> Release:
    """A release by `name` (the one in production), `name@1.2.0` or `name@staging`.

    A package is `name@source`, and also `name` until its first export. Loading writes nothing.
    """
    name, _, wanted = ref.partition("@") if isinstance(ref, str) else (ref, "", "")
    folder = Folder.of(name, root)
    if VERSION.fullmatch(version := wanted.removeprefix("v")):
        if not folder.file(version).exists() and folder.manifest.exists():
            record = read_package(folder)
            if record["version"] == version:
                return build(folder, record)
        return build(folder, folder.record(version))
    if wanted == SOURCE or (not wanted and folder.manifest.exists() and not folder.versions()):
        return build(folder, read_package(folder))
    if (stage := wanted or "production") not in STAGES:
        raise unknown("version or stage", wanted, [*STAGES, SOURCE, *folder.versions()], name)
    for _look in range(_LOOKS):
        if found := next(folder.staged(stage), None):
            return build(folder, found)
        time.sleep(0.005)  # a stage change may have passed between two of the files
    versions = folder.versions()
    raise PromptlabError(
        f"{name} has no release in {stage}. "
        + (f"Promote one, or load one by its version: {name}@{versions[0]}." if versions else "")
        + ("" if versions else f"Export one, or write {folder.file('1.0.0')}.")
    )


def build(folder: Folder, record: Record, *, verify: bool = True) -> Release:
    """The release that a record describes. With `verify`, one edited after export is refused."""
    content = {key: record[key] for key in CONTENT if key in record}
    content["prompt"] = content.pop("template")
    path = folder.manifest if record["status"] == SOURCE else folder.file(record["version"])
    try:
        release = Release(
            **Variant.arguments(content, folder.root),
            name=record.get("name", folder.name),
            origin=folder.name,
            version=record["version"],
            status=record["status"],
            folder=folder,
            record=record,
        )
    except PromptlabError as error:
        raise PromptlabError(f"{path}: {error}") from error
    if verify and ("hash" in record or "format" in record) and record.get("hash") != release.hash:
        raise PromptlabError(
            f"{path} was edited after it was exported: its content no longer matches its hash. "
            "Restore the file from git, then make the change with release.replace(...) and export "
            "that as a new version."
        )
    return release


def measured(evidence: Mapping[str, Any]) -> str:
    """One verdict of a release's evidence, in a sentence."""

    def figure(key: str, sign: str = "") -> str:
        value = evidence.get(key)
        return number(value, sign) if isinstance(value, int | float) else "unknown"

    text = f"{evidence.get('metric', 'Live traffic')}"
    text += f" {figure('mean')}" if "mean" in evidence else ""
    if evidence.get("diff") is not None:
        against = evidence.get("baseline_version") or "its baseline"
        text += f", {figure('diff', '+')} against {against}"
        text += f" (interval {figure('low', '+')} to {figure('high', '+')})"
    if evidence.get("n"):
        text += f" on {evidence['n']} {'users' if evidence.get('kind') == 'live' else 'cases'}"
    return f"{text}: {evidence.get('outcome')}{', void' if evidence.get('void') else ''}."


def every_release(folder: Folder) -> Iterator[tuple[str, Release | PromptlabError]]:
    """Each version, the highest first, then any package: as a release, or why it is not one."""
    for version in folder.versions() + ([SOURCE] if folder.manifest.exists() else []):
        try:
            record = read_package(folder) if version == SOURCE else folder.record(version)
            yield version, build(folder, record)
        except PromptlabError as error:
            yield version, error
