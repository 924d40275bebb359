"""BERTScore on bert-score's models, layers and baselines, embedding each distinct text once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from promptlab.content import encodable
from promptlab.display.progress import progress
from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.files.text import read_text
from promptlab.scorers.base import Answer, Ask, Score
from promptlab.scorers.text import Graded
from promptlab.store.weights import Weights, find_weights, quickened
from promptlab.values.cases import Case
from promptlab.values.variant import Variant

MAX_TOKENS = 10_000
_BATCH_TOKENS = 1024  # small enough to stay in the processor's cache, with little padding
_HELD_CHARACTERS = 200_000  # bounds the embeddings in memory


class Encoder:
    """A model cut off at one layer."""

    def __init__(self, weights: Weights, layer: int) -> None:
        self.torch, transformers = require("torch", "local"), require("transformers", "local")
        config = weights.load(transformers.AutoConfig.from_pretrained)
        if layer not in range(config.num_hidden_layers + 1):
            raise PromptlabError(
                f"layer={layer!r}, but {weights.source} has {config.num_hidden_layers} layers."
            )
        # RoBERTa's baselines assume a leading space, which transformers 5 must be told here.
        spaced = {"add_prefix_space": True} if config.model_type in ("roberta", "bart") else {}
        self.tokenizer = weights.load(transformers.AutoTokenizer.from_pretrained, **spaced)
        model = weights.load(
            transformers.AutoModel.from_pretrained, num_hidden_layers=layer, dtype="float32"
        )
        model = model.get_encoder() if config.is_encoder_decoder else model
        self.model = quickened(model.to("cuda" if self.torch.cuda.is_available() else "cpu"))
        stated = self.tokenizer.model_max_length
        self.window = stated if stated <= MAX_TOKENS else 512

    def embed(self, texts: Sequence[str]) -> dict[str, Any]:
        """Each text's unit vectors and which of them are words; None for one over the limit.

        A text longer than the window is read in consecutive windows, so none of it is lost.
        """
        torch = self.torch
        read = self.tokenizer(
            [encodable(text.strip()) for text in texts],
            truncation=True, max_length=self.window,
            return_overflowing_tokens=True, return_special_tokens_mask=True,
        )  # fmt: skip
        ids, windows = read["input_ids"], [list[int]() for _ in texts]
        for row, text in enumerate(read["overflow_to_sample_mapping"]):
            windows[text].append(row)
        kept = {
            text: rows
            for text, rows in zip(texts, windows, strict=True)
            if sum(len(ids[row]) for row in rows) <= MAX_TOKENS
        }
        waiting = sorted((row for rows in kept.values() for row in rows), key=lambda r: len(ids[r]))
        vectors: dict[int, Any] = {}
        while waiting:
            rows = waiting[-max(1, _BATCH_TOKENS // len(ids[waiting[-1]])) :]
            del waiting[-len(rows) :]
            batch = self.tokenizer.pad(
                {"input_ids": [ids[row] for row in rows]}, padding_side="right", return_tensors="pt"
            )
            with torch.inference_mode():
                states = self.model(**batch.to(self.model.device))[0]
            states = torch.nn.functional.normalize(states, dim=-1).cpu()
            vectors |= {row: states[n, : len(ids[row])].clone() for n, row in enumerate(rows)}
        marks = read["special_tokens_mask"]
        return dict.fromkeys(texts) | {
            text: (
                torch.cat([vectors.pop(row) for row in rows]),
                torch.tensor([not mark for row in rows for mark in marks[row]]),
            )
            for text, rows in kept.items()
        }


_encoder = lru_cache(maxsize=2)(Encoder)


class BertScore(Graded):
    """BERTScore F1 against the reference that suits the answer best. An empty answer scores 0.

    Attributes:
        lang: The language's code. It picks bert-score's model and baseline for that language.
        model: A Hub id or folder, in place of that model.
        layer: The layer to read; by default the one that bert-score chose for the model.
        rescale: Spread the scores out, so that unrelated texts score about 0.
    """

    name: str = "bertscore"
    lang: str = "en"
    model: str | None = None
    layer: int | None = None
    rescale: bool = False

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        super().check(cases, variants)
        if self.lang == "en" and self.model is None:
            text = "".join(one for case in cases[:200] for one in self.target(case))
            if sum(c.isalpha() and not c.isascii() for c in text) > len(text) / 4:
                raise PromptlabError(
                    f"{self.name} is set for English, and references such as {text[:30]!r} are "
                    'not. Name their language, as in bertscore(lang="ko").'
                )
        self._loaded()

    def _loaded(self) -> tuple[Encoder, float]:
        """The encoder, and the score of unrelated texts to rescale by."""
        utils = require("bert_score.utils", "local")
        name = str(self.model or utils.lang2model[self.lang.lower()])
        known = name if name in utils.model2layers else name.rpartition("/")[2].split("@")[0]
        layer = utils.model2layers.get(known) if self.layer is None else self.layer
        if layer is None:
            raise PromptlabError(f"bert-score has chosen no layer for {name!r}. Give layer=.")
        table = Path(utils.__file__).parent / f"rescale_baseline/{self.lang.lower()}/{known}.tsv"
        if self.rescale and not table.exists():
            raise PromptlabError(
                f"bert-score has no baseline for {name!r} in {self.lang!r}. Leave rescale off: "
                "it changes no comparison between variants."
            )
        encoder = _encoder(find_weights(name), layer)
        row = read_text(table).splitlines()[layer + 1] if self.rescale else "0"
        return encoder, float(row.split(",")[-1])

    def score_all(self, answers: Sequence[Answer], ask: Ask) -> list[Score | Exception]:
        encoder, baseline = self._loaded()
        scores: dict[int, Score | Exception] = {}
        texts = {}
        for row in sorted(range(len(answers)), key=lambda row: answers[row].case.id):
            try:
                texts[row] = [answers[row].text, *self.target(answers[row].case)]
            except PromptlabError as error:
                scores[row] = error
        uses = Counter(text for row in texts.values() for text in row)
        held: dict[str, Any] = {}
        with progress(None, self.name, len(texts)) as bar:
            for rows in _parts(texts):
                new = dict.fromkeys(t for row in rows for t in texts[row] if t not in held)
                held |= encoder.embed(list(new)) if new else {}
                for row in rows:
                    scores[row] = self._best([held[t] for t in texts[row]], encoder, baseline)
                    uses.subtract(texts[row])
                held = {text: vectors for text, vectors in held.items() if uses[text]}
                bar.update(len(rows))
        return [scores[row] for row in range(len(answers))]

    def _best(self, embedded: list[Any], encoder: Encoder, baseline: float) -> Score | Exception:
        if any(one is None for one in embedded):
            return PromptlabError(f"A text is over BERTScore's limit of {MAX_TOKENS:,} tokens.")
        (given, words), found = embedded[0], []
        for expected, reference_words in embedded[1:]:
            if words.any() and reference_words.any():
                cosines = given @ expected.T
                precision = cosines.amax(1)[words].mean().item()
                recall = cosines.amax(0)[reference_words].mean().item()
                found.append(2 * precision * recall / (precision + recall))
        value = (max(found) - baseline) / (1 - baseline) if found else 0.0
        long = any(len(vectors) > encoder.window for vectors, _ in embedded)
        reason = f"Read in windows of {encoder.window} tokens." if long else None
        return Score(value, "low_similarity" if value <= self.floor else None, reason)


def _parts(texts: dict[int, list[str]]) -> Iterable[list[int]]:
    rows, size = [], 0
    for row, own in texts.items():
        rows.append(row)
        if (size := size + sum(map(len, own))) > _HELD_CHARACTERS:
            yield rows
            rows, size = [], 0
    yield rows


bertscore = BertScore()
