"""Families of variants: every combination of some factors, or one change at a time."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from promptlab.display import Shown
from promptlab.errors import PromptlabError
from promptlab.files.columns import fold
from promptlab.values.retriever import OPTIONS, Retriever
from promptlab.values.variant import OUTSIDE_HASH, Variant

if TYPE_CHECKING:
    import pandas as pd

MAX_VARIANTS = 10_000
_FIELDS = {field.name for field in fields(Variant)} - set(OUTSIDE_HASH)


class Variants(Shown, list[Variant]):
    """A list of variants, the baseline first."""

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([{"variant": v.name, **v.factors, "hash": v.hash[:12]} for v in self])


def grid(base: Variant, /, **factors: Any) -> Variants:
    """The base, then every combination of the factors' levels.

    A factor is a field of `Variant`, a retriever option (`k`, `chunk_size`, `overlap`,
    `reranker`), a section of the prompt or system text (`## Rules` or `<rules>…</rules>`, kept if
    True), or else a parameter of the model. Levels come as a list, or as a dict that names them.
    Combinations that come to the same variant, such as `k` with no retriever, appear once.

    >>> base = Variant("{question}", "claude-haiku-5-5")
    >>> [variant.name for variant in grid(base, effort=["low", "high"])]
    ['baseline', 'effort=low', 'effort=high']
    """
    levels = _levels(factors)
    size = math.prod(map(len, levels.values()))
    if size > MAX_VARIANTS:
        raise PromptlabError(
            f"This grid has {size:,} variants; the limit is {MAX_VARIANTS:,}. "
            "Drop levels, or use ablate for one change at a time."
        )
    cells = (dict(zip(levels, row, strict=True)) for row in itertools.product(*levels.values()))
    return _family(base, levels, [(cell, cell) for cell in cells], {})


def ablate(base: Variant, /, **factors: Any) -> Variants:
    """The base, then one variant for each level of each factor, changing nothing else.

    Factors and levels are as for `grid`.
    """
    levels = _levels(factors)
    own = {
        name: next((k for k, v in each.items() if _changed(base, {name: v}) == base), "base")
        for name, each in levels.items()
    }
    changes = [{name: level} for name, each in levels.items() for level in each]
    return _family(base, levels, [(change, own | change) for change in changes], own)


def _family(
    base: Variant,
    levels: dict[str, dict[str, Any]],
    cells: list[tuple[dict[str, str], dict[str, str]]],
    base_factors: dict[str, str],
) -> Variants:
    """Build each cell from its changes, labelled with its factors."""
    family: dict[Any, Variant] = {}
    for changes, factors in cells:
        name = " / ".join(_part(factor, level, levels[factor]) for factor, level in changes.items())
        variant = _changed(base, {factor: levels[factor][lv] for factor, lv in changes.items()})
        family.setdefault(_key(variant), variant.replace(name=name, factors=factors))
    if (twin := family.pop(_key(base), None)) is not None:
        base_factors = dict(twin.factors)
    if not family and len(cells) > 1:
        raise PromptlabError(f"No level of {', '.join(levels)} changes the base variant.")
    variants = [replace(base, name=base.name or "baseline", factors=base_factors), *family.values()]
    retrieves = any(isinstance(r, Retriever) for v in variants for r in (v.retriever, v.examples))
    for option in levels.keys() & set(() if retrieves else OPTIONS):
        raise PromptlabError(f"{option} is an option of a retriever, and no variant has one.")
    return Variants(variants)


def _key(variant: Variant) -> Any:
    return variant.hash, id(variant.model) if callable(variant.model) else None


def _part(factor: str, level: str, levels: dict[str, Any]) -> str:
    """A level within a variant's name, with its factor where it would not speak for itself."""
    value = levels[level]
    bare = level == str(value) or value is None
    return f"{factor}={level}" if bare and factor != "model" else level


def _levels(factors: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    if not factors:
        raise PromptlabError('Name at least one factor, such as prompt=["…", "…"].')
    named = {}
    for factor, given in factors.items():
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise PromptlabError(f"{factor}={given!r:.60} should be a list or a dict of levels.")
        if isinstance(given, Mapping):
            named[factor] = {str(name): value for name, value in given.items()}
        else:
            values = list(itertools.islice(given, MAX_VARIANTS + 1))
            labels = [_label(factor, value, n) for n, value in enumerate(values, 1)]
            if len(set(labels)) < len(labels):
                labels = [f"{label} #{n}" for n, label in enumerate(labels, 1)]
            named[factor] = dict(zip(labels, values, strict=True))
        if not 0 < len(named[factor]) <= MAX_VARIANTS:
            raise PromptlabError(f"{factor} should have from 1 to {MAX_VARIANTS:,} levels.")
    return named


def _label(factor: str, value: Any, position: int) -> str:
    if value is None:
        return "none"
    if factor == "model":
        name = getattr(value, "__name__", None) or str(value)
        return name.split(":", 1)[-1].rstrip("/").rsplit("/", 1)[-1]
    if isinstance(value, Retriever) and "k" in value.profile:
        return f"{type(value).__name__} k={value.profile['k']}"
    short = isinstance(value, str) and len(value) <= 40 and not re.search("[{\n]", value)
    return str(value) if short or isinstance(value, int | float) else f"{factor} {position}"


def _changed(base: Variant, changes: dict[str, Any]) -> Variant:
    variant = base.replace(**{name: value for name, value in changes.items() if name in _FIELDS})
    for name, value in changes.items():
        if name in _FIELDS:
            continue
        if name in OPTIONS:
            variant = variant.replace(**{
                field: found.replace(**{name: value})
                for field in ("retriever", "examples")
                if isinstance(found := getattr(variant, field), Retriever)
            })  # fmt: skip
        elif dropped := _without_section(variant, name):
            if not isinstance(value, bool):
                raise PromptlabError(f"{name} is a section, so its levels are True and False.")
            variant = variant if value else variant.replace(**dropped)
        else:
            parameters = {**variant.parameters, name: value}
            variant = variant.replace(
                parameters={key: item for key, item in parameters.items() if item is not None}
            )
    return variant


def _without_section(variant: Variant, name: str) -> dict[str, Any]:
    """The fields that hold a section of this name, with the section cut out."""
    changes: dict[str, Any] = {}
    if variant.system:
        changes["system"] = _cut(variant.system, name) or None
    if isinstance(variant.prompt, str):
        changes["prompt"] = _cut(variant.prompt, name)
    else:
        turns = [{**turn, "content": _cut(turn["content"], name)} for turn in variant.prompt]
        changes["prompt"] = [turn for turn in turns if turn["content"]]
    return {field: text for field, text in changes.items() if text != getattr(variant, field)}


def _cut(text: str, name: str) -> str:
    tag = re.escape(name)
    text = re.sub(rf"(?si)<{tag}>.*?</{tag}>\n*", "", text)
    for heading in re.finditer(r"(?m)^(#+) +(.+?) *$", text):
        if fold(heading[2]) == fold(name):
            after = re.compile(rf"(?m)^#{{1,{len(heading[1])}}} ").search(text, heading.end())
            return text[: heading.start()] + (text[after.start() :] if after else "")
    return text
