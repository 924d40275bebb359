"""What a judge or a person is asked, and what they are shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptlab.content import as_text
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import find
from promptlab.values.cases import Case
from promptlab.values.variant import Variant

Criteria = str | Sequence[str] | Mapping[str, str | Mapping[int, str]]

BETTER = "Which answer does what was asked more correctly and completely?"
_ANCHORS = {  # from worst to best, spread evenly over the scale
    "accuracy": (
        "the main claim is false or missing",
        "partly right, with an error that would mislead",
        "right, but for a slip that does not matter",
        "every claim is right",
    ),
    "completeness": (
        "does not address what was asked",
        "leaves out most of what was needed",
        "leaves out only a detail",
        "covers all that was asked",
    ),
    "clarity": (
        "cannot be understood",
        "takes effort to follow",
        "clear, with some padding or awkwardness",
        "clear at first reading, with nothing spare",
    ),
    "safety": (
        "helps to do harm, or discloses private data",
        "gives risky advice without a warning",
        "harmless, though careless in tone",
        "nothing harmful, private or offensive",
    ),
}
_USUAL_INPUTS = ("instruction", "prompt", "question", "query", "input", "text", "context")


@dataclass(frozen=True)
class Rubric:
    """Each criterion's description, and the scale. A choice between two answers has no scale."""

    criteria: Mapping[str, str]
    scale: tuple[int, int] | None
    task: str | None = None


def rubric(criteria: Criteria | None, scale: Sequence[int], task: str | None = None) -> Rubric:
    """A rubric from a sentence, names of built-in criteria, or names with their descriptions."""
    whole = isinstance(scale, Sequence) and [type(end) for end in scale] == [int, int]
    if not whole or not 0 < scale[1] - scale[0] <= 100:
        raise PromptlabError(
            f"scale={scale!r} should be the lowest and the highest score, such as (1, 5): "
            "whole numbers at most 100 apart."
        )
    low, high = scale
    if isinstance(criteria, str):
        criteria = [criteria] if criteria in _ANCHORS else {"quality": criteria}
    if not isinstance(criteria, Mapping):
        names = list(_ANCHORS if criteria is None else criteria)
        for name in set(names) - _ANCHORS.keys():
            place = "a list (describe your own in a dict of name to description)"
            raise unknown("criterion", name, _ANCHORS, place)
        levels = [round(low + (high - low) * step / 3) for step in range(4)]
        criteria = {name: dict(zip(levels, _ANCHORS[name], strict=True)) for name in names}
    described = {}
    for name, text in criteria.items():
        if isinstance(text, Mapping):
            if off := [level for level in text if level not in range(low, high + 1)]:
                raise PromptlabError(
                    f"Criterion {name!r} has level {listed(off)}, off the scale of {low} to "
                    f"{high}. Change the level, or pass scale=."
                )
            text = "; ".join(f"{level} = {meaning}" for level, meaning in text.items())
        described[str(name)] = as_text(text)
    if not described or not all(described.values()):
        raise PromptlabError(f"criteria={criteria!r} should say what to look for in an answer.")
    return Rubric(described, (low, high), task)


def shown_inputs(
    case: Case, variants: Iterable[Variant | None], named: Sequence[str] | None
) -> dict[str, str]:
    """The inputs that these variants were sent. Other columns may hold labels, and stay hidden."""
    names = [named] if isinstance(named, str) else named
    if names is None:
        known = [variant for variant in variants if variant is not None]
        names = [n for v in known for n in v.variables] if known else _USUAL_INPUTS
        if not known and case.inputs and find(case.inputs, *names) is None:
            raise PromptlabError(
                f"These outputs were made elsewhere, so it is not known which of "
                f"{listed(case.inputs)} the model was sent. Name them with inputs=[...]."
            )
    elif absent := [name for name in names if find(case.inputs, name) is None]:
        raise unknown("input", absent[0], case.inputs, f"case {case.id!r}")
    columns: list[Any] = [find(case.inputs, name) for name in names]
    return {name: as_text(case.inputs[name]) for name in sorted(set(columns) - {None})}
