"""ROUGE, in every script. Whole batches are counted at once, as sorted arrays of word numbers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import chain, count
from typing import Any

import regex

from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.scorers.base import Answer, Ask, Score
from promptlab.scorers.text import Graded, folded
from promptlab.values.cases import Case
from promptlab.values.variant import Variant
from promptlab.values.words import UNSPACED

MAX_WORDS = 200_000
_BATCH = 256
_SPACED = bytes(
    c if c > 127 else ord(chr(c).lower() if chr(c).isalnum() else " ") for c in range(256)
)
_WORD = regex.compile(
    rf"[[{UNSPACED}]&&\w]\p{{M}}*|[\p{{L}}\p{{Nd}}][[\p{{L}}\p{{M}}\p{{Nd}}]--[{UNSPACED}]]*",
    regex.V1,
)


def tokens(text: str) -> list[str]:
    """Runs of letters and digits, or single characters in scripts that have no spaces."""
    runs = text.encode(errors="replace").translate(_SPACED).decode().split()
    return runs if text.isascii() else list(chain.from_iterable(map(_split, runs)))


@lru_cache(maxsize=2**16)
def _split(run: str) -> list[str]:
    return list(_WORD.findall(folded(run)))


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    stemmer = require("nltk.stem.porter", "stem").PorterStemmer()
    return str(stemmer.stem(word)) if len(word) > 3 and word.isascii() else word


class Rouge(Graded):
    """ROUGE-1, -2 and -L F-scores, each against the reference that suits the answer best.

    Attributes:
        stem: Reduce English words to their Porter stems.
        tokenizer: A function from text to words, in place of the built-in one.

    >>> rouge("кот спит дома", Case("1", {}, "кот спит"))["rouge_1"]
    0.8
    """

    name: str = "rouge"
    stem: bool = False
    tokenizer: Callable[[str], Sequence[str]] | None = None

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        super().check(cases, variants)
        self._words("a trial")

    def score_all(self, answers: Sequence[Answer], ask: Ask) -> list[Score | Exception]:
        # Answers to one case go in one batch, so that its references are read once.
        order = sorted(range(len(answers)), key=lambda row: answers[row].case.id)
        scores: dict[int, Score | Exception] = {}
        for start in range(0, len(order), _BATCH):
            rows = order[start : start + _BATCH]
            scores.update(zip(rows, self._batch([answers[row] for row in rows]), strict=True))
        return [scores[row] for row in range(len(answers))]

    def _words(self, text: str) -> Sequence[str]:
        found = tokens(text) if self.tokenizer is None else list(self.tokenizer(text))
        if len(found) > MAX_WORDS:
            raise PromptlabError(f"{len(found):,} words are over ROUGE's limit of {MAX_WORDS:,}.")
        return list(map(_stem, found)) if self.stem else found

    def _batch(self, answers: Sequence[Answer]) -> list[Score | Exception]:
        import numpy as np

        number = defaultdict[str, int](count(1).__next__).__getitem__

        @cache
        def coded(text: str) -> str:  # one character a word, which RapidFuzz reads fastest
            found = self._words(text)
            codes = np.fromiter(map(number, found), "<u4", len(found))
            return codes.tobytes().decode("utf-32-le", "surrogatepass")

        given, expected, starts = list[str](), list[str](), list[int]()
        try:
            for answer in answers:
                starts.append(len(given))
                for reference in self.target(answer.case):
                    given.append(coded(answer.text))
                    expected.append(coded(reference))
        except Exception as error:
            if len(answers) == 1:
                return [error]
            return [score for answer in answers for score in self._batch([answer])]
        one, two, longest = (f"{self.name}_{kind}" for kind in "12l")
        best = np.maximum.reduceat(_f_scores(given, expected), starts, axis=1).tolist()
        return [
            Score({one: a, two: b, longest: c}, "low_similarity" if a <= self.floor else None)
            for a, b, c in zip(*best, strict=True)
        ]


def _f_scores(given: list[str], expected: list[str]) -> Any:
    """The three F-scores of each pair of coded texts."""
    import numpy as np
    from rapidfuzz.distance.LCSseq import similarity

    texts, pairs = given + expected, len(given)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    # A zero follows each text, so that no pair of words spans two of them.
    joined = "\0".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
    word = np.frombuffer(joined, "<u4").astype(np.int64)
    text = np.arange(len(texts))
    owner = np.repeat((text % pairs) << 43 | (text >= pairs), sizes + 1)
    single, real = owner | word << 22, word > 0
    double = single[:-1] | word[1:] << 1
    shared = np.array(
        [
            _shared(single[real], pairs),
            _shared(double[real[:-1] & real[1:]], pairs),
            list(map(similarity, given, expected, strict=True)),
        ]
    )
    totals = np.maximum([sizes, sizes - 1, sizes], 1)
    precision, recall = shared / totals[:, :pairs], shared / totals[:, pairs:]
    return 2 * precision * recall / np.where(shared, precision + recall, 1)


def _shared(keys: Any, pairs: int) -> Any:
    """How many n-grams each pair shares. A key's bits are its pair, its words and its side."""
    import numpy as np

    kinds, counts = np.unique(keys, return_counts=True)
    both = np.flatnonzero(kinds[:-1] ^ kinds[1:] == 1)
    return np.bincount(kinds[both] >> 43, np.minimum(counts[both], counts[both + 1]), pairs)


rouge = Rouge()
