"""From inputs to chat messages: templates, retrieved context and examples."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptlab.content import as_text, digest
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import find
from promptlab.values.cases import Case
from promptlab.values.retriever import Passage, Retriever
from promptlab.values.schema import violation_finder
from promptlab.values.template import template
from promptlab.values.words import same_text

if TYPE_CHECKING:
    from promptlab.values.variant import Variant

Messages = list[dict[str, str]]


@dataclass(frozen=True, slots=True)
class Rendered:
    """The messages for one case, and the hits that went into them."""

    messages: Messages
    retrieved: Sequence[Passage] = ()


class Renderer:
    """Builds a variant's messages: system text, then examples, then the prompt."""

    def __init__(self, variant: "Variant") -> None:
        self.variant = variant
        turns = _turns(variant.prompt)
        if variant.system is not None:
            turns = [*_turns([{"role": "system", "content": variant.system}], user=False), *turns]
        self.turns = [(role, template(text, variant.syntax)) for role, text in turns]
        used = dict.fromkeys(name for _, text in self.turns for name in text.variables)
        supplied = {"context"} if variant.retriever is not None else set()
        schema = variant.input_schema or {}
        self.templated = tuple(name for name in used if name not in supplied)
        self.apart = tuple(name for name in schema.get("properties", ()) if name not in used)
        self.variables = (*self.templated, *self.apart)
        self.has_context = "context" in used
        if self.apart and isinstance(variant.prompt, str) and not self.turns[-1][1].variables:
            self.turns[-1] = ("system", self.turns[-1][1])  # the prompt is the instruction
        shots, examples = variant.shots, variant.examples
        most = 10**6 if isinstance(examples, Retriever) else len(examples or ())
        if shots is not None and shots not in range(most + 1):
            raise PromptlabError(f"shots={shots!r}, but the variant has {most} examples.")

    def render(
        self, inputs: Sequence[Mapping[str, Any]], places: Sequence[str] = ()
    ) -> list[Rendered]:
        """Messages for many sets of inputs, searching for all at once. `places` name them."""
        values = [
            self.values(given, places[n] if places else "the call")
            for n, given in enumerate(inputs)
        ]
        retrievers = self._retrievers
        if not retrievers and not self._fixed:
            return [Rendered(self._messages(one, ())) for one in values]
        queries = [self._query(one) for one in values]
        hits: list[list[Passage]] = [[] for _ in values]
        for retriever in retrievers:
            for row, found in zip(hits, retriever.search(queries), strict=True):
                row += found
        return [self._with_hits(*each) for each in zip(values, queries, hits, strict=True)]

    def values(self, inputs: Mapping[str, Any], place: str) -> dict[str, Any]:
        """The inputs that this variant sends, checked against its templates and schema."""
        for _, text in self.turns:
            text.check_doubled(inputs)
        values, missing = {}, []
        for name in self.variables:
            if (column := name if name in inputs else find(inputs, name)) is not None:
                values[name] = inputs[column]
            elif name in self.templated and name != "context":
                missing.append(name)
        if missing:
            raise PromptlabError(
                f"The template of {self.variant.name or 'the variant'} needs {listed(missing)}, "
                f"but {place} has only {listed(inputs) or 'no inputs'}. "
                "Add the input or rename the variable."
            )
        if self.variant.input_schema and (broken := self._violation(values)):
            raise PromptlabError(f"The inputs of {place} break the input schema at {broken}.")
        return {"context": ""} | values

    @cached_property
    def shared(self) -> Messages:
        """The opening that every input's messages have in common. Its last turn may be partial."""
        examples = [turn for _, turns in self._fixed[: self.variant.shots] for turn in turns]
        try:
            one, other = (
                self._messages(dict.fromkeys([*self.variables, "context"], mark), examples)
                for mark in "01"
            )
        except PromptlabError:  # a Jinja template that needs real values
            return []
        opening: Messages = []
        for turn, twin in zip(one, other, strict=True):
            if turn != twin:
                text = os.path.commonprefix([turn["content"], twin["content"]])  # noqa: RUF071
                text = text[: text.rfind("\n") + 1]
                return [*opening, turn | {"content": text}] if text.strip() else opening
            opening.append(turn)
        return opening

    @cached_property
    def _violation(self) -> Callable[[Any], str | None]:
        return violation_finder(self.variant.input_schema or {}, "input_schema")

    @cached_property
    def _retrievers(self) -> list[Retriever]:
        examples, shots = self.variant.examples, self.variant.shots
        found = [self.variant.retriever] if self.variant.retriever is not None else []
        if isinstance(examples, Retriever) and shots != 0:
            found.append(examples if shots is None else examples.replace(k=shots))
        return found

    @cached_property
    def _fixed(self) -> list[tuple[str, Messages]]:
        """Each fixed example's query and turns, in the seeded order that `shots` draws from."""
        examples = self.variant.examples
        if examples is None or isinstance(examples, Retriever):
            return []
        if self.variant.shots is not None:
            examples = sorted(examples, key=lambda case: digest(["shots", case.hash]))
        return [self._example(case) for case in examples]

    def _example(self, case: Case) -> tuple[str, Messages]:
        if case.expected is None:
            raise PromptlabError(f"Example {case.id!r} has no expected answer to show the model.")
        values = self.values(case.inputs, f"example {case.id!r}")
        answer = case.expected[0] if isinstance(case.expected, list) else case.expected
        asked = [turn for turn in self._messages(values, ()) if turn["role"] == "user"][-1]
        return self._query(values), [asked, {"role": "assistant", "content": as_text(answer)}]

    def _query(self, values: Mapping[str, Any]) -> str:
        names = [name for name in self.variables if name != "context" and name in values]
        return " ".join(as_text(values[name]) for name in names)

    def _with_hits(self, values: dict[str, Any], query: str, hits: list[Passage]) -> Rendered:
        if passages := [hit.text for hit in hits if hit.case is None]:
            if not self.has_context:
                raise PromptlabError(
                    f"{self.variant.name or 'The variant'} has a retriever, but its template has "
                    "no {context} to put the passages in. Add it."
                )
            values = values | {"context": "\n\n".join(passages)}
        # The case under test is never its own example. The nearest example goes last.
        own = same_text(query)
        fixed = [turns for asked, turns in self._fixed if same_text(asked) != own]
        found = [self._example(hit.case) for hit in reversed(hits) if hit.case is not None]
        shown = fixed[: self.variant.shots] + [t for asked, t in found if same_text(asked) != own]
        return Rendered(self._messages(values, [turn for pair in shown for turn in pair]), hits)

    def _messages(self, values: Mapping[str, Any], examples: Sequence[dict[str, str]]) -> Messages:
        turns = [{"role": role, "content": text.render(values)} for role, text in self.turns]
        if self.apart:
            data = as_text({name: values[name] for name in self.apart if name in values})
            if turns[-1]["role"] == "user":
                turns[-1]["content"] += f"\n\n{data}"
            else:
                turns.append({"role": "user", "content": data})
        if examples:
            opening = sum(turn["role"] == "system" for turn in turns)
            turns[opening:opening] = map(dict, examples)
        return turns


def _turns(prompt: Any, *, user: bool = True) -> list[tuple[str, str]]:
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    valid = isinstance(turns, list) and all(
        isinstance(turn, Mapping)
        and turn.keys() == {"role", "content"}
        and turn["role"] in ("system", "user", "assistant")
        and isinstance(turn["content"], str)
        for turn in turns
    )
    if not valid or (user and all(turn["role"] != "user" for turn in turns)):
        raise PromptlabError(
            f"{prompt!r:.80} is not a prompt. Give text, or a list of "
            '{"role": "system", "user" or "assistant", "content": text} with a user turn. '
            "In YAML, text that starts with a brace needs quotes."
        )
    return [(turn["role"], turn["content"]) for turn in turns]
