"""The split that was intended among the arms, and whether the users follow it."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from promptlab.errors import PromptlabError, unknown
from promptlab.files.columns import fold
from promptlab.stats.online import split_p

Shares = Mapping[Any, Any] | Sequence[float] | float | None


MISMATCH_P = 0.001


def mismatch(counts: Any, shares: list[Any], stages: list[str]) -> tuple[bool | None, str]:
    """Whether users are split as intended (None if that is unknown), and the sentence for it."""
    found = [(split_p(row, s), row, s, n) for row, s, n in zip(counts, shares, stages) if s]  # noqa: B905
    if not found:
        return None, "The split was not checked; pass split= to check it."
    p, row, share, stage = min(found, key=lambda each: each[0])
    if (p := min(1.0, p * len(found))) >= MISMATCH_P:
        where = " in each stage" if len(found) > 1 else ""
        return True, f"Users are split as intended{where} (p={p:.2g})."
    seen = " / ".join(f"{n:,}" for n in row)
    meant = " / ".join(f"{100 * part / sum(share):.3g}" for part in share)
    return False, (
        f"Sample-ratio mismatch{f' in stage {stage}' if stage else ''}: users are split {seen}, "
        f"control first, where {meant} was intended (p={p:.2g}). Assignment or logging is losing "
        "users, so no comparison can be trusted. Find out why, and start again."
    )


def read_split(split: Shares, arms: list[str]) -> list[float] | None:
    """Shares in the arms' order: from a dict, a list with the control first, or one share."""
    if split is None:
        return None
    shares: Any = split
    if isinstance(split, Mapping):
        plain = set(split) == {"control", "treatment"} and len(arms) == 2
        names = ["control", "treatment"] if plain else arms
        named = {position(arm, names, "arm of the split"): share for arm, share in split.items()}
        shares = [named.get(n) for n in range(len(arms))]
    elif isinstance(split, Real):
        shares = [1 - float(split), split]
    if len(shares) != len(arms) or not all(isinstance(s, Real) and 0 < s < np.inf for s in shares):  # type: ignore[operator]
        raise PromptlabError(
            f"split={split!r} should give each arm a share above zero, like "
            f"{dict.fromkeys(arms, round(100 / len(arms)))}."
        )
    return [float(share) for share in shares]


def position(name: object, names: list[str], kind: str) -> int:
    for spelling in (str.strip, fold, lambda text: fold(text).removesuffix("%").removesuffix(".0")):
        if (wanted := spelling(str(name))) in (spelt := [spelling(each) for each in names]):
            return spelt.index(wanted)
    raise unknown(kind, name, names, "the log")


def percentage(stage: str) -> float | None:
    """The challenger's share in a stage such as `25%`, `canary_25` or `0.25`; stage 2 has none."""
    match = re.fullmatch(r"(\D*?)(\d+(?:\.\d+)?) ?(%|pct|percent)?", stage.lower())
    if not match or re.search("stage|phase|step|week|day|wave", match[1]):
        return None
    share = float(match[2]) * (100 if float(match[2]) < 1 and not match[3] else 1)
    return share if share <= 100 and (match[3] or round(share, 6) % 5 == 0 or share == 1) else None
