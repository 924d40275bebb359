"""Two ways to run many prompts through a model at once, each giving a row's next logits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache

from promptlab.models.base import Request

MAX_ROWS = 64
PADDED_TOKENS = 8192
TREE_TOKENS = 1536
_PIECE = 768  # tokens in one pass over prompts, so that its activations stay in the CPU's cache


@dataclass(eq=False)
class Row:
    """One request on its way to a reply."""

    index: int
    request: Request
    prompt: list[int]
    limit: int
    output: list[int] = field(default_factory=list)
    stop: str | None = None
    seconds: float = 0.0


class Padded:
    """For encoder-decoder models: prompts of like length, side by side."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def batches(self, rows: list[Row]) -> Iterator[list[Row]]:
        """The rows in batches, shortest first."""
        batch: list[Row] = []
        for row in sorted(rows, key=lambda row: len(row.prompt)):
            if batch and (len(batch) == MAX_ROWS or len(batch) * len(row.prompt) > PADDED_TOKENS):
                yield batch
                batch = []
            batch.append(row)
        if batch:
            yield batch

    def opening(self, row: Row) -> list[int]:
        """What the decoder has read before it writes."""
        return [self.model.generation_config.decoder_start_token_id]

    def start(self, rows: list[Row]) -> tuple[Any, list[float]]:
        """The first logits, and each row's part in the work."""
        width, device = len(rows[-1].prompt), self.model.device
        tokens = torch.tensor([r.prompt + [-1] * (width - len(r.prompt)) for r in rows]).to(device)
        self.mask, self.cache = tokens >= 0, None
        self.states = torch.zeros(len(rows), width, self.model.config.d_model, device=device)
        count = max(1, _PIECE // width) if device.type == "cpu" else len(rows)
        for first in range(0, len(rows), count):
            part = slice(first, first + count), slice(len(rows[first : first + count][-1].prompt))
            self.states[part] = self.model.get_encoder()(
                input_ids=tokens[part].clamp(min=0), attention_mask=self.mask[part]
            ).last_hidden_state
        return self._forward([self.opening(r) for r in rows]), [len(r.prompt) for r in rows]

    def step(self, rows: list[Row], kept: list[int]) -> Any:
        """The next logits of the rows that go on, which stood at `kept` in the last step."""
        if len(kept) < len(self.mask):
            index = torch.tensor(kept, device=self.model.device)
            self.mask, self.states = self.mask[index], self.states[index]
            self.cache.batch_select_indices(index)  # type: ignore[attr-defined]
        return self._forward([row.output[-1:] for row in rows])

    def _forward(self, tokens: list[list[int]]) -> Any:
        result = self.model(
            encoder_outputs=(self.states,),
            attention_mask=self.mask,
            decoder_input_ids=torch.tensor(tokens, device=self.model.device),
            cache=self.cache,
            use_cache=True,
        )
        self.cache = result.cache
        return result.logits[:, -1]


class Tree:
    """For causal models: a batch is one sequence that holds each shared prefix once.

    Every token has a slot in the key-value cache and attends only to the slots of its own row,
    so there is no padding, and a row that stops simply adds no more slots.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.cache = model, DynamicCache()
        self.trunk: list[int] = []  # the prompt in the first slots, which the next batch may reuse

    def batches(self, rows: list[Row]) -> Iterator[list[Row]]:
        """The rows in batches, with those that begin alike together."""
        batch: list[Row] = []
        size, written = 0.0, 32.0
        for row in sorted(rows, key=lambda row: row.prompt):
            if batch:
                # Every slot slows each step a little, so long replies call for smaller batches.
                size += len(row.prompt) - _shared(batch[-1].prompt, row) + min(row.limit, written)
            if len(batch) == MAX_ROWS or size > TREE_TOKENS:
                yield batch
                written = sum(len(done.output) for done in batch) / len(batch) / 2
                batch, size = [], 0
            batch.append(row)
        if batch:
            yield batch

    def opening(self, row: Row) -> list[int]:
        """What the model has read before it writes."""
        return row.prompt

    def start(self, rows: list[Row]) -> tuple[Any, list[float]]:
        """The first logits, and each row's part in the work. Rows split a token that they share."""
        kept = _shared(self.trunk, rows[0])
        self.cache.crop(kept - self.cache.get_seq_length())
        before, path, self.trunk = self.trunk, list(range(kept)), rows[0].prompt
        new: list[tuple[int, int, int]] = []  # token, position, row
        paths = []
        for n, row in enumerate(rows):
            shared, first = _shared(before, row), kept + len(new)
            new += [(row.prompt[at], at, n) for at in range(shared, len(row.prompt))]
            before, path = row.prompt, [*path[:shared], *range(first, kept + len(new))]
            paths.append(path)
        self.sees = torch.zeros(len(rows), kept + len(new), dtype=torch.bool)
        for n, path in enumerate(paths):
            self.sees[n, path] = True
        logits = []
        for start in range(kept, kept + len(new), _PIECE):
            tokens, positions, owners = zip(*new[start - kept :][:_PIECE], strict=True)
            end = start + len(tokens)
            last = [path[-1] - start for path in paths if start <= path[-1] < end]
            mask = self.sees[list(owners), :end].tril(start)
            logits.append(self._forward(tokens, positions, mask, last))
        users = Counter(slot for path in paths for slot in path)
        return torch.cat(logits), [sum(1 / users[s] for s in path if s >= kept) for path in paths]

    def step(self, rows: list[Row], kept: list[int]) -> Any:
        """The next logits of the rows that go on, which stood at `kept` in the last step."""
        self.sees = torch.cat([self.sees[kept], torch.eye(len(rows), dtype=torch.bool)], dim=1)
        tokens = [row.output[-1] for row in rows]
        positions = [len(row.prompt) + len(row.output) - 1 for row in rows]
        return self._forward(tokens, positions, self.sees, list(range(len(rows))))

    def _forward(self, tokens: Any, positions: Any, sees: Any, wanted: list[int]) -> Any:
        device = self.model.device
        mask = torch.where(sees, 0.0, torch.finfo(torch.float32).min)
        return self.model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=mask[None, None].to(device),
            cache=self.cache,
            use_cache=True,
            logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
        ).logits[0]


def _shared(before: list[int], row: Row) -> int:
    """How many leading tokens a row can reuse. Its last is always run, for the logits."""
    most = min(len(before), len(row.prompt) - 1)
    return next((n for n in range(most) if before[n] != row.prompt[n]), most)
