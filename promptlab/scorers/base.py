"""What a scorer is given and what it gives back."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from promptlab.display.progress import progress
from promptlab.errors import PromptlabError, listed
from promptlab.values.cases import Case
from promptlab.values.reply import Reply
from promptlab.values.variant import Variant


@dataclass(frozen=True, slots=True)
class Score:
    """A scorer's verdict on one output, where a bare value does not say enough.

    Attributes:
        value: A bool or a finite number for the scorer's own column, or a dict from column names
            to them. None means that the scorer does not apply to this case.
        failure: The type of failure, such as `wrong_answer`, if the output fell short.
        reason: Why, for a person to read.
    """

    value: bool | float | Mapping[str, bool | float | None] | None
    failure: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """One reply to score.

    Attributes:
        text: The answer, after the variant's `extract`.
        variant_name: Its variant's label. `variant` is None for outputs made elsewhere.
        reply: The whole reply, with its stop reason and proposed tool calls.
        retrieved: Ids of the passages that were retrieved, and `sources` their documents.
        baseline: The baseline variant's answer to the same case and repeat, if it gave one.
        found: False if `extract` found no answer in the reply. `text` is then empty.
    """

    text: str
    case: Case
    variant_name: str = ""
    variant: Variant | None = None
    repeat: int = 0
    reply: Reply = field(default_factory=Reply)
    retrieved: Sequence[str] = ()
    sources: Sequence[str] = ()
    is_baseline: bool = False
    baseline: str | None = None
    found: bool = True


@dataclass(frozen=True, slots=True)
class Job:
    """A call that a scorer wants made. Jobs that differ only in `repeat` are sampled afresh.

    A cached reply for which `read` raises a `PromptlabError` is asked for again.
    """

    variant: Variant
    inputs: Mapping[str, Any]
    repeat: int = 0
    read: Callable[["Job", Reply], Any] | None = None


Ask = Callable[[Sequence[Job]], list[Reply]]
"""Makes calls through the runner's cache, budget and retries. A failed call has an `error`."""


class Scorer:
    """A scorer that needs more than `(output, case)`: the whole reply, a batch, or a model.

    Override `score`, or `score_all` to work in bulk.

    Attributes:
        name: Its column, unless it gives a dict.
        version: Changes when its scores would; logged with the run.
        needs_expected: Whether every case must have an expected answer.
        lower_is_better: Those of its columns in which less is better.
        judges: The variants that it calls through `ask`. They are checked before spending.
        excuses: A type of failure that is none where this scorer passes, such as `refused`.
    """

    name: str
    version: str = ""
    needs_expected: bool = False
    lower_is_better: Sequence[str] = ()
    judges: Sequence[Variant] = ()
    excuses: str | None = None

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        """Raise a `PromptlabError`, before anything is spent, if this job cannot be scored."""
        if self.needs_expected and (blank := [c for c in cases if c.expected is None]):
            raise PromptlabError(
                f"{self.name} needs an expected answer, and case {listed(c.id for c in blank)} has "
                f"none. Fill it in, or name its column with read_cases(expected=...); the other "
                f"columns are {listed(blank[0].inputs)}."
            )

    def score(self, answer: Answer) -> Score:
        """Score one answer. An exception is recorded as a scorer error on its row."""
        raise NotImplementedError

    def score_all(self, answers: Sequence[Answer], ask: Ask) -> Sequence[Score | Exception]:
        """Score many answers, in order, with an exception in place of each that failed."""
        scores: list[Score | Exception] = []
        for answer in progress(answers, self.name) if len(answers) > 1 else answers:
            try:
                scores.append(self.score(answer))
            except Exception as error:
                scores.append(error)
        return scores

    def __call__(self, output: str, case: Case) -> Any:
        """The value for one output: a bool, a number or a dict of them."""
        (score,) = self.score_all([Answer(output, case, reply=Reply(output))], _no_models)
        if isinstance(score, Exception):
            raise score
        return score.value

    def __repr__(self) -> str:
        return f"<scorer {self.name}>"


def _no_models(jobs: Sequence[Job]) -> list[Reply]:
    raise PromptlabError("This scorer calls a model. Pass it to run or score.")


class _Function(Scorer):
    def __init__(self, function: Callable[..., Any], needs_expected: bool) -> None:
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.function, self.name = function, "score" if name == "<lambda>" else name
        self.needs_expected, self.__doc__ = needs_expected, function.__doc__
        self.version = str(getattr(function, "version", ""))
        lower = getattr(function, "lower_is_better", ())
        self.lower_is_better = [self.name] if lower is True else lower or ()

    def score(self, answer: Answer) -> Score:
        given = self.function(answer.text, answer.case)
        if isinstance(given, tuple):
            return Score(*given)
        return given if isinstance(given, Score) else Score(given)


def as_scorer(function: Any, *, needs_expected: bool = False) -> Scorer:
    """Wrap a function `(output, case)` that gives a value, `(value, failure)` or a `Score`."""
    if isinstance(function, Scorer):
        return function
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind("output", "case")
    except TypeError, ValueError:
        raise PromptlabError(
            f"{getattr(function, '__name__', function)!r} is not a scorer: a scorer is a function "
            "(output, case). If it takes options, call it with them first."
        ) from None
    if inspect.isclass(function) or inspect.iscoroutinefunction(function):
        kind = "a class; make one by calling it" if inspect.isclass(function) else "async"
        raise PromptlabError(f"{function.__name__} is not a plain scorer function: it is {kind}.")
    return _Function(function, needs_expected)
