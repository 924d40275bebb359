"""Scorers for short answers."""

import unicodedata
from collections import Counter
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache

import regex

from promptlab.errors import PromptlabError
from promptlab.scorers.base import Answer, Score
from promptlab.scorers.builtin import Builtin, references
from promptlab.values.cases import Case
from promptlab.values.words import UNSPACED

_SIGN = r"(?<![\p{Latin}\d)%-])-"
_TOKEN = regex.compile(
    rf"""[[{UNSPACED}]&&\w]\p{{M}}*
    | (?:{_SIGN}(?=\p{{Sc}}?\.?\d))? (?:\p{{Sc}}|(?:(?<![\w.])\.)?\d+(?:[-.,:/]\d+)*)
    | \p{{Hangul}}+ | \p{{L}}[[\p{{L}}\p{{M}}\d]--[{UNSPACED}\p{{Hangul}}]]* (?:\++|\#|-$)?
    | [[\p{{S}}\p{{N}}%/@&]--`]
    | !(?==) | ^-(?=\p{{L}}\b) | (?<=[^\W_]\ ?)\*(?=\ ?[^\W_]) | (?<=\d\ )-(?=\ \d)""",
    regex.VERBOSE | regex.V1,
)
_ARTICLE = regex.compile(r"(?<![\w'’-])(?:an?|the)\s+(?=[\"'“‘*$]*(?:\w\w|\d))")
_INITIALS = regex.compile(r"(?<=\b\p{L})\.(?=\p{L}\b)")
_GROUPED = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_NUMBER = regex.compile(
    rf"({_SIGN})?\p{{Sc}}?(?<![a-z\d])((?:(?<![a-z\d.])\.)?\d+(?:[.,:]\d+)*(?:e[-+]?\d{{1,4}}\b)?)"
    r"(?:(?: (\d+))?/([1-9]\d*))?"
)


def folded(text: str) -> str:
    """Text without differences of case, width or Unicode form. `2²` stays apart from `22`."""
    if text.isascii():
        return text.lower()
    text = regex.sub(r"\p{Cf}|\ufe0f", "", text).replace("−", "-").replace("–", "-")
    return str(
        regex.sub(r"\P{No}+", lambda m: unicodedata.normalize("NFKC", m[0]).casefold(), text)
    )


def _plain(text: str) -> str:
    return str(_GROUPED.sub(lambda number: number[0].replace(",", ""), folded(text).strip()))


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """The words of an answer, without articles or the punctuation that carries no meaning."""
    plain = _plain(text)
    if not any(map(str.isalnum, plain)):
        return tuple("".join(plain.split()))
    return tuple(_TOKEN.findall(_ARTICLE.sub("", _INITIALS.sub("", plain))))


def mentions(text: str, term: str) -> bool:
    """Whether the text has the term as whole words. A Korean particle may follow it."""
    whole, part = (f" {' '.join(words(one))}" for one in (text, term))
    if not any(map(str.isalnum, term)):
        return term.strip() in text if term.strip() else not text.strip()
    start = whole.find(part)
    while start >= 0:
        after = whole[start + len(part) :][:1]
        if after in ("", " ") or "가" <= after <= "힣":
            return True
        start = whole.find(part, start + 1)
    return False


class Compared(Builtin):
    """A scorer that compares an answer with the expected one, or the best of a list of them."""

    needs_expected = True

    def target(self, case: Case) -> list[str]:
        return references(case)


class Graded(Compared):
    """A scorer of likeness. A score at or below `floor` is the failure `low_similarity`."""

    floor: float = 0


class ExactMatch(Compared):
    """Whether the answer is the expected one, apart from case, punctuation and English articles.

    With `strict=True`, only surrounding white space is forgiven.

    >>> exact_match("The Eiffel Tower.", Case("1", {}, "eiffel tower"))
    True
    >>> exact_match("-25", Case("2", {}, "25"))
    False
    """

    name: str = "exact_match"
    strict: bool = False

    def score(self, answer: Answer) -> Score:
        form = str.strip if self.strict else words
        right = form(answer.text) in map(form, self.target(answer.case))
        return self.verdict(None if right else "wrong_answer")


class Contains(Compared):
    """Whether the expected answer appears as whole words: `125` does not contain `25`."""

    name: str = "contains"

    def score(self, answer: Answer) -> Score:
        right = any(mentions(answer.text, one) for one in self.target(answer.case))
        return self.verdict(None if right else "wrong_answer")


class TokenF1(Compared):
    """The F1 of the words shared with the expected answer. Sharing none is a failure."""

    name: str = "token_f1"

    def score(self, answer: Answer) -> Score:
        given = Counter(words(answer.text))
        best = max(
            2 * (given & one).total() / (given + one).total() if given or one else 1.0
            for one in (Counter(words(text)) for text in self.target(answer.case))
        )
        return Score(best, None if best else "wrong_answer")


class NumericMatch(Builtin):
    """Whether the last number in the answer is the expected one, give or take `tolerance`."""

    needs_expected = True
    name: str = "numeric_match"
    tolerance: float = 0

    def target(self, case: Case) -> list[Decimal]:
        found = [one[0] for one in map(_numbers, references(case)) if len(one) == 1]
        if not found:
            raise PromptlabError(
                f"{self.name} needs one number, and case {case.id!r} expects "
                f"{case.expected!r:.80}. Write it in digits, or use exact_match."
            )
        return found

    def score(self, answer: Answer) -> Score:
        expected, given = self.target(answer.case), _numbers(answer.text)
        if not given:
            return self.verdict("no_number")
        right = any(abs(given[-1] - one) <= Decimal(str(self.tolerance)) for one in expected)
        return self.verdict(None if right else "wrong_answer")


def _numbers(text: str) -> list[Decimal]:
    found = []
    for sign, digits, above, below in _NUMBER.findall(_plain(text)):
        with suppress(InvalidOperation):  # a time, a date or a version
            value = Decimal(digits.replace(",", "."))
            if below:
                value = value + Decimal(above) / Decimal(below) if above else value / Decimal(below)
            found.append(value.copy_negate() if sign else value)
    return found


exact_match, contains, token_f1, numeric_match = ExactMatch(), Contains(), TokenF1(), NumericMatch()
