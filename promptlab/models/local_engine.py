"""A loaded local model: from messages to tokens, through batches, and back to replies."""

import random
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from threading import RLock
from time import perf_counter
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from promptlab.content import digest, encodable
from promptlab.errors import PromptlabError
from promptlab.models.base import Request
from promptlab.models.local_batches import Padded, Row, Tree
from promptlab.store.weights import Weights, quickened
from promptlab.values.messages import Messages
from promptlab.values.reply import TRUNCATED, Reply

UNBOUNDED_WINDOW = 4096  # T5 has no last position, but its memory grows with the square
_WIDEST_TOKEN = 100  # characters; it lets a huge input be refused without tokenizing it

# The batched paths are tested against `generate` on these; any other goes through `generate`.
TREE_TYPES = ("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral",
              "olmo2", "qwen2", "qwen3", "smollm3")  # fmt: skip
PADDED_TYPES = ("mt5", "t5")
_RULES = ("bad_words_ids", "begin_suppress_tokens", "encoder_no_repeat_ngram_size",
          "forced_bos_token_id", "forced_eos_token_id", "min_length", "min_new_tokens",
          "no_repeat_ngram_size", "sequence_bias", "suppress_tokens")  # fmt: skip


class Engine:
    """A model in fp32 with its tokenizer."""

    def __init__(self, weights: Weights) -> None:
        self.name = weights.source
        config = weights.load(transformers.AutoConfig.from_pretrained)
        self.seq2seq = config.is_encoder_decoder
        kind = "AutoModelForSeq2SeqLM" if self.seq2seq else "AutoModelForCausalLM"
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        model, report = weights.load(
            getattr(transformers, kind).from_pretrained,
            dtype=torch.float32,
            output_loading_info=True,
        )
        masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not self.seq2seq
        if report["missing_keys"] or (masked and not getattr(config, "is_decoder", False)):
            raise PromptlabError(
                f"{self.name} lacks trained weights for writing text. Choose a causal or seq2seq "
                "language model."
            )
        try:
            self.model = quickened(model.to(device))
        except RuntimeError as error:
            raise PromptlabError(
                f"{self.name} does not fit on {device} in fp32. Choose a smaller model, or serve "
                'it with vLLM or llama.cpp and name it "openai:ID".'
            ) from error
        self.tokenizer = weights.load(transformers.AutoTokenizer.from_pretrained)
        config = config.get_text_config() if not self.seq2seq else config
        self.window = getattr(config, "max_position_embeddings", None) or UNBOUNDED_WINDOW
        settings = self.model.generation_config
        ends = settings.eos_token_id
        self.ends = set(ends if isinstance(ends, list) else [ends])
        if self.tokenizer.chat_template:
            self.ends.add(self.tokenizer.eos_token_id)
        self.penalty = settings.repetition_penalty or 1.0
        # How long a row may grow and still be batched: our masks know nothing of sliding windows.
        self.reach = getattr(config, "sliding_window", None) or float("inf")
        known = self.model.config.model_type in (*TREE_TYPES, *PADDED_TYPES)
        if not known or any(getattr(settings, rule, None) for rule in _RULES):
            self.reach = 0
        self.lock = RLock()

    def encode(self, messages: Messages) -> list[int] | None:
        """Tokens by the chat template, or of turns joined by blank lines. None if too long."""
        chat = bool(self.tokenizer.chat_template)
        text = "\n\n".join(turn["content"] for turn in messages)
        if chat:
            prefilled = messages[-1]["role"] == "assistant"
            try:
                text = self.tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=not prefilled,
                    continue_final_message=prefilled,
                )
            except (TemplateError, ValueError) as error:
                raise PromptlabError(
                    f"The chat template of {self.name} refuses these turns: {error}. Change them."
                ) from error
        if len(text) > self.window * _WIDEST_TOKEN:
            return None
        with self.lock:
            tokens = self.tokenizer(encodable(text), add_special_tokens=not chat, verbose=False)
        prompt = list(tokens.input_ids) or [self.tokenizer.bos_token_id or min(self.ends)]
        return prompt if len(prompt) <= self.window - (not self.seq2seq) else None

    def generate(
        self, requests: Sequence[Request], served: str
    ) -> Iterator[list[tuple[int, Reply]]]:
        """Replies with their positions, a batch at a time."""
        batched, alone, refused = list[Row](), list[Row](), []
        for index, request in enumerate(requests):
            prompt = self.encode(request["messages"])
            if prompt is None:
                error = (
                    f"The input leaves no room in the {self.window:,}-token window of {self.name}. "
                    "Shorten it, or retrieve less."
                )
                refused.append((index, Reply(error=error, cost_usd=0.0, served_model=served)))
                continue
            room = self.window - (0 if self.seq2seq else len(prompt))
            row = Row(index, request, prompt, min(request["max_tokens"], room))
            (batched if len(prompt) + row.limit <= self.reach else alone).append(row)
        if refused:
            yield refused
        unknown = self.tokenizer.unk_token_id
        if unknown not in self.ends and any(
            row.prompt.count(unknown) > len(row.prompt) / 4 for row in (*batched, *alone)
        ):
            warnings.warn(
                f"{self.name} has no tokens for much of some inputs, so it cannot read them. "
                "Choose a model that was trained on their script.",
                stacklevel=2,
            )
        runner = (Padded if self.seq2seq else Tree)(self.model)
        for rows in runner.batches(batched):
            with self.lock, torch.inference_mode():
                self._decode(runner, rows)
                replies = [(row.index, self._reply(row, served)) for row in rows]
            yield replies
        for row in alone:
            with self.lock, torch.inference_mode():
                self._decode_alone(row)
                replies = [(row.index, self._reply(row, served))]
            yield replies

    def _decode(self, runner: Padded | Tree, rows: list[Row]) -> None:
        """Extend the rows until each stops. Each step's time goes to the rows that it served."""
        began = perf_counter()
        logits, work = runner.start(rows)
        while True:
            if self.penalty != 1:
                penalise = transformers.RepetitionPenaltyLogitsProcessor(self.penalty)
                for n, row in enumerate(rows):
                    seen = runner.opening(row) + row.output
                    logits[n] = penalise(torch.tensor([seen]).to(logits.device), logits[n, None])
            for n, (row, token) in enumerate(zip(rows, logits.argmax(-1).tolist(), strict=True)):
                self._extend(row, _sampled(row, logits[n]) if _samples(row) else token)
            now = perf_counter()
            for row, share in zip(rows, work, strict=True):
                row.seconds += (now - began) * share / sum(work)
            going = [n for n, row in enumerate(rows) if row.stop is None]
            if not going:
                return
            began, rows, work = now, [rows[n] for n in going], [1.0] * len(going)
            logits = runner.step(rows, going)

    def _decode_alone(self, row: Row) -> None:
        def choose(_: Any, scores: Any) -> Any:
            token = _sampled(row, scores[0]) if _samples(row) else int(scores[0].argmax())
            self._extend(row, token)
            return torch.full_like(scores, -torch.inf).index_fill(1, prompt.new([token]), 0)

        began = perf_counter()
        prompt = torch.tensor([row.prompt], device=self.model.device)
        self.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=row.limit,
            do_sample=False,
            num_beams=1,
            pad_token_id=0,
            logits_processor=[choose],
            stopping_criteria=[lambda *_, **__: prompt.new([row.stop is not None]).bool()],
        )
        row.seconds = perf_counter() - began

    def _extend(self, row: Row, token: int) -> None:
        row.output.append(token)
        stops = row.request.get("stop_sequences")
        if token in self.ends:
            row.stop = "end_turn"
        elif stops and any(stop in self._text(row) for stop in stops):
            row.stop = "stop_sequence"
        elif len(row.output) >= row.limit:
            row.stop = TRUNCATED

    def _text(self, row: Row) -> str:
        return str(self.tokenizer.decode(row.output, skip_special_tokens=True))

    def _reply(self, row: Row, served: str) -> Reply:
        text = self._text(row)
        stops = [text.find(stop) for stop in row.request.get("stop_sequences", ()) if stop in text]
        return Reply(
            output=text[: min(stops, default=None)],
            stop_reason=row.stop,
            latency_ms=row.seconds * 1000,
            input_tokens=len(row.prompt),
            output_tokens=len(row.output),
            cost_usd=0.0,
            served_model=served,
        )


def _samples(row: Row) -> bool:
    return bool(row.request.get("temperature", "top_p" in row.request or "top_k" in row.request))


def _sampled(row: Row, logits: Any) -> int:
    """Draw a token. A seed gives a row the same draws in any batch; torch's state is untouched."""
    request = row.request
    chances, tokens = (logits.cpu().double() / request.get("temperature", 1)).sort(descending=True)
    totals = chances[: request.get("top_k")].softmax(0).cumsum(0)
    totals = totals[: int((totals < request.get("top_p", 1)).sum()) + 1]
    seed = digest([request["seed"], row.prompt, len(row.output)]) if "seed" in request else None
    return int(tokens[torch.searchsorted(totals, random.Random(seed).random() * totals[-1])])


@lru_cache(maxsize=2)
def engine(weights: Weights) -> Engine:
    """The loaded model. The last two stay in memory, for the next cell."""
    return Engine(weights)
