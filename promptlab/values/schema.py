"""Checking values against a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from promptlab.errors import PromptlabError


def violation_finder(schema: Mapping[str, Any], place: str) -> Callable[[Any], str | None]:
    """A function that says where and how a value first breaks the schema, if it does."""
    try:
        validator = _compiled(json.dumps(schema))
    except Exception as error:  # the library has no one class for a schema that it refuses
        cause = getattr(error, "message", error)
        raise PromptlabError(f"{place} is not a valid JSON Schema: {cause}.") from error

    def find(value: Any) -> str | None:
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
        for error in validator.iter_errors(json.loads(text)):
            path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in error.instance_path)
            return f"${path}: {error.message:.200}"
        return None

    return find


@lru_cache(maxsize=256)
def _compiled(schema: str) -> Any:
    from jsonschema_rs import validator_for

    return validator_for(json.loads(schema), offline=True)  # a `$ref` is never fetched
