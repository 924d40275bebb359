"""YAML and JSON, read without the surprises of either and within stated limits."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from promptlab.errors import PromptlabError
from promptlab.files.text import read_text

MAX_YAML_BYTES = 32 * 2**20
MAX_DEPTH = 64
MAX_ALIASED_NODES = 100_000

_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|[-+]?\.\d+", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NO_KEY = object()


def read_yaml(path: str | os.PathLike[str], *, verbatim: bool = False) -> Any:
    """Plain data from a YAML file. `no`, `010`, `12:30` and dates stay text.

    With `verbatim`, so does a number that would be spelt differently afterwards, such as `1.10`.
    """
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path), verbatim=verbatim)


def parse_yaml(text: str, place: str, *, verbatim: bool = False) -> Any:
    """Plain data from YAML text; see `read_yaml`."""
    try:
        return _build(
            yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), place, verbatim
        )
    except yaml.YAMLError as error:
        cause = " ".join(re.sub(r'in "<[^"]*>",', "at", str(error)).split())
        raise PromptlabError(f"{place} is not valid YAML: {cause}") from error


def _build(events: Iterator[Any], place: str, verbatim: bool) -> Any:
    """Assemble values from parser events, which lets limits apply before anything expands."""
    documents: list[Any] = []
    stack: list[list[Any]] = [[documents, _NO_KEY, None, 0]]  # container, key, anchor, first node
    anchors: dict[str, tuple[Any, int]] = {}
    nodes = aliased = 0

    def refuse(cause: str) -> PromptlabError:
        return PromptlabError(f"{place}, line {event.start_mark.line + 1}: {cause}")

    for event in events:
        anchor, size = getattr(event, "anchor", None), 1
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise refuse(f"nested more than {MAX_DEPTH} levels deep. Flatten it.")
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            stack.append([empty, _NO_KEY, anchor, nodes])
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            value, _, anchor, first = stack.pop()
            size, nodes = nodes - first + 1, first
            if isinstance(value, dict) and isinstance(value.get("<<"), dict):
                value = value.pop("<<") | value
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event.value, verbatim) if event.implicit[0] else event.value
        elif isinstance(event, yaml.AliasEvent):
            if anchor not in anchors:
                raise refuse(f"*{anchor} refers to nothing before it. Quote it if it is text.")
            value, size = anchors[anchor]
            aliased += size + (len(value) // 100 if isinstance(value, str) else 0)
            if aliased > MAX_ALIASED_NODES:
                raise refuse(f"aliases expand past {MAX_ALIASED_NODES:,} values. Remove them.")
        else:
            continue
        if anchor:
            anchors[anchor] = value, size
        nodes += size + (len(value) // 100 if isinstance(value, str) else 0)
        container, key = stack[-1][:2]
        if isinstance(container, list):
            container.append(value)
        elif key is not _NO_KEY:
            container[key] = value
            stack[-1][1] = _NO_KEY
        elif isinstance(value, dict | list):
            raise refuse("text that starts with a brace needs quotes, or a `|` block.")
        elif value in container:
            raise refuse(f"duplicate key {value!r}. Keep one.")
        else:
            stack[-1][1] = value
    if len(documents) > 1:
        raise PromptlabError(f"{place} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _scalar(text: str, verbatim: bool) -> Any:
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return _WORDS.get(text.lower(), text)
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    return text if verbatim and str(number) != text else number


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if re.search("[\x85\u2028\u2029\ufeff]", data) or _scalar(data, False) is not data:
            style = '"'  # other styles would turn these into line breaks, numbers or booleans
        elif "\n" in data:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(data: Any) -> str:
    """YAML that reads well in a pull request: block text, readable Hangul, keys in given order."""
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)


def read_json(path: str | os.PathLike[str]) -> Any:
    """The value in a JSON file."""
    return parse_json(read_text(path), str(path))


def parse_json(text: str, place: str) -> Any:
    """The value in JSON text, or an error that names the place."""
    try:
        return json.loads(text)
    except RecursionError:
        raise PromptlabError(f"{place} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise PromptlabError(f"{place} is not valid JSON: {error}.") from error


def check_depth(value: Any, place: str, room: int = MAX_DEPTH) -> None:
    """Refuse a value that is nested more than `MAX_DEPTH` levels deep."""
    if room < 0:
        raise PromptlabError(f"{place} is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            check_depth(item, place, room - 1)
