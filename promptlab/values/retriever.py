"""What a variant needs from a retriever. The implementations are in `promptlab.retrieval`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from promptlab.values.cases import Case


@dataclass(frozen=True, slots=True)
class Passage:
    """A hit. `source` is its document. One with a `case` is an example, sent as chat turns."""

    id: str
    text: str
    source: str
    case: Case | None = None


class Retriever(ABC):
    """Finds passages or examples for queries. It is frozen, and builds its index on first use."""

    @property
    @abstractmethod
    def profile(self) -> dict[str, Any]:
        """All that shapes the hits, as JSON content; it is hashed and exported."""

    @abstractmethod
    def search(self, queries: Sequence[str]) -> list[list[Passage]]:
        """The hits for each query, best first, never with an example that is the query itself."""

    @abstractmethod
    def replace(self, **options: Any) -> "Retriever":
        """The same corpus under other options; see `OPTIONS`."""

    def corpus_changed(self) -> bool:
        """Whether what it searches differs from what its profile pins, as far as can be known."""
        return False


OPTIONS = ("k", "chunk_size", "overlap", "reranker")
