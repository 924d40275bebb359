"""Figures and text as they are shown, the same in every result."""

import math
import re
import unicodedata
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out the characters that would command a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def number(value: float, sign: str = "") -> str:
    """A figure to about three places, whatever its size. Pass `"+"` to always show the sign."""
    if math.isnan(value):
        return "–"
    size = abs(value)
    spec = ",.0f" if size >= 1000 else ".1f" if size >= 10 else ".3f"
    return format(value, sign + (".2g" if 0 < size < 0.001 else spec))


def dollars(value: float) -> str:
    """A sum of money, with more places for a small one."""
    places = 2 if value == 0 or abs(value) >= 0.1 else 1 - math.floor(math.log10(abs(value)))
    return f"${value:,.{places}f}"


def counted(count: Any, noun: str) -> str:
    """`1 case`, `2,000 cases`."""
    plural = f"{noun[:-1]}ies" if noun.endswith("ly") else f"{noun}s"
    return f"{int(count):,} {noun if count == 1 else plural}"


def width_of(text: str) -> int:
    """How wide a text is on screen, where a Korean letter takes the room of two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def signed(value: float) -> str:
    """A difference, with its sign."""
    return number(value, "+")


def p_value(value: float) -> str:
    """A p-value to three places."""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def amount(value: float, rate: bool, sign: str = "", *, unit: bool = True) -> str:
    """A level, or with a sign a difference. Rates are in percent, and theirs in points."""
    if not rate or math.isnan(value):  # a request's cost needs more than three decimals
        return format(value, f"{sign}.3g") if 0 < abs(value) < 0.1 else number(value, sign)
    text = format(100 * value, sign + (".2g" if 0 < abs(value) < 0.00995 else ".1f"))
    return text + ("%" if not sign else " points" if unit else "")


UNSURE = "cannot tell"
TEST_FORMATS = dict.fromkeys(["diff", "effect", "low", "high"], signed)
TEST_FORMATS |= dict.fromkeys(["p", "p_adjusted"], p_value)
