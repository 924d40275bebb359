"""Scorers that tell a failure of retrieval from a failure to use what was retrieved."""

from collections.abc import Sequence

from promptlab.errors import PromptlabError, listed
from promptlab.scorers.base import Answer, Score
from promptlab.scorers.builtin import Builtin, texts, wanted
from promptlab.scorers.text import mentions
from promptlab.validation import check_number
from promptlab.values.cases import Case


class RecallAtK(Builtin):
    """The share of a case's `expected_sources` among the first `k` hits, by default all of them.

    A source is a document's name or a passage's id. `column` names another column that lists them.
    """

    name: str = "recall_at_k"
    k: int | None = None
    column: str = "expected_sources"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None:
            check_number("k", self.k, 1, whole=True)

    def target(self, case: Case) -> list[str]:
        return [source for source in texts(wanted(case, self.column)) if source.strip()]

    def score(self, answer: Answer) -> Score:
        if not (expected := self.target(answer.case)):
            return Score(None)
        if answer.variant is None and not answer.retrieved and not answer.sources:
            raise PromptlabError(f"{self.name} needs to know what was retrieved. Use it in run.")
        hits = [f"/{hit}" for hit in (*answer.retrieved[: self.k], *answer.sources[: self.k])]
        missing = [one for one in expected if not any(h.endswith(f"/{one.strip()}") for h in hits)]
        value = self.value(1 - len(missing) / len(expected))
        if missing:
            return Score(value, "missing_source", f"Not retrieved: {listed(missing)}")
        return Score(value)

    def value(self, share: float) -> float:
        """The score for finding this share of the sources."""
        return share


class ExpectedSources(RecallAtK):
    """Whether every one of a case's `expected_sources` was retrieved."""

    name: str = "expected_sources"

    def value(self, share: float) -> bool:
        return share == 1


class MustContain(Builtin):
    """Whether the answer has every one of `terms`, and of its case's `must_contain`."""

    name: str = "must_contain"
    terms: Sequence[str] = ()

    def target(self, case: Case) -> list[str]:
        terms = texts(self.terms) + texts(wanted(case, "must_contain"))
        return [term for term in terms if term.strip()]

    def score(self, answer: Answer) -> Score:
        if not (terms := self.target(answer.case)):
            return Score(None)
        missing = [term for term in terms if not mentions(answer.text, term)]
        return self.verdict("missing_required_term" if missing else None, listed(missing))


recall_at_k, expected_sources, must_contain = RecallAtK(), ExpectedSources(), MustContain()
