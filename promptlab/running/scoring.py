"""Turning what scorers say about answers into columns."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from promptlab.content import encodable
from promptlab.errors import PromptlabError
from promptlab.results.failures import CAUSES
from promptlab.scorers.base import Answer, Ask, Score, Scorer, as_scorer
from promptlab.values.cases import Case
from promptlab.values.reply import NOT_RUN, REFUSED, TRUNCATED, Reply
from promptlab.values.variant import Variant

_STOP_FAILURES = {TRUNCATED: "truncated", REFUSED: "refused"}


Replied = tuple[str, Case, int, Reply, str | None, Sequence[str], Sequence[str]]
"""A variant's name, the case, the repeat, the reply, its answer, and the hits' ids and sources."""


def as_answers(rows: Sequence[Replied], variants: Mapping[str, Variant | None]) -> list[Answer]:
    """What scorers see of each row, beside the baseline's answer to the same case."""
    baseline = next(iter(variants))
    theirs = {
        (case.id, repeat): text or ""
        for name, case, repeat, reply, text, _, _ in rows
        if name == baseline and reply.error is None
    }
    return [
        Answer(
            text or "", case, name, variants[name], repeat, reply, retrieved, sources,
            name == baseline, theirs.get((case.id, repeat)), text is not None,
        )
        for name, case, repeat, reply, text, retrieved, sources in rows
    ]  # fmt: skip


class Scoring:
    """The scorers of one experiment, and the columns that they have claimed so far."""

    def __init__(self, scorers: Any, taken: Collection[str]) -> None:
        if isinstance(scorers, str | Mapping):
            raise PromptlabError(f"scorers={scorers!r:.60} should be a list of functions.")
        self.scorers = [as_scorer(s) for s in ([scorers] if callable(scorers) else scorers or ())]
        self._taken = set(taken)
        self._columns: list[dict[str, str]] = [{} for _ in self.scorers]

    def columns(self, answers: Sequence[Answer], ask: Ask) -> dict[str, list[Any]]:
        """Metric, reason, `failure` and `score_error` columns. Failed calls are not scored."""
        failures = list(map(_failure_of_reply, answers))
        errors: list[str | None] = [None] * len(answers)
        columns: dict[str, list[Any]] = {"failure": failures, "score_error": errors}
        rows = [row for row, answer in enumerate(answers) if answer.reply.error is None]

        def put(number: int, key: str, row: int, value: Any) -> None:
            name = self._column(number, key)
            if name not in columns:
                columns[name] = [None] * len(answers)
            columns[name][row] = value

        for number, scorer in enumerate(self.scorers):
            scores = _score_all(scorer, [answers[row] for row in rows], ask)
            for row, score in zip(rows, scores, strict=True):
                try:
                    if isinstance(score, Exception):
                        raise score
                    values = _values(scorer, score)
                except Exception as error:
                    said = encodable(f"{scorer.name}: {type(error).__name__}: {error}")[:500]
                    errors[row] = joined(errors[row], said, "\n")
                    continue
                for key, value in values:
                    put(number, key, row, value)
                if score.reason:
                    put(number, f"{scorer.name}_reason", row, encodable(str(score.reason)))
                if score.failure and (answers[row].found or _stands_without_answer(score.failure)):
                    failures[row] = joined(failures[row], str(score.failure))
                elif failures[row] == scorer.excuses and score.value:
                    failures[row] = None
        return columns

    def _column(self, number: int, key: str) -> str:
        """The column for one scorer's key. One that is taken gets a number."""
        own = self._columns[number]
        if key not in own:
            names = (key if n == 1 else f"{key}_{n}" for n in range(1, len(self._taken) + 2))
            own[key] = next(name for name in names if name not in self._taken)
            self._taken.add(own[key])
        return own[key]

    def metrics(self) -> dict[str, bool]:
        """Each metric column, and whether less is better in it.

        A scorer that gave no score at all still has its column, so that an analysis of "the first
        metric" never moves on to the second in silence.
        """
        found = {}
        for scorer, own in zip(self.scorers, self._columns, strict=True):
            named = {key: name for key, name in own.items() if key != f"{scorer.name}_reason"}
            for key, name in (named or {scorer.name: self._unused(scorer.name)}).items():
                found[name] = key in scorer.lower_is_better
        return found

    def owners(self) -> dict[str, str]:
        """The scorer behind each column."""
        pairs = zip(self.scorers, self._columns, strict=True)
        return {name: scorer.name for scorer, own in pairs for name in own.values()}

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self._taken else name


def joined(first: str | None, second: str | None, by: str = ", ") -> str | None:
    """Two lists of entries as one, without repeats."""
    if not first or not second:
        return first or second
    return by.join(dict.fromkeys([*first.split(by), *second.split(by)]))


def _failure_of_reply(answer: Answer) -> str | None:
    """What is wrong with a reply before any scorer has seen it."""
    reply = answer.reply
    if reply.error is not None:
        return None if reply.stop_reason == NOT_RUN else "call_failed"
    stopped = _STOP_FAILURES.get(reply.stop_reason or "")
    return stopped if answer.found else joined(stopped, "no_answer")


def _stands_without_answer(failure: str) -> bool:
    """A missing answer explains a wrong one, but not a leak or a missed source."""
    return any(CAUSES.get(kind) in ("safety", "retrieval") for kind in failure.split(", "))


def _score_all(scorer: Scorer, answers: list[Answer], ask: Ask) -> Sequence[Score | Exception]:
    try:
        return scorer.score_all(answers, ask) if answers else []
    except Exception as error:  # the replies matter more than their scores
        return [error] * len(answers)


def _values(scorer: Scorer, score: Score) -> list[tuple[str, float | None]]:
    given = score.value
    if isinstance(given, int):
        return [(scorer.name, float(given))]
    pairs = given.items() if isinstance(given, Mapping) else [(scorer.name, given)]
    for _, value in pairs:
        if value is not None and not (hasattr(value, "__float__") and math.isfinite(value)):
            raise TypeError(f"gave {value!r:.60}, which is neither a bool nor a finite number")
    return [] if given is None else [(str(k), None if v is None else float(v)) for k, v in pairs]
