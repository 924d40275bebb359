"""Finding personal data and keys in text, by their form. Names and addresses have none.

Every pattern starts only at the edge of a run of its characters, or is of bounded length, so the
time taken is linear in the text.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from promptlab.content import encodable

_START, _END = r"(?<![\dA-Za-z_])(?<!\d[-.])", r"(?![\dA-Za-z_]|[-.]\d)"
_PATTERNS = {
    "email": r"(?<![\w.%+-])[\w.%+-]++@(?:[A-Za-z\d-]{1,63}\.){1,8}[A-Za-z]{2,24}",
    "api_key": r"(?<![\w-])(?:sk-(?=[\w-]{0,200}[\dA-Z])[\w-]{20,}|[rs]k_(?:live|test)_\w{16,}"
    r"|(?:AKIA|ASIA)[A-Z\d]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|hf_[A-Za-z\d]{30,}"
    r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{35}|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w+/=\s\\]*",
    "resident_number": rf"{_START}\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
    rf"(?: ?- ?| )?[1-8]\d{{6}}{_END}",
    "card": rf"{_START}[2-6]\d{{3}}(?:\d{{10,15}}|(?:[ -]\d{{4}}){{3}}|[ -]\d{{6}}[ -]\d{{4,5}})"
    + _END,
    "ssn": rf"{_START}(?!000|666|9)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}",
    "phone": rf"{_START}(?:\+[1-9](?:[ .()-]{{0,2}}\d){{8,14}}"
    r"|01[016-9][ .-]?\d{3,4}[ .-]?\d{4}|\(?0(?:2|[3-7]\d)[ .)-]{1,2}\d{3,4}[ .-]\d{4}"
    rf"|(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{{3}}[.-]\d{{4}}){_END}",
    "ip_address": rf"{_START}\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?!\w|\.\d)"
    r"|(?<![\w:])[\dA-Fa-f]{4}(?::[\dA-Fa-f]{0,4}){2,7}(?![\w:])",
}
_COMPILED = {kind: re.compile(pattern, re.ASCII) for kind, pattern in _PATTERNS.items()}
_CLUE = re.compile(r"[\d@_]|sk-|xox|AKIA|ASIA|AIza|eyJ|-----")


def _luhn(text: str) -> bool:
    digits = [int(digit) for digit in reversed(text) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)


_CHECKS: dict[str, Callable[[str], bool]] = {"card": _luhn, "ip_address": _address}


def _spans(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each find starts and ends, in order and without overlap."""
    if not _CLUE.search(text):
        return
    found = sorted(
        (match.start(), -match.end(), kind)
        for kind, pattern in _COMPILED.items()
        for match in pattern.finditer(text)
        if _CHECKS.get(kind, bool)(match[0])
    )
    reached = 0
    for start, negated_end, kind in found:
        if -negated_end > reached:
            yield max(start, reached), -negated_end, kind
            reached = -negated_end


def find_personal(text: str) -> list[tuple[str, str]]:
    """The kind and text of each piece of personal data or key, in order.

    >>> find_personal("Call 010-1234-5678 or write to kim@example.com.")
    [('phone', '010-1234-5678'), ('email', 'kim@example.com')]
    """
    return [(kind, text[start:end]) for start, end, kind in _spans(text)]


def redact(text: str) -> str:
    """The text with each find replaced by its kind.

    >>> redact("Card 4111 1111 1111 1111, order 4111 1111 1111 1112")
    'Card [card], order 4111 1111 1111 1112'
    """
    parts, reached = [], 0
    for start, end, kind in _spans(text):
        parts += [text[reached:start], f"[{kind}]"]
        reached = end
    return "".join([*parts, text[reached:]])


def redacted(value: Any) -> Any:
    """JSON data with personal data and keys replaced, wherever in it they are."""

    if isinstance(value, Mapping):
        return {redact(str(name)): redacted(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    if value is None:
        return None
    clean = redact(encodable(str(value)))
    return value if type(value) in (bool, int, float) and clean == str(value) else clean
