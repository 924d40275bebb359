"""A prompt written as a package: a manifest that names the files of its parts."""

import re
from pathlib import Path
from typing import Any

from promptlab.errors import PromptlabError
from promptlab.files.documents import read_json, read_yaml
from promptlab.files.text import read_text
from promptlab.releases.folder import Folder
from promptlab.releases.records import CONTENT, Record, read_document
from promptlab.validation import Kinds, checked

SOURCE = "source"

_PASSED_ON: Kinds = {
    **{key: CONTENT[key] for key in ("syntax", "extract", "shots", "retriever", "guardrails")},
    **dict.fromkeys(("name", "author", "changelog", "reason", "expected_effect", "risk"), str),
}
_KEYS: Kinds = {
    "format": int, "release": str, "description": str, "owner": str, "prompt_file": str,
    "model": dict, "schemas": dict, "evals": dict, "compatibility": dict, "examples": str,
    "tools": (list, str), **_PASSED_ON,
}  # fmt: skip
_MODEL: Kinds = {
    "provider": str, "id": str, "temperature": (float, int), "max_output_tokens": int,
    "effort": str, "endpoint": str, "parameters": dict,
}  # fmt: skip


def read_manifest(folder: Folder) -> Record:
    """The keys of a package's manifest."""
    data = read_document(folder.manifest, "release")
    return checked(data, _KEYS, folder.manifest, "release", "model")


def eval_files(folder: Folder) -> dict[str, Path]:
    """The case sets that a package's manifest names."""
    named = read_manifest(folder).get("evals", {})
    return {name: folder.inside(path, folder.manifest) for name, path in named.items()}


def read_package(folder: Folder) -> Record:
    """A package as the keys that its release file would have."""
    manifest, place = read_manifest(folder), folder.manifest
    model = checked(manifest["model"], _MODEL, f"model of {place}", "id")
    schemas = checked(manifest.get("schemas", {}), {"input": str, "output": str}, place)
    callers = checked(manifest.get("compatibility", {}), {"consumer_contract": str}, place)
    eval_files(folder)

    def document(relative: str) -> Any:
        path = folder.inside(relative, place)
        return read_json(path) if path.suffix == ".json" else read_yaml(path)

    renamed = {"temperature": "temperature", "max_output_tokens": "max_tokens", "effort": "effort"}
    examples = folder.inside(manifest.get("examples", "examples.jsonl"), place)
    tools = manifest.get("tools")
    record = {key: manifest[key] for key in _PASSED_ON if key in manifest} | {
        "version": manifest["release"],
        "model": f"{model['provider']}:{model['id']}" if "provider" in model else model["id"],
        "endpoint": model.get("endpoint"),
        "parameters": {new: model[old] for old, new in renamed.items() if old in model}
        | model.get("parameters", {}),
        "contract": callers.get("consumer_contract"),
        "tools": document(tools) if isinstance(tools, str) else tools,
        **{f"{side}_schema": document(path) for side, path in schemas.items()},
    }
    record = checked(record, {**CONTENT, **_PASSED_ON, "version": str}, place)
    if "examples" in manifest or (examples.is_file() and examples.stat().st_size):
        record["examples"] = examples
    source = folder.inside(manifest.get("prompt_file", "prompt.md"), place)
    text = re.sub("\r\n?", "\n", read_text(source))  # git may change line ends; the prompt must not
    if not text.strip():
        raise PromptlabError(f"{source} is empty. Write the instruction in it.")
    inputs = record.get("input_schema", {}).get("properties")
    if inputs and "syntax" not in record:
        for name in re.findall(r"\{\s*(\w+)\s*\}", text):
            if name in inputs:
                raise PromptlabError(
                    f"{source} has {{{name}}}, but it is sent as it stands, with the inputs after "
                    f"it. Remove that, or add syntax: format (or jinja) to {place.name}."
                )
        text = text.replace("{", "{{").replace("}", "}}")
    return record | {"template": text, "status": SOURCE, "evidence": [], "history": []}
