"""Scorers for JSON replies and for categories."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from promptlab.errors import PromptlabError, listed
from promptlab.scorers.base import Answer, Score
from promptlab.scorers.builtin import Builtin, references, texts
from promptlab.scorers.text import folded, words
from promptlab.values.cases import Case
from promptlab.values.extract import extractor, json_in
from promptlab.values.schema import violation_finder
from promptlab.values.variant import Variant

_FOR_OTHER_SCORERS = {
    "expected_sources", "must_contain", "forbidden_terms", "should_refuse", "expected_tools",
    "forbidden_tools",
}  # fmt: skip
_ABSENT = object()


def violation(value: Any, schema: Mapping[str, Any]) -> str | None:
    """The first way in which a value breaks a JSON Schema, if it does."""
    return violation_finder(schema, "The schema")(value)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


class JsonValid(Builtin):
    """Whether the whole reply parses as JSON. `strict=False` allows prose or a fence around it."""

    name: str = "json_valid"
    strict: bool = True

    def score(self, answer: Answer) -> Score:
        # A variant that extracts a field has its JSON in the reply, not in the answer.
        by_field = answer.variant and (answer.variant.extract or "").startswith("$.")
        text = (answer.reply.output or "") if by_field else answer.text
        try:
            value = json.loads(text, parse_constant=_no_constant) if self.strict else json_in(text)
        except (ValueError, RecursionError) as error:
            return self.verdict("invalid_json", str(error))
        return self.verdict("schema_violation" if (why := self.fault(value, answer)) else None, why)

    def fault(self, value: Any, answer: Answer) -> str | None:
        """What is wrong with the parsed reply."""
        return None


class JsonSchema(JsonValid):
    """Whether the reply is JSON that meets `schema`, by default its variant's `output_schema`."""

    name: str = "json_schema"
    schema: Mapping[str, Any] | None = None

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        for variant in variants or (None,):
            violation(None, self._schema(variant))

    def fault(self, value: Any, answer: Answer) -> str | None:
        return violation(value, self._schema(answer.variant))

    def _schema(self, variant: Variant | None) -> Mapping[str, Any]:
        schema = self.schema or (variant and variant.output_schema)
        if not isinstance(schema, Mapping):
            raise PromptlabError(
                f"{self.name} has no schema for {(variant and variant.name) or 'these outputs'}. "
                "Give the variant an output_schema, or pass a dict as json_schema(schema=...)."
            )
        return schema


class FieldMatch(Builtin):
    """The share of the expected object's fields that the reply's JSON gets right.

    Fields that are not expected are ignored, at any depth. `fields` narrows it to some of them.

    >>> field_match('{"a": 1, "b": 2, "c": 3}', Case("1", {}, {"a": 1, "b": 5}))
    0.5
    """

    needs_expected = True
    name: str = "field_match"
    fields: Sequence[str] = ()

    def target(self, case: Case) -> list[dict[str, Any]]:
        found = []
        for one in case.expected if isinstance(case.expected, list) else [case.expected]:
            try:
                names = (one := json.loads(one) if isinstance(one, str) else one).keys()
            except ValueError, AttributeError:
                raise PromptlabError(
                    f"{self.name} needs a JSON object, and case {case.id!r} expects "
                    f"{case.expected!r:.80}. For plain text, use exact_match."
                ) from None
            kept = names & texts(self.fields) if self.fields else names - _FOR_OTHER_SCORERS
            found += [{name: one[name] for name in names if name in kept}] if kept else []
        return found

    def score(self, answer: Answer) -> Score:
        if not (expected := self.target(answer.case)):
            return Score(None)
        try:
            given = json_in(answer.text)
        except ValueError:
            return Score(0.0, "invalid_json")
        best = max((dict(_fields(given, one)) for one in expected), key=_share)
        wrong = [path for path, right in best.items() if not right]
        return Score(_share(best), *(("wrong_field", f"Wrong: {listed(wrong)}") if wrong else ()))


def _share(fields: dict[str, bool]) -> float:
    return sum(fields.values()) / len(fields)


def _fields(given: Any, expected: Any, path: str = "") -> Iterator[tuple[str, bool]]:
    if isinstance(expected, Mapping) and expected:
        for key, value in expected.items():
            inner = given.get(key, _ABSENT) if isinstance(given, dict) else _ABSENT
            yield from _fields(inner, value, f"{path}.{key}" if path else key)
    elif isinstance(expected, list):
        alike = isinstance(given, list) and len(given) == len(expected)
        pairs = zip(given, expected, strict=True) if alike else ()
        yield path, alike and all(right for pair in pairs for _, right in _fields(*pair))
    elif isinstance(expected, str) and isinstance(given, str):
        yield path, folded(given).strip() == folded(expected).strip()
    else:
        yield path, given == expected and isinstance(given, bool) == isinstance(expected, bool)


def category(text: str) -> str:
    """A category's name in the form by which it is compared."""
    return " ".join(words(text))


def categories(text: str, case: Case, field: str | None) -> tuple[str, str]:
    """The expected category and the one given. An accepted alternative counts as the first."""
    expected = references(case, field or "answer")
    if field and "{" in text:
        text = extractor(f"$.{field}")(text) or ""
    return expected[0], expected[0] if category(text) in map(category, expected) else text


class Classifying(Builtin):
    """A scorer of categories. `field` names the one that holds them in JSON replies."""

    needs_expected = True
    field: str | None = None

    def target(self, case: Case) -> str:
        return categories("", case, self.field)[0]


class CategoryRecall(Classifying):
    """A column for each category, such as `recall_refund`, so that a gate can guard each one."""

    name: str = "recall"

    def score(self, answer: Answer) -> Score:
        expected, given = categories(answer.text, answer.case, self.field)
        column = f"{self.name}_{category(expected).replace(' ', '_')}"
        return Score({column: given == expected}, None if given == expected else "wrong_answer")


class ErrorCost(Classifying):
    """What each mistake costs; lower is better. A right answer costs 0, and an unlisted mistake 1.

    `costs` maps an expected category to the cost of missing it, or to a cost for each wrong one.

    >>> cost = error_cost(costs={"urgent": 10, "spam": {"urgent": 3}})
    >>> cost("urgent", Case("1", {}, "spam"))
    3.0
    """

    name: str = "error_cost"
    costs: Mapping[str, float | Mapping[str, float]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.lower_is_better = (self.name,)
        self._table: dict[tuple[str, str | None], float] = {}
        for expected, row in (self.costs or {}).items():
            for given, cost in row.items() if isinstance(row, Mapping) else [(None, row)]:
                if isinstance(expected, tuple) or not isinstance(cost, int | float) or cost < 0:
                    raise PromptlabError(
                        f"costs has {expected!r}: {row!r}. Write it like "
                        '{"urgent": 10, "spam": {"urgent": 3}}, with no cost below 0.'
                    )
                wrong = None if given is None else category(str(given))
                self._table[category(str(expected)), wrong] = cost

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        super().check(cases, variants)
        known = {category(self.target(case)) for case in cases}
        if self.costs and not known & {expected for expected, _ in self._table}:
            raise PromptlabError(
                f"costs names {listed(self.costs)}, but the cases expect {listed(sorted(known))}."
            )

    def score(self, answer: Answer) -> Score:
        expected, given = map(category, categories(answer.text, answer.case, self.field))
        if expected == given:
            return Score(0.0)
        cost = self._table.get((expected, given), self._table.get((expected, None), 1))
        return Score(float(cost), "wrong_answer")


json_valid, json_schema, field_match = JsonValid(), JsonSchema(), FieldMatch()
category_recall, error_cost = CategoryRecall(), ErrorCost()
