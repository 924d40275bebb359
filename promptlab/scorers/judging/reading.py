"""Reading a judge's reply. A reply that could mean two things has no verdict.

Each reader takes the reply and the judged material, and raises `ValueError` with the cause.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from promptlab.files.columns import find
from promptlab.values.extract import json_in

_NUMBER = r"(-?\d+(?:\.\d+)?)(?:\s*(?:/|out of|of)\s*(\d+))?"
_ALONE = r"(?![\w%/]|[.,]\d|\s*(?:-|–|—|to|or)\s*\d|\s*(?:/|out of|of)\s*\d)"
_NAMES = ("score", "rating", "verdict", "grade", "pass", "passed")
_WORDS = dict.fromkeys(["pass", "yes", "true"], 1) | dict.fromkeys(["fail", "no", "false"], 0)
_SIDE = r"(?:(?:answer|output|response)[ _])?[(\[]*(a|b|tie)[)\]]*"
_BETTER = r"(?:answer|output|response) \(?([ab])\)? is (?:the |a )?better"
_CONCLUDING = r"(?:^|[.!]\s+)(?:(?:therefore|thus|so|overall|in conclusion|based on [^,.]+),? )*"


def read_scores(
    reply: str, material: str, criteria: Sequence[str], scale: tuple[int, int]
) -> tuple[list[float], str]:
    """The score for each criterion, and the reasons."""
    single = len(criteria) == 1
    names = [*criteria, *_NAMES]
    verdict = _object(reply, material, names)
    if verdict is None:
        stated = [_stated(reply, material, names if single else [c], single) for c in criteria]
        return [_level(value, scale) for value in stated], reply.strip()
    scores, reasons = [], []
    for name in criteria:
        part = verdict.get(find(verdict, name) or "", verdict if single else None)
        fields = part if isinstance(part, dict) else {"score": part}
        if (value := fields.get(find(fields, *_NAMES) or "")) is None:
            raise ValueError("it gives no score" + ("" if single else f" for {name}"))
        scores.append(_level(str(value), scale))
        if why := _reason(fields):
            reasons.append(why if single else f"{name} {value}: {why}")
    return scores, "\n".join(reasons) or _reason(verdict)


def read_choice(reply: str, material: str) -> tuple[float, str]:
    """The first answer's share of the win (1, 0 or 0.5), and the reason."""
    names = ["winner", "better", "choice", "verdict"]
    verdict = _object(reply, material, names)
    text = _plain(reply if verdict is None else str(verdict.get(find(verdict, *names) or "")))
    if whole := re.fullmatch(rf"{_SIDE}\.?", text):
        side = whole[1]
    elif verdict is not None:
        raise ValueError("it names neither A, B nor a tie as the winner")
    else:
        named = rf"(?m)^(?:final )?(?:{'|'.join(names)}) *: *{_SIDE}\.?$"
        if re.search(named, _plain(material)) or re.search(_BETTER, _plain(material)):
            raise ValueError("it may be quoting a verdict that is in the judged text")
        found = re.findall(named, text) + re.findall(f"(?m){_CONCLUDING}{_BETTER}", text)
        if re.match(rf"{_SIDE}\n", text):
            found += re.findall(rf"(?m)^{_SIDE}$", text)
        # Only a statement counts as a verdict, but any mention of the other side casts doubt.
        side = _only(found and found + re.findall(_BETTER, text))
    return {"a": 1, "b": 0, "tie": 0.5}[side], _reason(verdict) if verdict else reply.strip()


def _object(reply: str, material: str, names: Collection[str]) -> dict[str, Any] | None:
    """The reply's JSON object, if it has one that is surely the judge's own."""
    try:
        verdict = json_in(reply)
    except ValueError:
        return None
    if not isinstance(verdict, dict):
        return None
    keys = re.compile(rf'(?i)(?<!\\)"(?:{"|".join(map(re.escape, names))})"\s*:')
    inner = [key for part in verdict.values() if isinstance(part, dict) for key in part]
    if len(keys.findall(reply)) > sum(bool(keys.match(f'"{k}":')) for k in [*verdict, *inner]):
        raise ValueError("it holds more than one verdict")
    if keys.search(material) and not re.fullmatch(r"(?is)\s*(```\w*\s*)?\{.*\}\s*(```\s*)?", reply):
        raise ValueError("it may be quoting a verdict that is in the judged text")
    return verdict


def _stated(reply: str, material: str, names: Sequence[str], single: bool) -> str:
    """The value on a `name: value` line, or the one that opens the reply."""
    value, text = (
        rf"(?:{_NUMBER}{_ALONE}|(?:{'|'.join(_WORDS)})(?= *(?:[.!:—–]|- |$)))",
        _plain(reply),
    )
    if single and re.fullmatch(rf"{value}[.!]?", text):
        return text.rstrip(".!")
    label = "|".join(re.escape(name.lower()) for name in names)
    named = rf"(?m)(?:^[- ]*|[.;,] +)(?:final |overall )?(?:{label}) *[:=] *({value})"
    if re.search(named, _plain(material)):
        raise ValueError("it may be quoting a verdict that is in the judged text")
    found = [match[1] for match in re.finditer(named, text)]
    # "1. It is wrong" opens a list, so a number must stand alone on its line or before a dash.
    opening = re.compile(rf"(?m)^({value})(?: *$| +[-–—] |(?<=[a-z])[.!:])")
    if single and opening.match(text):
        found += [match[1] for match in opening.finditer(text)]
    return _only(found)


def _level(text: str, scale: tuple[int, int]) -> float:
    text = _plain(text)
    if scale == (0, 1) and text in _WORDS:
        return _WORDS[text]
    match = re.fullmatch(_NUMBER, text)
    if not match or int(match[2] or scale[1]) != scale[1]:
        raise ValueError(f"{text!r:.40} is not a score out of {scale[1]}")
    if not scale[0] <= float(match[1]) <= scale[1]:
        raise ValueError(f"{text:.40} is outside the scale of {scale[0]} to {scale[1]}")
    return float(match[1])


def _only(found: Sequence[str]) -> str:
    if len(set(found)) != 1:
        raise ValueError("it holds more than one verdict" if found else "it holds no verdict")
    return found[0]


def _reason(fields: dict[str, Any]) -> str:
    return str(fields.get(find(fields, "reason", "why", "reasoning", "explanation") or "") or "")


def _plain(text: str) -> str:
    """Lower case, without Markdown emphasis or runs of spaces."""
    lines = re.sub(r"[*#`]", "", text.lower()).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())
