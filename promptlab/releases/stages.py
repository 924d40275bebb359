"""Moving releases between stages.

Each step replaces one file whole, and the incoming release is raised before any other is
archived, so a kill at any point leaves a production release that loads.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from promptlab.content import now
from promptlab.errors import PromptlabError, unknown
from promptlab.privacy.secrets import refuse_secrets
from promptlab.releases.conditions import unmet
from promptlab.releases.contract import breaks
from promptlab.releases.folder import Folder, Root
from promptlab.releases.history import is_removal
from promptlab.releases.load import Release, build, load
from promptlab.releases.mirror import follow
from promptlab.releases.package import SOURCE
from promptlab.releases.records import STAGES, Record, amend, storable, version_key
from promptlab.store.root import user_name

_COMMIT = "Other checkouts see this only once you commit and push {}."


@dataclass(frozen=True)
class _Mover:
    folder: Folder
    by: str

    def move(self, record: Record, to: str, action: str, reason: str | None, **keys: Any) -> None:
        entry = {"at": now(), "by": self.by, "from": record["status"], "to": to, "action": action}
        history = [*record["history"], entry | ({"reason": reason} if reason else {})]
        amend(self.folder.file(record["version"]), {"status": to, **keys, "history": history})

    def others(self, stage: str, version: str) -> list[Record]:
        """The other releases in a stage. The one that is served comes last, to leave last."""
        return [each for each in self.folder.staged(stage) if each["version"] != version][::-1]


def promote(
    release: Release | str,
    to: str = "production",
    *,
    reason: str | None = None,
    override: str | None = None,
    root: Root = None,
) -> Release:
    """Move a release to a stage, if it meets that stage's conditions in gate.yaml.

    Args:
        release: A release, or a reference such as `"handbook-qa@1.1.0"`.
        to: draft, review, staging, production or archived.
        reason: Why, for the release's history.
        override: In an emergency, the reason for waiving the conditions. It is recorded.
        root: The lab that a reference is in.
    """
    if to not in STAGES:
        raise unknown("stage", to, STAGES)
    if override is not None and not (isinstance(override, str) and override.strip()):
        raise PromptlabError('An override needs a reason: override="why this cannot wait".')
    if reason or override:
        refuse_secrets({"reason": reason, "override": override})
    given = load(release, root=root) if isinstance(release, str) else release
    if not isinstance(given, Release) or given.status == SOURCE:
        raise PromptlabError("Only an exported release can be promoted. Export this first.")
    folder, mover = given.folder, _Mover(given.folder, user_name(given.folder.root))
    with folder.locked():
        record, current = folder.record(given.version), folder.production()
        incoming = build(folder, record)
        if incoming.hash != given.hash:
            raise PromptlabError(f"{given.path} has changed since it was loaded. Load it again.")
        served = current is not None and current["version"] == given.version
        if (served and to in ("review", "staging", "production")) or (
            record["status"] == to != "production"
        ):
            to, note = record["status"], f"It is in {record['status']} already."
        else:
            production = build(folder, current, verify=False) if current else None
            cause = unmet(incoming, to, production)
            if served:
                cause = "that would leave nothing in production. Promote another, or roll back."
            if cause and not override:
                raise PromptlabError(f"{incoming.ref} cannot move to {to}: {cause}")
            action = "override" if cause else "promote" if current else "first release"
            keys = {}
            if to == "production" and (current or "rollback_to" in record):
                keys["rollback_to"] = current["version"] if current else None
            action = "promote" if action == "first release" and to != "production" else action
            mover.move(record, to, action, override if cause else reason or override, **keys)
            note = f"Moved from {record['status']} to {to}{' by override' if cause else ''}."
        if to in ("staging", "production"):
            for other in mover.others(to, given.version):
                lower = "archived" if to == "production" else "review"
                mover.move(other, lower, "displace", f"Displaced by {given.version}")
        moved = build(folder, folder.record(given.version))
    return replace(moved, notes=[note, _COMMIT.format(folder.path), *follow(folder, wait=10)])


def rollback(
    name: str,
    *,
    from_version: str | None = None,
    confirm: bool = False,
    reason: str | None = None,
    root: Root = None,
) -> Release:
    """Put the production release's `rollback_to` back in production, and return it.

    The release that leaves is archived and its evidence is void.

    Args:
        name: The prompt.
        from_version: Do nothing unless this version is in production, so that a retry is safe.
        confirm: Go on across a MAJOR version or a changed contract.
        reason: Why, for the history.
        root: The lab.
    """
    folder = Folder.of(name, root)
    if reason:
        refuse_secrets({"reason": reason})
    # Read before the lock, so that two people who react at once go back one version, not two.
    leaving = folder.record(from_version) if from_version else folder.production()
    mover = _Mover(folder, user_name(folder.root))
    with folder.locked():
        current = folder.production()
        if current is None:
            raise PromptlabError(f"{name} has no release in production to roll back.")
        if leaving and leaving["version"] != current["version"]:
            note = f"Nothing was done: {leaving['version']} is not in production."
            return replace(build(folder, current), notes=[note])
        target = _target(folder, current, confirm)
        version = target["version"]
        mover.move(target, "production", "rollback", reason)
        for other in mover.others("production", version):
            void = [each | {"void": True} for each in other["evidence"]]
            why = reason or f"Rolled back to {version}"
            mover.move(other, "archived", "rollback", why, **({"evidence": void} if void else {}))
        restored = build(folder, folder.record(version))
    notes = [f"Rolled back from {current['version']} to {version}.", _COMMIT.format(folder.path)]
    return replace(restored, notes=[*notes, *follow(folder, wait=0.4)])


def _target(folder: Folder, current: Record, confirm: bool) -> Record:
    ref, version = f"{folder.name}@{current['version']}", current.get("rollback_to")
    if version in (None, current["version"]) or not folder.file(version).exists():
        raise PromptlabError(
            f"{ref} has no other release to go back to: its rollback_to is {version}. "
            "Promote the version that you want, with an override."
        )
    target = folder.record(version)
    stays = [m for m in target["history"] if "production" in (m.get("from"), m.get("to"))]
    untried = "format" in target and not stays and target["status"] != "production"
    if untried or any(map(is_removal, stays[-1:])):
        cause = "has never been in production" if untried else "was itself rolled back"
        raise PromptlabError(
            f"{ref} would go back to {version}, which {cause}. "
            "Promote the version that you want, with new evidence or an override."
        )
    restored = build(folder, target)
    changed = (
        ["MAJOR version"] if version_key(version)[0] != version_key(current["version"])[0] else []
    )
    with suppress(PromptlabError):  # a release that no longer loads is one to get away from
        changed += breaks(build(folder, current), restored)
    if changed and not confirm:
        raise PromptlabError(
            f"Going from {ref} back to {version} changes the {' and '.join(changed)}, so its "
            "callers must be rolled back too. When they are, pass confirm=True (--confirm)."
        )
    return target


def add_evidence(
    name: str, version: str, record: Mapping[str, Any], *, root: Root = None
) -> Release:
    """Append a verdict to a release's evidence, unless it has just that one already.

    A live one has `kind: "live"`, `outcome`, `baseline_hash` and its figures.
    """
    folder = Folder.of(name, root)
    refuse_secrets(entry := storable(record))
    with folder.locked():
        return append_evidence(build(folder, folder.record(version)), entry)


def append_evidence(release: Release, entry: Record, **keys: Any) -> Release:
    """As `add_evidence`, for a caller that holds the lock. `keys` are set along with it."""
    entry = entry | {"hash": release.hash}

    def same(old: Mapping[str, Any]) -> bool:
        return all(old.get(key) == value for key, value in entry.items() if key != "at")

    # A verdict that is sent again neither outlives a rollback nor overtakes a later one.
    if not any(map(same, release.evidence)):
        evidence = [*release.evidence, {"at": now(), **entry}]
        amend(release.path, {"hash": release.hash, **keys, "evidence": evidence})
    return build(release.folder, release.folder.record(release.version))
