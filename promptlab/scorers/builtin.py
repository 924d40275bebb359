"""What the built-in scorers share: how they take options, and where they find what is expected."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, dataclass_transform, overload

from promptlab.content import as_text, digest
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import find
from promptlab.scorers.base import Score, Scorer
from promptlab.values.cases import Case
from promptlab.values.functions import fingerprint
from promptlab.values.variant import Variant


@dataclass_transform(kw_only_default=True)
class Builtin(Scorer):
    """A scorer whose fields are its options. Calling it with some gives a copy that has them."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        options = {key: _stable(value) for key, value in self.options().items() if key != "name"}
        self.version = digest([type(self).__name__, options])[:12]

    def options(self) -> dict[str, Any]:
        """Each option and its value."""
        return {option.name: getattr(self, option.name) for option in fields(self)}  # type: ignore[arg-type]

    def target(self, case: Case) -> Any:
        """What this scorer holds an answer to. Raises if the case does not say."""

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        super().check(cases, variants)
        if all([self.target(case) == [] for case in cases]) and cases:  # noqa: C419
            raise PromptlabError(f"{self.name} applies to none of these cases. {self.__doc__}")

    def verdict(self, failure: str | None, reason: str | None = None) -> Score:
        """A pass, unless there is a failure."""
        return Score(failure is None, failure, reason if failure else None)

    @overload
    def __call__(self, **options: Any) -> Self: ...
    @overload
    def __call__(self, output: str, case: Case) -> Any: ...
    def __call__(self, output: Any = None, case: Any = None, **options: Any) -> Any:
        if case is not None and not options:
            return super().__call__(as_text(output), case)
        if output is not None:
            raise PromptlabError(
                f"Call {self.name} with (output, case) to score, or with its options by name: "
                f"{listed(self.options())}."
            )
        for key in options.keys() - self.options().keys():
            raise unknown("option", key, self.options(), self.name)
        return replace(self, **options)  # type: ignore[type-var]


def _stable(option: Any) -> Any:
    if isinstance(option, Mapping):
        return {str(key): _stable(value) for key, value in option.items()}
    if isinstance(option, set | frozenset):
        return sorted(map(str, option))
    return fingerprint(option) if callable(option) else option


def wanted(case: Case, *names: str) -> Any:
    """The first of these entries in a case's `expected` dict, else in its inputs, else None."""
    for place in (case.expected, case.inputs):
        if isinstance(place, Mapping) and (key := find(place, *names)):
            return place[key]
    return None


def texts(value: Any) -> list[str]:
    """One value, or each of several, as text. Spreadsheets turn 25 into 25.0; that is undone."""
    values = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [
        f"{one:.15g}" if isinstance(one, float) else as_text(one)
        for one in values
        if one is not None
    ]


def references(case: Case, key: str = "answer") -> list[str]:
    """The acceptable answers: `expected`, each item of it, or its entry under `key`."""
    expected = case.expected
    if isinstance(expected, Mapping):
        expected = expected.get(find(expected, key, "answer", "reference"))
    if not (found := texts(expected)):
        raise PromptlabError(
            f"Case {case.id!r} expects {case.expected!r:.80}, which holds no answer. Give text, a "
            f"list of alternatives or a dict with {key!r}; field_match compares JSON objects."
        )
    return found


def code_blocks(text: str, *languages: str) -> list[str]:
    """A reply's fenced blocks in these languages, else its unmarked ones, else all of it."""
    blocks = re.findall(r"^ {0,4}```(\w*)[^\n]*\n(.*?)(?:```[ \t\r]*$|\Z)", text, re.M | re.S)
    marked = [code for language, code in blocks if language.lower() in languages]
    return marked or [code for language, code in blocks if not language and code] or [text]
