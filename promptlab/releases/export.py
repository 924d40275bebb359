"""Freezing a variant as a version file, with its evidence and its changelog entry."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

from promptlab.content import now, plain
from promptlab.errors import PromptlabError
from promptlab.files.documents import MAX_YAML_BYTES, dump_yaml, parse_yaml
from promptlab.files.text import read_text, write_text
from promptlab.privacy.secrets import placed_texts, refuse_secrets
from promptlab.releases.conditions import MEASURE_AGAIN, by_own_gate
from promptlab.releases.contract import next_version
from promptlab.releases.evidence import challenger, predates_rollback, summarise, under_own_gate
from promptlab.releases.folder import Folder, Root
from promptlab.releases.load import Release, build, measured
from promptlab.releases.mirror import follow
from promptlab.releases.package import read_package
from promptlab.releases.records import FORMAT, KEYS, Record, amend
from promptlab.releases.stages import append_evidence
from promptlab.store.root import user_name
from promptlab.validation import checked
from promptlab.values.functions import is_unversioned
from promptlab.values.gate import PROMOTE
from promptlab.values.variant import Variant

if TYPE_CHECKING:
    from promptlab.decision.verdict import Verdict

_PROSE = {
    "changelog": "Change", "reason": "Reason", "expected_effect": "Expected effect", "risk": "Risk",
}  # fmt: skip


def export(
    source: "Verdict | Variant",
    *,
    name: str | None = None,
    changelog: str | None = None,
    bump: str | None = None,
    reason: str | None = None,
    expected_effect: str | None = None,
    risk: str | None = None,
    root: Root = None,
) -> Release:
    """Write `prompts/<name>/v<version>.yaml`: in review if its verdict passed, else as a draft.

    Content that is there already keeps its version, and gains the verdict as evidence.

    Args:
        source: A verdict, or a variant with none.
        name: The prompt; by default the one that the variant, or its baseline, came from.
        changelog: What changed. It goes into CHANGELOG.md with `reason`, `expected_effect`, `risk`.
        bump: `"patch"` or `"major"`. By default it is MAJOR if callers would break, else MINOR.
        root: The lab.
    """
    variant = source if isinstance(source, Variant) else challenger(source)
    folder = _folder(source, variant, name, root)
    given = _package(folder, variant)
    said = dict(zip(_PROSE, (changelog, reason, expected_effect, risk), strict=True))
    prose = {key: said[key] or given.get(key) for key in _PROSE}
    keys = checked(prose | _content(variant), KEYS, "the export") | {"hash": variant.hash}
    entry: Record = {}
    metrics: Record = {}
    notes: list[str] = []
    if not isinstance(source, Variant):
        verdict, notes = under_own_gate(source, folder)
        entry, metrics = summarise(verdict, folder)
    refuse_secrets(keys | {"evidence": entry})
    passed = entry.get("outcome") == PROMOTE and by_own_gate(folder, entry)
    author = user_name(folder.root)
    with folder.locked():
        if release := _with_hash(folder, variant.hash):
            notes.insert(0, f"This content is in {release.path} already.")
            if unsaid := {k: v for k, v in prose.items() if v and k not in release.record}:
                amend(release.path, unsaid)
                release = build(folder, folder.record(release.version))
            if entry:
                if entry["outcome"] == PROMOTE and predates_rollback(
                    verdict, release.record["history"]
                ):
                    entry["void"], passed = True, False
                    notes.append(f"This pass does not count. {MEASURE_AGAIN}")
                move = {"at": now(), "by": author, "from": "draft", "to": "review"}
                history = [*release.record["history"], move | {"action": "export"}]
                raised = passed and release.status == "draft"
                more = {"status": "review", "history": history} if raised else {}
                release = append_evidence(release, entry, metrics=metrics, **more)
        else:
            status = "review" if passed else "draft"
            keys |= {
                "name": given.get("name", folder.name),
                "status": status,
                "author": given.get("author", author),
                "metrics": metrics or None,
                "evidence": [{"at": now(), **entry, "hash": variant.hash}] if entry else None,
                "history": [{"at": now(), "by": author, "to": status, "action": "export"}],
            }
            release = _create(folder, variant, keys, bump, given.get("version"))
            notes.insert(0, f"Wrote {release.path}.")
        _log_change(release)
    if entry:
        notes.append(measured(release.evidence[-1]))
    return replace(release, notes=notes + (follow(folder, wait=10) if passed else []))


def _folder(source: Any, variant: Variant, name: str | None, root: Root) -> Folder:
    family = [variant] if source is variant else [variant, *source.results.variants.values()]
    name = name or next((each.origin for each in family if each and each.origin), None)
    if name is None:
        raise PromptlabError('Say which prompt this is: export(..., name="my-prompt").')
    homes = (each.folder.root for each in family if isinstance(each, Release))
    return Folder.of(name, root or next(homes, None), new=True)


def _package(folder: Folder, variant: Variant) -> Record:
    """The keys of the prompt's package, if this is that package's content."""
    with suppress(PromptlabError):  # there is none, or it is being edited
        if build(folder, record := read_package(folder)) == variant:
            return record
    return {}


def _content(variant: Variant) -> Record:
    content: Record = plain(variant.content)
    for place, text in placed_texts(
        {key: content.get(key) for key in ("model", "retriever", "examples")}
    ):
        if place in ("model", "retriever.function", "examples.function") and is_unversioned(text):
            raise PromptlabError(
                f"The function {text.split(':')[-1].partition('#')[0]} has no version, so a "
                'release cannot pin it. Mark it with @lab.versioned("1"), and run it again.'
            )
    content["template"] = content.pop("prompt")
    return content


def _with_hash(folder: Folder, wanted: str) -> Release | None:
    """The release with this content, preferring one that is in production."""
    found = []
    for version in folder.versions():
        text = read_text(folder.file(version), MAX_YAML_BYTES)
        if wanted in text or "\nhash: " not in text:  # one typed by hand has no hash written
            record = folder.record(version)
            if record.get("hash", wanted) == wanted and build(folder, record).hash == wanted:
                found.append(build(folder, record))
    return max(found, key=lambda release: release.status == "production", default=None)


def _create(
    folder: Folder, variant: Variant, keys: Record, bump: str | None, wished: str | None
) -> Release:
    current = folder.production()
    production = build(folder, current, verify=False) if current else None
    version = next_version(folder, variant, bump, production, wished)
    keys = keys | {
        "format": FORMAT,
        "version": version,
        "rollback_to": production and production.version,
        "created_at": date.today().isoformat(),
    }
    text = dump_yaml({key: keys[key] for key in KEYS if keys.get(key) is not None})
    try:
        if len(text.encode()) > MAX_YAML_BYTES:
            raise PromptlabError(f"it is over {MAX_YAML_BYTES // 2**20} MB")
        if build(folder, parse_yaml(text, "it"), verify=False).hash != variant.hash:
            raise PromptlabError("it holds a value that YAML does not keep, such as infinity")
    except PromptlabError as error:
        raise PromptlabError(f"Nothing was written, as it would not load again: {error}") from error
    write_text(folder.file(version), text)
    return build(folder, folder.record(version))


def _log_change(release: Release) -> None:
    """Give the release its entry in CHANGELOG.md, or fill in what its entry lacks."""
    path, record = release.folder.path / "CHANGELOG.md", release.record
    old = read_text(path).replace("\r\n", "\n") if path.exists() else "# Changelog\n"
    facts = {label: record.get(key) for key, label in _PROSE.items()}
    facts["Measured result"] = measured(release.evidence[-1]) if release.evidence else None
    facts["Rollback target"] = release.rollback_to
    if found := re.search(rf"(?ms)^## \[?v?{re.escape(release.version)}\b.*?(?=^## |\Z)", old):
        entry, (start, end) = found[0].rstrip().split("\n"), found.span()
    else:
        entry = [f"## {release.version} ({record.get('created_at', date.today())})", ""]
        start = end = first.start() if (first := re.search("(?m)^## ", old)) else len(old)
    for label, fact in facts.items():
        blank = f"- {label}: {'not stated' if label in _PROSE.values() else 'none'}"
        line = f"- {label}: {' '.join(fact.split())}" if fact else blank
        at = next((n for n, each in enumerate(entry) if each.startswith(f"- {label}: ")), None)
        if at is None:
            entry += [line] if fact or not found else []
        elif entry[at] == blank or (fact and label == "Measured result"):
            entry[at] = line
    new = "\n".join([old[:start].rstrip(), "", *entry, "", old[end:]]).strip() + "\n"
    if new != old:
        write_text(path, new)
