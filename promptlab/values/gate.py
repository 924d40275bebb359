"""The rules that a challenger must meet, set before the results are seen."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.documents import read_yaml
from promptlab.validation import Kinds, check_format, check_number, checked

FORMAT = 1
PROMOTE, REJECT, INCONCLUSIVE = "promote", "reject", "inconclusive"  # of a verdict, offline or live
PASS, FAIL, UNKNOWN = "pass", "fail", "insufficient data"  # of one limit
SECTIONS = ("stages", "check", "rollout", "rollback_rules")
LIMITS = ("min", "max", "max_drop", "max_rise", "max_ratio")
# An `object` is left to a check of its own, which can say more of what is allowed.
_GATE: Kinds = {
    "metric": str, "margin": object, "alpha": object, "higher_is_better": bool, "min_cases": object,
    "floors": object, "guardrails": (list, tuple), "calibrated": bool,
}  # fmt: skip
_GUARDRAIL: Kinds = {
    "metric": str, "statistic": str, "by": str, "proven": bool, **dict.fromkeys(LIMITS, object),
}  # fmt: skip


@dataclass(frozen=True)
class Guardrail:
    """A limit on one figure of the challenger. In a `Gate`, a dict of these fields will do.

    Attributes:
        metric: A metric, `latency_ms`, `cost_usd`, a token count, or `failure_rate` (the share of
            calls that failed), `truncation_rate` or `refusal_rate`.
        statistic: `"mean"` or `"p95"`.
        by: A tag, an input or `"expected"`. The limit then holds in each of its slices.
        min: The least that the figure may be; `max` is the most.
        max_drop: How far it may fall below the baseline's; `max_rise`, how far above.
        max_ratio: The most that it may be as a multiple of the baseline's.
        proven: Hold the whole interval of a mean to the limit, and not just the observed figure.
    """

    metric: str
    _: KW_ONLY
    statistic: str = "mean"
    by: str | None = None
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    max_rise: float | None = None
    max_ratio: float | None = None
    proven: bool = False

    def __post_init__(self) -> None:
        place = f"the guardrail on {self.metric}"
        if self.statistic not in ("mean", "p95"):
            raise unknown("statistic", self.statistic, ["mean", "p95"], place)
        if not self.limits:
            raise PromptlabError(f"Set a limit in {place}: one of {listed(LIMITS)}.")
        for name, limit in self.limits.items():
            check_number(f"{name} of {place}", limit, -math.inf if name in ("min", "max") else 0)
        checked(asdict(self), _GUARDRAIL, place, "metric")
        if self.proven and self.statistic != "mean":
            raise PromptlabError(f"Only a mean can be proven. Remove proven from {place}.")

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by name."""
        return {name: getattr(self, name) for name in LIMITS if getattr(self, name) is not None}


@dataclass(frozen=True, kw_only=True)
class Gate:
    """What `decide` asks of a challenger. By default: be better on the first scorer's metric.

    Attributes:
        metric: The metric on which to compare with the baseline.
        margin: Accept a challenger that is shown to be worse by less than this, as for a cheaper
            model. Absolute: 0.02 is two points.
        alpha: Two-sided, so half of it is the chance of promoting a challenger that is no better.
        higher_is_better: The direction of `metric`, where the results do not give it.
        min_cases: The fewest scored cases on which anything is promoted.
        floors: For each metric named, the least that the challenger's mean may be.
        guardrails: Further limits, each a `Guardrail` or a dict of its fields.
        calibrated: Require the difference to be corrected by human labels.

    >>> gate = Gate(margin=0.02, guardrails=[{"metric": "cost_usd", "max_ratio": 0.5}])
    >>> gate.content
    {'margin': 0.02, 'guardrails': [{'metric': 'cost_usd', 'max_ratio': 0.5}]}
    """

    metric: str | None = None
    margin: float = 0.0
    alpha: float = 0.05
    higher_is_better: bool | None = None
    min_cases: int = 2
    floors: Mapping[str, float] = field(default_factory=dict)
    guardrails: Sequence[Any] = ()
    calibrated: bool = False

    def __post_init__(self) -> None:
        checked(vars(self), _GATE, "the gate")
        for name in ("guardrails", "calibrated"):
            if getattr(self, name) is None:
                raise PromptlabError(f"The gate's {name} is None. Leave it out for the default.")
        check_number("margin", self.margin, 0)
        check_number("alpha", self.alpha, 1e-9, 0.5)
        check_number("min_cases", self.min_cases, 1)
        if not isinstance(self.floors, Mapping):
            raise PromptlabError(f"floors is {self.floors!r:.60}. It should be like {{f1: 0.8}}.")
        for metric, floor in self.floors.items():
            check_number(f"The floor of {metric}", floor)
        object.__setattr__(self, "floors", dict(self.floors))
        object.__setattr__(self, "guardrails", tuple(map(_guardrail, self.guardrails)))

    @property
    def content(self) -> dict[str, Any]:
        """The rules as gate.yaml holds them, without those left at their defaults."""
        rules = asdict(self) | {"guardrails": [_stated(g, asdict(g)) for g in self.guardrails]}
        return {name: rule for name, rule in _stated(self, rules).items() if rule not in ({}, [])}


def read_gate(path: str | os.PathLike[str]) -> Gate:
    """The gate in a gate.yaml file, whose `SECTIONS` belong to other commands."""
    rules = _document(path)
    try:
        return Gate(**{k: v for k, v in rules.items() if k in _GATE})
    except PromptlabError as error:
        raise PromptlabError(f"{path}: {error}") from None


def gate_or_default(path: Path) -> Gate:
    """A prompt's gate, which is the default one if it has no gate.yaml."""
    return read_gate(path) if path.exists() else Gate()


def read_section(path: str | os.PathLike[str], name: str) -> Any:
    """One of the `SECTIONS` of a gate.yaml file as plain data; empty if there is none."""
    return (_document(path).get(name) if Path(path).exists() else None) or {}


def _guardrail(given: Any) -> Guardrail:
    if isinstance(given, Guardrail):
        return given
    return Guardrail(**checked(given, _GUARDRAIL, "a guardrail", "metric"))


def _stated(value: Any, rules: dict[str, Any]) -> dict[str, Any]:
    return {f.name: rules[f.name] for f in fields(value) if rules[f.name] != f.default}


def _document(path: str | os.PathLike[str]) -> dict[str, Any]:
    check_format(rules := read_yaml(path) or {}, FORMAT, path)
    return checked(rules, {**_GATE, "format": int, **dict.fromkeys(SECTIONS, object)}, path)
