"""Replies already paid for, and the batches that are still owed to us."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from promptlab.store.database import database, guarded
from promptlab.store.root import state_dir
from promptlab.values.reply import Reply

FORMAT = 1
_SCHEMA = """
CREATE TABLE replies (key TEXT PRIMARY KEY, stored REAL NOT NULL, reply TEXT NOT NULL);
CREATE TABLE batches (service TEXT NOT NULL, begun REAL NOT NULL, keys TEXT NOT NULL, id TEXT)
"""


@dataclass(frozen=True)
class Batch:
    """A submitted batch. It has no `id` if the process died before the service's answer came."""

    row: int
    begun: float
    keys: list[str]
    id: str | None


class Cache:
    """Replies by the hash of their whole request."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self.path = db, path
        self._new: list[tuple[str, float, str]] = []

    def get(self, keys: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        """The stored replies among these keys."""
        for start in range(0, len(keys), 10_000):
            rows = self._db.execute(
                "SELECT key, reply FROM replies WHERE key IN (SELECT value FROM json_each(?))",
                [json.dumps(keys[start : start + 10_000])],
            ).fetchall()
            replies = json.loads(f"[{','.join(reply for _, reply in rows)}]")
            for (key, _), fields in zip(rows, replies, strict=True):
                yield key, Reply(*fields)._replace(cached=True)

    def put(self, key: str, reply: Reply) -> None:
        """Add a reply to the next commit, as a JSON list of its fields; new fields go last."""
        self._new.append((key, time.time(), json.dumps(reply)))

    def commit(self) -> None:
        """Store the replies that were put."""
        if self._new:
            with guarded(self.path), self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", self._new)
            self._new.clear()

    def batches(self, service: str) -> list[Batch]:
        """The batches at a service whose results have not been collected."""
        rows = self._db.execute(
            "SELECT rowid, begun, keys, id FROM batches WHERE service = ?", [service]
        )
        return [Batch(row, begun, json.loads(keys), id) for row, begun, keys, id in rows]

    def begin_batch(self, service: str, keys: list[str]) -> int:
        """Record that a batch is about to be submitted."""
        done = self._db.execute(
            "INSERT INTO batches VALUES (?, ?, ?, NULL)", (service, time.time(), json.dumps(keys))
        )
        return done.lastrowid or 0

    def name_batch(self, row: int, id: str) -> None:
        """Record the id that the service gave a batch."""
        self._db.execute("UPDATE batches SET id = ? WHERE rowid = ?", (id, row))

    def end_batch(self, row: int) -> None:
        """Forget a batch that was collected, or never arrived."""
        self.commit()
        self._db.execute("DELETE FROM batches WHERE rowid = ?", [row])


@contextmanager
def open_cache(root: Path | None = None) -> Iterator[Cache]:
    """The lab's cache."""
    path = state_dir(root) / "cache.db"
    with database(path, _SCHEMA, FORMAT) as db:
        cache = Cache(db, path)
        try:
            yield cache
        finally:
            cache.commit()


def prune_replies(root: Path | None, days: float) -> int:
    """Delete replies stored more than `days` ago, and count them."""
    with database(state_dir(root) / "cache.db", _SCHEMA, FORMAT) as db:
        gone = db.execute("DELETE FROM replies WHERE stored < ?", [time.time() - days * 86400])
        db.execute("VACUUM")  # deleted text would otherwise stay in the file
        return gone.rowcount
