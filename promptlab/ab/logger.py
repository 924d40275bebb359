"""The request log: one JSON line a request, with no user text unless asked for."""

import os
import random
import warnings
import weakref
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from promptlab.ab.assignment import Choice
from promptlab.content import digest
from promptlab.errors import PromptlabError, listed
from promptlab.files.text import explained
from promptlab.privacy.personal import redacted
from promptlab.store.root import find_root, git, state_dir
from promptlab.validation import check_number

if TYPE_CHECKING:
    from promptlab.releases.load import Release

FORMAT = 1
FIELDS = frozenset((
    "format", "event", "time", "request_id", "prompt_name", "prompt_version", "prompt_hash",
    "commit", "model", "output_schema", "traffic", "experiment", "cohort", "stage", "unit",
    "latency_ms", "input_tokens", "output_tokens", "outcome", "input", "output",
))  # fmt: skip
_PLAIN = frozenset((bool, int, float, type(None)))
_ids = random.Random()  # its own generator, which the application's seed cannot repeat
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


class Logger:
    """Appends requests and their feedback to JSONL. Threads and processes may share a log.

    A full disk never fails a request: it warns, and `dropped` counts the lost lines.

    Args:
        path: A folder, which gets a file a day, or one `.jsonl` file. By default, the lab's
            `.promptlab/logs/<traffic>`.
        traffic: Any other name than `production` keeps trial traffic apart from it.
        keep_text: Store inputs, outputs and comments, with personal data and keys redacted.
        prometheus: True, or a registry, to keep Prometheus counters too.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, traffic: str = "production",
        keep_text: bool = False, prometheus: Any = False,
    ) -> None:  # fmt: skip
        self.path = Path(path).resolve() if path else state_dir() / "logs" / traffic
        self.traffic, self.keep_text, self.dropped = traffic, keep_text, 0
        self._commit = os.environ.get("PROMPTLAB_COMMIT") or git(find_root(), "rev-parse", "HEAD")
        secret = os.environ.get("PROMPTLAB_LOG_SECRET", "")
        self._hasher = blake2b(secret.encode(), digest_size=10)
        self._known: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._day, self._file = 0, -1
        self._count = None
        if prometheus:
            from promptlab.ab.counters import counter

            self._count = counter(prometheus)
        with explained(f"open the log {self.path}"):
            self._open(datetime.now(UTC))

    def log(
        self, served: "Choice | Release", key: str | int, *, latency_ms: float | None = None,
        input_tokens: int | None = None, output_tokens: int | None = None, outcome: str = "ok",
        inputs: Mapping[str, Any] | None = None, output: str | None = None,
        tags: Mapping[str, Any] | None = None, request_id: str | None = None,
        time: datetime | None = None, **signals: float | None,
    ) -> str:  # fmt: skip
        """Record a request, and return its id for `feedback`.

        Args:
            served: What `choose` gave, or the release that was served.
            key: The user. Only its hash is stored.
            outcome: `ok`, or a short name for what went wrong.
            tags: Short labels to find segments by, such as `{"language": "ko"}`.
            signals: Flags and numbers, such as `cost_usd=0.002` or `escalated=False`.
        """
        now = datetime.now(UTC)
        known = self._known.get(id(served))
        row = (known[1] if known else self._describe(served)).copy()
        row["time"] = now if time is None else time
        row["request_id"] = request_id = request_id or _ids.randbytes(12).hex()
        if key is not None:
            (hasher := self._hasher.copy()).update(str(key).encode())
            row["unit"] = hasher.hexdigest()
        row["latency_ms"], row["outcome"] = latency_ms, _label(outcome)
        row["input_tokens"], row["output_tokens"] = input_tokens, output_tokens
        if signals:
            row |= _checked(signals)
        if tags:
            row |= {name: _label(str(tag)) for name, tag in _unreserved(tags).items()}
        if self.keep_text:
            row["input"], row["output"] = _kept(inputs), _kept(output)
        self._write(row, now)
        if self._count:
            self._count(row)
        return request_id

    def feedback(
        self, request_id: str, *, comment: str | None = None, expected: Any = None,
        **signals: float | None,
    ) -> None:  # fmt: skip
        """Record what was learnt later about a request, such as `resolved=True`. The last counts.

        `comment`, and `expected` (the right answer), are stored only with `keep_text`.
        """
        now = datetime.now(UTC)
        row = {"format": FORMAT, "event": "feedback", "time": now, "request_id": request_id}
        if self.keep_text:
            row["comment"], row["expected"] = _kept(comment), _kept(expected)
        self._write({**row, **_checked(signals)}, now)

    def _describe(self, served: "Choice | Release") -> dict[str, Any]:
        choice = served if isinstance(served, Choice) else Choice(served)
        release = choice.release
        if not hasattr(release, "content"):
            raise PromptlabError(f"Cannot log {served!r:.60}. Pass what choose or load gave you.")
        schema = release.output_schema
        row = {
            "format": FORMAT, "time": None, "request_id": None,
            "prompt_name": release.origin or release.name,
            "prompt_version": getattr(release, "version", None) or release.hash[:12],
            "prompt_hash": release.hash, "commit": self._commit, "model": release.content["model"],
            "output_schema": schema and digest(schema)[:12], "traffic": self.traffic,
            "experiment": choice.experiment, "cohort": choice.cohort, "stage": choice.stage,
        }  # fmt: skip
        if len(self._known) > 1000:
            self._known.clear()
        self._known[id(served)] = served, row  # holding the object keeps its id from being reused
        return row

    def _write(self, row: dict[str, Any], now: datetime) -> None:
        try:
            line = orjson.dumps(row, _number, orjson.OPT_APPEND_NEWLINE)
        except orjson.JSONEncodeError as error:
            raise PromptlabError(f"Cannot log this request: {error}.") from error
        try:
            if now.day != self._day:
                self._open(now)
            # One write to a file in append mode lands whole, whoever else is writing.
            if os.write(self._file, line) < len(line):
                raise OSError("only part of a line was written")
        except OSError as error:
            self.dropped, self._day = self.dropped + 1, 0
            warnings.warn(f"Requests are not being logged to {self.path}: {error}", stacklevel=1)

    def _open(self, now: datetime) -> None:
        path = self.path if self.path.suffix == ".jsonl" else self.path / f"{now:%Y-%m-%d}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
        if self._file < 0:
            self._file = file
            weakref.finalize(self, os.close, file).atexit = False
        else:  # the descriptor keeps its number, so a thread that is about to write needs no lock
            os.dup2(file, self._file, inheritable=False)
            os.close(file)
        self._day = now.day


def prune(
    days: float, *, logs: str | os.PathLike[str] | None = None, replies: bool = False
) -> dict[str, int]:
    """Delete daily log files older than `days` and, with `replies`, cached replies as old.

    Args:
        logs: A log folder; by default all of the lab's own.

    Returns:
        How many `logs` and `replies` were deleted.
    """
    from promptlab.store.cache import prune_replies

    check_number("days", days, 0, 36_500)
    if logs and not Path(logs).is_dir():
        raise PromptlabError(f"{logs} is not a folder. Only a folder of daily logs can be pruned.")
    oldest = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d}"
    daily = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].jsonl"
    found = Path(logs).glob(daily) if logs else state_dir().glob(f"logs/*/{daily}")
    old = [file for file in found if file.stem < oldest]
    for file in old:
        with explained(f"delete {file}"):
            file.unlink(missing_ok=True)
    return {"logs": len(old), "replies": prune_replies(find_root(), days) if replies else 0}


def _kept(value: Any) -> str | None:
    """Text for the log. Structured values go as JSON text, so that a log's columns stay flat."""
    value = redacted(value)
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


@lru_cache(maxsize=4096)
def _label(text: str) -> str:
    return "ok" if text == "ok" else str(redacted(text))[:64]


def _unreserved(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    if not FIELDS.isdisjoint(fields):
        raise PromptlabError(f"{listed(FIELDS & set(fields))} is the log's own field. Rename it.")
    return fields


def _checked(signals: Mapping[str, Any]) -> Mapping[str, Any]:
    for name, value in signals.items():
        if type(value) not in _PLAIN and (
            isinstance(value, str) or not hasattr(value, "__float__")
        ):
            raise PromptlabError(
                f"{name} is a {type(value).__name__}, but a signal is a flag or a number. "
                "Pass a label in tags={...}, and text as inputs, output or comment."
            )
    return _unreserved(signals)


def _number(value: Any) -> Any:
    """NumPy's and pandas' scalars, and decimals, as JSON."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value.item() if hasattr(value, "item") else float(value)
