"""The `rollout` and `rollback_rules` sections of a prompt's gate.yaml."""

import re
from dataclasses import dataclass
from pathlib import Path

from promptlab.errors import PromptlabError
from promptlab.validation import Kinds, check_number, checked
from promptlab.values.gate import read_section

REHEARSALS = ("shadow", "internal")
PLANNED = 10_000  # the requests that a test which is read daily is tuned to
_RULE = re.compile(r"(over|up|down) +(\d*\.?\d+) *(%|points?|pp)?")
_KEYS: Kinds = {
    "stages": list, "metric": str, "higher_is_better": bool, "margin": (float, int),
    "min_requests": int, "min_hours": (float, int), "planned": int,
}  # fmt: skip


@dataclass(frozen=True)
class Rule:
    """A limit on a metric: a level that it is `over`, or how far it is `up` or `down`.

    Attributes:
        limit: In the metric's units, or with `relative` as a share of the control's figure.
    """

    metric: str
    text: str
    kind: str
    limit: float
    relative: bool


@dataclass(frozen=True)
class Policy:
    """How a prompt is rolled out.

    Attributes:
        metric: What must improve, or lose no more than `margin`, before everyone is moved.
        planned: The number of requests that the test of `metric` is tuned to.
        min_requests: The challenger's requests in a stage before it may end.
        min_hours: The time that those requests must span.
    """

    rules: tuple[Rule, ...] = ()
    stages: tuple[str, ...] = (*REHEARSALS, "5%", "25%", "50%", "100%")
    metric: str | None = None
    higher_is_better: bool | None = None
    margin: float = 0
    planned: int = PLANNED
    min_requests: int = 100
    min_hours: float = 24


def read_policy(gate: Path) -> Policy:
    """The policy in a gate.yaml file, which need not exist."""
    place = f"rollout of {gate}"
    given = checked(read_section(gate, "rollout"), _KEYS, place)
    for key in given.keys() & {"margin", "min_requests", "min_hours", "planned"}:
        check_number(f"{key} in {place}", given[key], key == "planned")
    if "stages" in given:
        given["stages"] = read_stages(given["stages"], place)
    rules = read_section(gate, "rollback_rules")
    if not isinstance(rules, dict):
        raise PromptlabError(f"rollback_rules of {gate} should hold lines like `error: over 1%`.")
    return Policy(tuple(_rule(str(name), text, gate) for name, text in rules.items()), **given)


def read_stages(given: list[object], place: str) -> tuple[str, ...]:
    """Stages by their names, such as `25%`, once they are seen to be in order."""
    order = [*REHEARSALS, *(f"{n}%" for n in range(1, 101))]
    names = [str(stage).replace(" ", "").lower() for stage in given]
    stages = [f"{name}%" if name.isdigit() else name for name in names]
    if stages != [stage for stage in order if stage in stages] or stages[-1:] != ["100%"]:
        raise PromptlabError(
            f"The stages in {place} are {given!r:.100}. They should rise in whole percentages to "
            "100, like [shadow, internal, 5, 25, 50, 100]."
        )
    return tuple(stages)


def _rule(metric: str, given: object, gate: Path) -> Rule:
    text = str(given).strip().lower()
    if not (match := _RULE.fullmatch("over 0" if text == "any" else text)):
        raise PromptlabError(
            f"The rule for {metric} in {gate} is {given!r:.60}. Write it like `over 0.1%`, "
            "`up 3 points`, `up 30%`, `down 2 points` or `any`."
        )
    kind, limit, unit = match[1], float(match[2]), match[3]
    return Rule(metric, text, kind, limit / 100 if unit else limit, unit == "%" and kind != "over")
