"""Scoring every passage of a corpus against queries, by words or by meaning."""

import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from Stemmer import Stemmer

from promptlab.display.progress import progress
from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.store.memo import remembered
from promptlab.store.weights import Weights, quickened
from promptlab.values.retriever import Passage
from promptlab.values.words import UNSPACED

Relevance = NDArray[np.float32]
FUSION_DEPTH, FUSION_OFFSET = 100, 60
_BLOCK = 128
_RANKING = ("ForSequenceClassification", "ForCausalLM")

_RUN = regex.compile(
    rf"(?V1)(\p{{Hangul}}+)|([{UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[\p{{Hangul}}{UNSPACED}]]+)"
)


def _terms(word: str) -> tuple[str, ...]:
    found: list[str] = []
    for hangul, unspaced, other in _RUN.findall(unicodedata.normalize("NFKC", word).casefold()):
        # Particles attach to the end of a Korean word, so its first syllable and its pairs of
        # syllables survive them. Scripts without spaces give every character and pair.
        run = hangul or unspaced
        found += [run[n : n + 2] for n in range(len(run) - 1)]
        found += [Stemmer("english", 0).stemWord(other)] if other else hangul[:1] or unspaced
    return tuple(found)


_usual_terms = lru_cache(maxsize=2**17)(_terms)


def terms(text: str) -> list[str]:
    """What BM25 matches on.

    >>> terms("Expired 휴가는")
    ['expir', '휴가', '가는', '휴']
    """
    return [
        term for word in text.split() for term in (_usual_terms if len(word) < 30 else _terms)(word)
    ]


class Index:
    """A corpus's passages, with the structures that search them built on first use."""

    def __init__(self, passages: list[Passage]) -> None:
        self.passages = passages
        self._vectors: dict[Weights, Relevance] = {}

    @cached_property
    def _bm25(self) -> Any:
        import bm25s

        ids = {"": 0}  # a placeholder, as bm25s cannot index a corpus that has no terms
        rows = [
            [ids.setdefault(term, len(ids)) for term in terms(passage.text)] or [0]
            for passage in progress(self.passages, "Indexing")
        ]
        engine = bm25s.BM25(k1=1.2, csc_backend="scipy")
        engine.index((rows, ids), show_progress=len(rows) > 100_000, leave_progress=False)
        return engine

    def by_words(self, queries: Sequence[str]) -> Iterator[Relevance]:
        """Each passage's BM25 score, for one query after another."""
        engine = self._bm25
        return (engine.get_scores_from_ids(engine.get_tokens_ids(terms(q))) for q in queries)

    def by_meaning(self, queries: Sequence[str], model: Weights) -> Iterator[Relevance]:
        """Each passage's cosine with the query; all zero for a blank query."""
        if model not in self._vectors:
            texts = [passage.text for passage in self.passages]
            self._vectors[model] = _infer(model, "encode_document", texts, keep=True)
        asked = _infer(model, "encode_query", queries, keep=len(queries) > 1)
        # Rounded, so that the last bits of a sum cannot reorder passages that are equal.
        return (
            (self._vectors[model] @ vector).round(6) * bool(query.strip())
            for query, vector in zip(queries, asked, strict=True)
        )


def best(scores: Relevance, count: int) -> list[int]:
    """The positions of the highest scores. Of equals, the earlier comes first."""
    if count >= len(scores):
        return list(np.argsort(-scores, kind="stable"))
    floor = np.partition(scores, -count)[-count]
    above = np.flatnonzero(scores > floor)
    ties = np.flatnonzero(scores == floor)[: count - len(above)]
    return [*above[np.argsort(-scores[above], kind="stable")], *ties]


def fused(*rankings: Relevance) -> Relevance:
    """Reciprocal rank fusion. A passage that scored exactly zero was not found by that method."""
    total = np.zeros_like(rankings[0])
    for scores in rankings:
        top = best(scores, FUSION_DEPTH)
        total[top] += (scores[top] != 0) / (FUSION_OFFSET + np.arange(1, len(top) + 1))
    return total


def reranked(
    model: Weights, queries: Sequence[str], hits: list[list[Passage]]
) -> list[list[Passage]]:
    """The same hits in a cross-encoder's order."""
    pairs = [(query, hit.text) for query, row in zip(queries, hits, strict=True) for hit in row]
    if not pairs:
        return hits
    scores = dict(zip(pairs, _infer(model, "predict", pairs, keep=len(queries) > 1), strict=True))
    return [
        sorted(row, key=lambda hit: -scores[query, hit.text][-1])
        for query, row in zip(queries, hits, strict=True)
    ]


def _infer(model: Weights, method: str, items: Sequence[Any], *, keep: bool) -> Relevance:
    """A row for each item. A lone query is live traffic, so nothing of it is kept."""

    def compute(new: list[Any]) -> Iterator[bytes]:
        encoder = _encoder(model, "CrossEncoder" if method == "predict" else "SentenceTransformer")
        options = {} if method == "predict" else {"normalize_embeddings": True}
        if method == "encode_document":
            _warn_if_cut(encoder, new)
        for start in range(0, len(new), _BLOCK):
            rows = getattr(encoder, method)(
                new[start : start + _BLOCK], batch_size=16, show_progress_bar=False, **options
            )
            yield from (row.astype("<f4").tobytes() for row in rows)

    def shown(new: list[Any]) -> Iterator[bytes]:
        return iter(progress(compute(new), str(model.source), len(new)))  # type: ignore[no-any-return]

    scope = [model.revision, method]
    rows = remembered(scope, items, shown) if keep else list(shown(list(items)))
    return np.frombuffer(b"".join(rows), "<f4").reshape(len(items), -1)


def _warn_if_cut(encoder: Any, texts: list[str]) -> None:
    window = encoder.max_seq_length or np.inf
    tokenize: Callable[..., Any] = encoder.tokenizer
    long = (text for text in texts if len(text.encode()) > window)
    if cut := sum(len(tokenize(text, verbose=False).input_ids) > window for text in long):
        warnings.warn(
            f"{cut:,} of {len(texts):,} passages are longer than the {window} tokens that the "
            "embedding model reads, so their ends are not searched. Lower chunk_size.",
            stacklevel=2,
        )


@lru_cache(maxsize=3)
def _encoder(model: Weights, kind: str) -> Any:
    if kind == "CrossEncoder":  # any other model would load, with a scoring layer of random weights
        config = model.load(require("transformers", "local").AutoConfig.from_pretrained)
        if not any(name.endswith(_RANKING) for name in config.architectures or _RANKING):
            raise PromptlabError(f"{model.source} is not a cross-encoder. Try reranker=True.")
    return quickened(model.load(getattr(require("sentence_transformers", "local"), kind)))
