"""The built-in retrievers, and their profiles."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from promptlab.content import as_text
from promptlab.display.progress import progress
from promptlab.errors import PromptlabError, unknown
from promptlab.retrieval.corpus import LONGEST, Corpus, passages, tidy
from promptlab.retrieval.function import FunctionRetriever
from promptlab.store.weights import Weights, find_weights
from promptlab.validation import check_number
from promptlab.values.cases import Case
from promptlab.values.retriever import Passage, Retriever
from promptlab.values.words import same_text

if TYPE_CHECKING:
    from promptlab.retrieval.index import Index, Relevance

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RERANK_DEPTH = 20
_KEPT_INDEXES = 8
_indexes: dict[tuple[str, int | None, int], "Index"] = {}
_searching = Lock()  # tokenizers and the kept indexes are not safe to share between threads


@dataclass(frozen=True, eq=False, repr=False)
class Indexed(Retriever):
    """A retriever over a corpus; `BM25` describes the options."""

    corpus: Any
    _: KW_ONLY
    k: int = 3
    chunk_size: int | None = None
    overlap: int = 0
    reranker: str | bool | None = None

    def __post_init__(self) -> None:
        corpus = self.corpus if isinstance(self.corpus, Corpus) else Corpus.given(self.corpus)
        size = None if self.chunk_size is None else _whole("chunk_size", self.chunk_size, 1, 10**9)
        overlap = _whole("overlap", self.overlap, 0, (size or LONGEST) - 1)
        settled = {
            "corpus": corpus,
            "k": _whole("k", self.k, 0, 10**6),
            "chunk_size": None if corpus.has_examples else size,
            "overlap": 0 if corpus.has_examples else overlap,
            "reranker": RERANKER if self.reranker is True else self.reranker or None,
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        for name, value in self._options.items():
            if name == "model" or (name == "reranker" and value is not None):
                if not isinstance(value, str | Path):
                    raise PromptlabError(f"{name}={value!r:.60} should be a hub id or a folder.")
                object.__setattr__(self, name, str(value).removeprefix("local:"))

    @property
    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def profile(self) -> dict[str, Any]:
        return {
            "kind": type(self).__name__.lower(),
            **{name: value for name, value in self._options.items() if value is not None},
            "corpus": self.corpus.stored,
            "corpus_hash": self.corpus.pinned or self.corpus.hash,
        }

    def replace(self, **options: Any) -> "Indexed":
        for name in options.keys() - self._options.keys():
            raise unknown("option", name, self._options, type(self).__name__)
        corpus = self.corpus.afresh() if self.corpus.pinned else self.corpus
        return replace(self, corpus=corpus, **options)

    def corpus_changed(self) -> bool:
        """Whether the corpus, now or when it was read, differs from the hash in the profile."""
        try:
            found = {self.corpus.afresh().hash, self.corpus.hash_as_read} - {None}
            return found != {self.profile["corpus_hash"]}
        except PromptlabError:
            return True

    def search(self, queries: Sequence[str]) -> list[list[Passage]]:
        from promptlab.retrieval.index import reranked

        if isinstance(queries, str):
            raise PromptlabError(f"search takes a list of queries: write [{queries!r:.60}].")
        if not queries or not self.k:
            return [[] for _ in queries]
        asked = list(dict.fromkeys(queries))
        texts = [tidy(query) for query in asked]
        depth = max(self.k, RERANK_DEPTH) if self.reranker else self.k
        with _searching:
            index = self._index()
            scored = zip(asked, self._scores(index, texts), strict=True)
            hits = [
                _top(index, query, scores, depth)
                for query, scores in progress(scored, "Searching", len(asked))
            ]
            if self.reranker:
                hits = reranked(self._weights(str(self.reranker)), texts, hits)
        found = dict(zip(asked, hits, strict=True))
        return [found[query][: self.k] for query in queries]

    @abstractmethod
    def _scores(self, index: "Index", queries: Sequence[str]) -> Iterator["Relevance"]: ...

    def _weights(self, name: str) -> Weights:
        return find_weights(name, self.corpus.root)

    def _index(self) -> "Index":
        from promptlab.retrieval.index import Index

        if self.corpus.pinned not in (None, self.corpus.hash):
            warnings.warn(
                f"The corpus of {self!r} has changed since it was stored, and is searched as it is "
                "now. To test it under its new hash, use retriever.replace().",
                stacklevel=2,
            )
        key = (self.corpus.hash, self.chunk_size, self.overlap)
        index = _indexes.pop(key, None) or Index(passages(self.corpus.documents, *key[1:]))
        _indexes[key] = index
        if len(_indexes) > _KEPT_INDEXES:
            del _indexes[next(iter(_indexes))]
        return index

    def __repr__(self) -> str:
        stored = self.corpus.stored
        corpus = repr(stored) if isinstance(stored, str) else f"<{len(stored):,} rows>"
        options = (f"{name}={value!r}" for name, value in self._options.items() if value)
        return f"{type(self).__name__}({', '.join([corpus, *options])})"


class BM25(Indexed):
    """Finds the passages that share the rarest words with a query, in any script.

    Attributes:
        corpus: A folder of text files, a table with a `text` column, a list of texts or dicts,
            or cases, which then serve as examples.
        k: How many hits to return.
        chunk_size: The most characters in a passage. By default a passage is a paragraph.
        overlap: The most characters that neighbouring pieces of a cut text share.
        reranker: A cross-encoder that reorders the best hits: a hub id, a folder, or True.

    >>> BM25(["Leave is 25 days.", "Laptops last 3 years."], k=1).search(["laptop"])[0][0].text
    'Laptops last 3 years.'
    """

    def _scores(self, index: "Index", queries: Sequence[str]) -> Iterator["Relevance"]:
        return index.by_words(queries)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dense(Indexed):
    """Finds the passages nearest in meaning. The other options are as for `BM25`.

    Attributes:
        model: A sentence-transformers model: a hub id, `id@revision` or a folder.
    """

    model: str = EMBEDDER

    def _scores(self, index: "Index", queries: Sequence[str]) -> Iterator["Relevance"]:
        return index.by_meaning(queries, self._weights(self.model))


class Hybrid(Dense):
    """Merges the rankings of `BM25` and `Dense` by reciprocal rank, with the same options."""

    def _scores(self, index: "Index", queries: Sequence[str]) -> Iterator["Relevance"]:
        from promptlab.retrieval.index import fused

        return map(fused, index.by_words(queries), super()._scores(index, queries), strict=True)


def from_profile(profile: Mapping[str, Any], root: Path, *, usable: bool = True) -> Retriever:
    """The retriever that a stored profile describes. It never reads outside `root`.

    A corpus outside the root is refused here. With `usable=False`, for a record of a past run,
    it is refused only if the retriever is asked to search.
    """
    options = dict(profile)
    kind = str(options.pop("kind", "bm25")).lower()
    kinds: dict[str, type[Indexed]] = {"bm25": BM25, "dense": Dense, "hybrid": Hybrid}
    if kind == "function":
        return FunctionRetriever(str(options.get("function")))
    if kind not in kinds:
        raise unknown("kind", kind, [*kinds, "function"], "the retriever")
    pinned = options.pop("corpus_hash", None)
    known = [field.name for field in fields(kinds[kind])]
    for name in options.keys() - known:
        raise unknown("option", name, known, "the retriever")
    stored = options.pop("corpus", None)
    if not stored or not isinstance(stored, str | list) or "\0" in stored:
        raise PromptlabError(
            f"The retriever's corpus is {stored!r:.60}. Give a path from the lab's root, or a list."
        )
    corpus = Corpus(stored, Path(root), pinned and str(pinned), confined=True)
    if usable and isinstance(stored, str):
        corpus.confine(corpus.root / stored)
    return kinds[kind](corpus, **options)


def _top(index: "Index", query: str, scores: "Relevance", count: int) -> list[Passage]:
    from promptlab.retrieval.index import best

    if index.passages[0].case is None:
        return [index.passages[n] for n in best(scores, count)] if scores.any() else []
    own, depth = same_text(query), count + 1
    while True:
        near = (index.passages[n] for n in best(scores, depth))
        others = [hit for hit in near if hit.case and not _asks(hit.case, own)]
        if len(others) >= count or depth >= len(scores):
            return others[:count]
        depth *= 4


def _asks(case: Case, query: str) -> bool:
    """Whether the query is made of this case's inputs. A template may use any, in any order."""
    values = {same_text(as_text(value)) for value in case.inputs.values()}
    if not query:
        return "" in values
    text, starts, seen = f"{query} ", [0], set[int]()
    while starts:
        start = starts.pop()
        ends = {start + len(v) + 1 for v in values if text.startswith(f"{v} ", start)} - seen
        seen |= ends
        starts += ends
    return len(text) in seen


def _whole(name: str, value: Any, least: int, most: int) -> int:
    check_number(name, value, least, most, whole=True)
    return int(value)
