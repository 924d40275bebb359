"""A user's own search function as a retriever."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptlab.errors import PromptlabError, listed
from promptlab.retrieval.corpus import documents
from promptlab.values.functions import identify, resolve
from promptlab.values.retriever import Passage, Retriever


@dataclass(frozen=True)
class FunctionRetriever(Retriever):
    """Asks a function for each query. One named by a profile is imported on first use."""

    identity: str
    function: Callable[[str], Any] | None = None

    @property
    def profile(self) -> dict[str, Any]:
        return {"kind": "function", "function": self.identity}

    def search(self, queries: Sequence[str]) -> list[list[Passage]]:
        function = self.function or resolve(self.identity)
        hits = {query: self._ask(function, query) for query in dict.fromkeys(queries)}
        return [list(hits[query]) for query in queries]

    def replace(self, **options: Any) -> Retriever:
        raise PromptlabError(
            f"A retriever function has no {listed(options)} to vary. "
            "Give one function for each level, as retriever={name: function}."
        )

    def _ask(self, function: Callable[[str], Any], query: str) -> list[Passage]:
        try:
            found = function(query)
            if isinstance(found, str | Mapping):
                found = [found]
            if not isinstance(found, Iterable):
                raise TypeError(f"it returned {found!r:.60}")
            return [hit for hit in documents(found, "its result") if hit.text]
        except Exception as error:  # the user's code may raise anything
            raise PromptlabError(
                f"The retriever {self.identity} failed on {query!r:.80}: {error}. It should be a "
                "plain function that returns text, a list of texts, or dicts with id and text."
            ) from error


def from_function(function: Any) -> Retriever:
    """Wrap a function from a query to text, a list of texts, or dicts with `id` and `text`.

    >>> from_function(lambda query: [{"id": "faq", "text": "Ask HR."}]).search(["leave"])[0][0].id
    'faq'
    """
    if not callable(function) or isinstance(function, type):
        raise PromptlabError(
            f"{function!r:.80} is not a retriever. Give BM25(corpus), Dense(corpus), "
            "Hybrid(corpus), or a function from a query to passages."
        )
    return FunctionRetriever(identify(function), function)
