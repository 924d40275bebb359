"""What callers rely on, and the version numbers that follow from it."""

from collections.abc import Sequence
from typing import Any

from promptlab.errors import PromptlabError, unknown
from promptlab.releases.folder import Folder
from promptlab.releases.load import Release, build
from promptlab.releases.records import version_key
from promptlab.values.variant import Variant

BUMPS = ("major", "minor", "patch")


def breaks(old: Variant, new: Variant) -> list[str]:
    """The parts of the contract that differ. `{context}` is never required of a caller."""
    pairs: dict[str, list[Any]] = {
        "variables": [set(variant.variables) - {"context"} for variant in (old, new)],
        "input schema": [_rules(old.input_schema), _rules(new.input_schema)],
        "output schema": [_rules(old.output_schema), _rules(new.output_schema)],
        "consumer contract": [old.contract, new.contract],
    }
    return [part for part, (before, after) in pairs.items() if before != after]


def _rules(schema: Any) -> Any:
    """A schema without its prose, which binds nobody."""
    if isinstance(schema, list):
        return [_rules(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: sorted(map(repr, value))
        if key in ("required", "enum") and isinstance(value, list)
        else _rules(value)
        for key, value in schema.items()
        if not (key in ("title", "description", "$comment") and isinstance(value, str))
    }


def next_version(
    folder: Folder, new: Variant, bump: str | None, production: Release | None, asked: str | None
) -> str:
    """The first free version that tells callers the truth about `new`.

    `asked` is the version in a manifest, which is granted unless it understates the change.
    """
    if bump not in (None, *BUMPS):
        raise unknown("bump", bump, BUMPS)
    taken = [version_key(version) for version in folder.versions()]
    wished = version_key(asked) if asked else None
    if not taken:
        return _spelt(wished or (1, 0, 0))
    latest = build(folder, folder.record(_spelt(taken[0])), verify=False)
    # Drafts of one breaking change share its MAJOR number.
    base = next((each for each in (production, latest) if each and not breaks(each, new)), None)
    if base is None and bump in ("minor", "patch"):
        old = production or latest
        raise PromptlabError(
            f"This changes the {' and '.join(breaks(old, new))} of {old.ref}, which breaks its "
            f"callers, so it cannot be a {bump.upper()} version. Leave bump out."
        )
    if base is None or bump == "major":
        major = max(taken[0][0] + 1, wished[0] if wished else 0)
        return _spelt(wished if wished and wished[0] == major else (major, 0, 0))
    own = version_key(base.version)
    free = wished and wished not in taken and (wished[0] == own[0] or wished[0] > taken[0][0])
    if wished and free and wished > own and not bump:
        return _spelt(wished)
    if bump == "patch":
        return _spelt((*own[:2], max(each[2] for each in taken if each[:2] == own[:2]) + 1))
    return _spelt((own[0], max(each[1] for each in taken if each[0] == own[0]) + 1, 0))


def _spelt(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
