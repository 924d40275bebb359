"""The release file: which keys it has, and how it is read and amended."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from promptlab.errors import PromptlabError, unknown
from promptlab.files.documents import MAX_YAML_BYTES, dump_yaml, parse_yaml, read_yaml
from promptlab.files.text import read_text, write_text
from promptlab.validation import Kinds, check_format, checked

Record = dict[str, Any]

FORMAT = 1
STAGES = ("draft", "review", "staging", "production", "archived")
VERSION = re.compile(r"(0|[1-9]\d{0,8})\.(0|[1-9]\d{0,8})\.(0|[1-9]\d{0,8})", re.ASCII)


CONTENT: Kinds = {
    "model": str, "endpoint": str, "parameters": dict, "contract": str, "syntax": str,
    "system": str, "template": (str, list), "extract": str, "retriever": dict, "shots": int,
    "input_schema": dict, "output_schema": dict, "tools": list, "guardrails": dict,
    "examples": (list, dict),
}  # fmt: skip
KEYS: Kinds = {
    "format": int, "version": str, "name": str, "status": str, "hash": str, "changelog": str,
    "reason": str, "expected_effect": str, "risk": str, "rollback_to": str, "created_at": str,
    "author": str, **CONTENT, "metrics": dict, "evidence": list, "history": list,
}  # fmt: skip


def read_document(path: Path, *versions: str) -> Any:
    """A YAML file in a format that this promptlab knows, with `versions` spelt in full."""
    data = read_yaml(path)
    if not isinstance(data, dict):
        return data
    check_format(data, FORMAT, path)
    for key in versions:
        if data.get(key) is not None and not VERSION.fullmatch(str(data[key])):
            raise PromptlabError(
                f"In {path}, {key} is {read_yaml(path, verbatim=True)[key]!s:.60}. "
                'Write MAJOR.MINOR.PATCH in quotes, such as "1.10.0".'
            )
    return data


def read_record(path: Path) -> Record:
    """The keys of a release file."""
    data = read_document(path, "version", "rollback_to")
    record = checked(data, KEYS, path, "version", "model", "template")
    if path.name != f"v{record['version']}.yaml":
        raise PromptlabError(f"{path} says version {record['version']}. Make the two agree.")
    if record.setdefault("status", "draft") not in STAGES:
        raise unknown("status", record["status"], STAGES, str(path))
    for key in ("evidence", "history"):
        if not all(isinstance(entry, dict) for entry in record.setdefault(key, [])):
            raise PromptlabError(f"In {path}, {key} holds an entry with no keys. Remove it.")
    return record


def amend(path: Path, changes: Record) -> None:
    """Set some keys of a release file in one step, leaving its other lines and comments alone."""
    text = read_text(path, MAX_YAML_BYTES).replace("\r\n", "\n")
    wanted, order = parse_yaml(text, str(path)) | changes, list(KEYS)
    for key, value in changes.items():
        lines, later = dump_yaml({key: value}), "|".join(order[order.index(key) :])
        old = re.search(rf"(?m)^{key}:.*(\n+[ -].*)*\n?", text)
        if old := old or re.search(rf"(?m)^(?=({later}):)", text):
            text = text[: old.start()] + lines + text[old.end() :]
        else:
            text += lines if text.endswith("\n") else f"\n{lines}"
    with suppress(PromptlabError):
        if parse_yaml(text, str(path)) == wanted:
            return write_text(path, text)
    return write_text(path, dump_yaml(wanted))  # a layout that cannot be amended line by line


def version_key(version: str) -> tuple[int, ...]:
    """A version as numbers, so that 1.10.0 outranks 1.9.0."""
    return tuple(map(int, version.split(".")))


def storable(data: Any) -> Any:
    """Figures as plain JSON, to six significant digits, with None for those that are unknown."""
    text = json.dumps(data, default=lambda value: getattr(value, "tolist", value.__str__)())
    return json.loads(
        text,
        parse_float=lambda digits: float(f"{float(digits):.6g}"),
        parse_constant=lambda _: None,
    )
