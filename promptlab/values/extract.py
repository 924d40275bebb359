"""Picking the answer out of a reasoned reply."""

import json
import re
from collections.abc import Callable
from typing import Any

from promptlab.errors import PromptlabError

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r'\{\s*["}]')
_MOST_BROKEN = 1000  # each failure costs time in proportion to the whole reply


def extractor(rule: str | None) -> Callable[[str], str | None]:
    """A function from a reply to its answer, or to None if the reply has none.

    A rule is a tag (`"<answer>"`), a JSON field (`"$.result.label"`), or a regular expression
    whose first group, or else whole match, is the answer. Of several matches the last counts.
    """
    if rule is None:
        return lambda output: output
    if rule.startswith("$."):
        path = rule[2:].split(".")
        return lambda output: _field(output, path)
    if re.fullmatch(r"\w*", rule):  # as a pattern, a bare word would make itself every answer
        raise PromptlabError(
            f'extract={rule!r} is unclear. Write "<{rule}>" for a tag, or "$.{rule}" for a field.'
        )
    if re.fullmatch(r"<[\w-]+>", rule):
        rule = f"(?s){rule}((?:(?!{rule}).)*?)</{rule[1:]}"
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise PromptlabError(
            f"extract={rule!r} is not a regular expression ({error}). "
            'Give a pattern, a tag such as "<answer>", or a JSON field such as "$.label".'
        ) from error

    def last(output: str) -> str | None:
        found = [match[min(pattern.groups, 1)] for match in pattern.finditer(output)]
        return found[-1].strip() if found and found[-1] is not None else None

    return last


def json_in(output: str) -> Any:
    """The JSON in a reply: all of it, else its last code block, else its last top-level object.

    Raises:
        ValueError: If it holds none.
    """
    for text in (output, *reversed(_FENCED.findall(output))):
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            continue
    found, end, broken = [], 0, 0
    while broken < _MOST_BROKEN and (opening := _OPENING.search(output, end)):
        try:
            value, end = json.JSONDecoder().raw_decode(output, opening.start())
            found.append(value)
        except json.JSONDecodeError as error:
            end, broken = error.pos, broken + 1  # a whole object inside a broken one is no answer
        except RecursionError:
            break
    if not found:
        raise ValueError("the reply holds no JSON")
    return found[-1]


def _field(output: str, path: list[str]) -> str | None:
    try:
        value = json_in(output)
        for step in path:
            value = value[int(step)] if isinstance(value, list) else value[step]
    except ValueError, LookupError, TypeError:
        return None
    if value is None:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
