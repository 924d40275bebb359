"""The lab's record of what has been tried on which cases, so that `decide` can allow for it.

A try is a challenger against a baseline on a case set. Each side is a draw: a variant with the
replies that it gave. New replies to the same requests make a new draw, while a rerun, or one that
only fills in failed calls, does not. A look is a run that made at least one new try.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from promptlab.content import as_text, digest
from promptlab.stats.paired import Array
from promptlab.store.database import database
from promptlab.store.root import state_dir
from promptlab.values.cases import Case, Cases
from promptlab.values.variant import Variant

_SCHEMA = """
CREATE TABLE sets (id INTEGER PRIMARY KEY, name TEXT UNIQUE, content TEXT, whole BLOB, sent BLOB);
CREATE TABLE overlaps (a INTEGER, b INTEGER, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE TABLE draws (id INTEGER PRIMARY KEY, content TEXT, variant TEXT, replies BLOB);
CREATE INDEX draws_by_variant ON draws (content, variant);
CREATE TABLE tries (
    cases INTEGER, look INTEGER, baseline TEXT, challenger TEXT, draws TEXT UNIQUE
);
CREATE INDEX tries_by_cases ON tries (cases, look, baseline, challenger);
CREATE TABLE readings (experiment TEXT, metric TEXT, UNIQUE (experiment, metric))
"""
_NEARBY = "FROM overlaps JOIN tries ON cases = b WHERE a = :cases"
_SENT_SHARE = 0.1  # below this, equal questions in cases that differ otherwise are chance


@dataclass(frozen=True)
class Tries:
    """How many chances a false win has had.

    Attributes:
        count: Tries on cases that share content with these.
        looks: The runs over which those tries were spread.
        reading: The metric's place among those on which this experiment has been decided.
    """

    count: int
    looks: int = 1
    reading: int = 1

    @property
    def divisor(self) -> int:
        """What alpha is divided by.

        Dividing by the count is right for one look. A user who may stop at any look would still
        spend alpha (1 + 1/2 + 1/3 + …), without end, so look j pays 2j more: the sum is then under
        1.33 alpha, and a first try pays nothing. A further metric pays as a further tweak would.
        """
        later = 2 * self.looks if self.looks > 1 else 1
        return self.count * later * (2 * self.reading**2 if self.reading > 1 else 1)


def record_tries(root: Path, variants: Sequence[Variant], cases: Cases, rows: pd.DataFrame) -> None:
    """Note a run's tries. `variants` has the baseline first, and `rows` is as in `Results`."""
    rows = rows[rows["error"].notna() | rows["output"].notna()]
    if rows["error"].notna().all():
        return
    sent = _sent(cases, variants[0])
    content = _content(cases, sent)
    replies = _replies(rows, [cases[n].id for n in np.argsort(content, kind="stable").tolist()])
    first = next((n for n, (key, _) in enumerate(replies) if key == variants[0].hash), None)
    with _opened(root) as db:
        number, name = _case_set(db, cases, variants[0], sent)
        draws = [(key, _draw(db, name, key, marks)) for key, marks in replies]
        base, base_draw = ("", 0) if first is None or len(draws) == 1 else draws.pop(first)
        look = db.execute("SELECT coalesce(max(rowid), 0) + 1 FROM tries").fetchone()[0]
        db.executemany(
            "INSERT OR IGNORE INTO tries VALUES (?, ?, ?, ?, ?)",
            [(number, look, base, key, f"{base_draw} {draw}") for key, draw in draws],
        )


def count_tries(
    root: Path, cases: Cases, baseline: Variant | None, hashes: Sequence[str], metric: str = ""
) -> Tries:
    """The tries that bear on an experiment, its own included whether or not they are on record.

    Args:
        baseline: Tells which inputs are sent, if it is known.
        hashes: Those of the experiment's variants, the baseline's first.
        metric: The metric being decided on, which is noted.
    """
    with _opened(root) as db:
        keys = {"cases": _case_set(db, cases, baseline)[0], "baseline": hashes[0]}
        # A variant that was run alone has been tried too, unless a pair already stands for it.
        tries, looks = db.execute(
            f"""SELECT count(*), count(DISTINCT look) {_NEARBY} AND (baseline != ''
                OR challenger != :baseline AND challenger NOT IN (
                    SELECT challenger {_NEARBY} AND baseline != ''
                    UNION SELECT baseline {_NEARBY}))""",
            keys,
        ).fetchone()
        known = db.execute(
            """SELECT challenger FROM tries WHERE baseline = :baseline AND cases IN (
                SELECT b FROM overlaps JOIN sets ON id = b
                WHERE a = :cases AND content = (SELECT content FROM sets WHERE id = :cases))
            AND challenger IN (SELECT value FROM json_each(:hashes))""",
            keys | {"hashes": as_text(list(hashes[1:]))},
        )
        new = len(set(hashes[1:]) - {key for (key,) in known})
        reading = _reading(db, digest([cases.hash, sorted(hashes)]), metric) if metric else 1
    return Tries(max(tries + new, len(hashes) - 1, 1), max(looks + bool(new), 1), reading)


@contextmanager
def _opened(root: Path) -> Iterator[sqlite3.Connection]:
    with database(state_dir(root) / "tries.db", _SCHEMA, 1) as db:
        db.execute("BEGIN IMMEDIATE")
        yield db
        db.execute("COMMIT")


def _reading(db: sqlite3.Connection, experiment: str, metric: str) -> int:
    db.execute("INSERT OR IGNORE INTO readings VALUES (?, ?)", (experiment, metric))
    query = "SELECT metric FROM readings WHERE experiment = ? ORDER BY rowid"
    return db.execute(query, (experiment,)).fetchall().index((metric,)) + 1


def _hashed(texts: Any) -> Array:
    """64-bit hashes, which pandas keeps the same from one process and version to the next."""
    return pd.util.hash_array(np.asarray(texts, object), encoding="utf8", categorize=False)


def _sent(cases: Cases, baseline: Variant | None) -> Array:
    """A hash of what each case sends, which ids, column names and unused columns do not change."""

    def text(case: Case) -> str:
        return ascii(sorted(as_text(case.inputs[name]) for name in names))

    if names := baseline.variables if baseline else ():
        with suppress(KeyError):  # an optional input that some cases lack
            sent = _hashed([text(case) for case in cases])
            if 2 * len(np.unique(sent)) > len(cases):
                return sent
    return _hashed([case.input_hash for case in cases])


def _content(cases: Cases, sent: Array) -> Array:
    return np.asarray(sent * np.uint64(31) + _hashed([ascii(case.expected) for case in cases]))


def _case_set(
    db: sqlite3.Connection, cases: Cases, baseline: Variant | None, sent: Array | None = None
) -> tuple[int, str]:
    """The set's number and the name of its content. A new set is compared once with every other."""
    name = digest([cases.hash, sorted(baseline.variables) if baseline else []])
    if found := db.execute("SELECT id, content FROM sets WHERE name = ?", (name,)).fetchone():
        return found[0], found[1]
    sent = _sent(cases, baseline) if sent is None else sent
    content = digest(np.sort(_content(cases, sent)).tobytes().hex())
    whole, sent = np.unique(_hashed([case.input_hash for case in cases])), np.unique(sent)
    row = name, content, whole.tobytes(), sent.tobytes()
    number = db.execute("INSERT INTO sets VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
    near = [
        other
        for other, its_whole, its_sent in db.execute("SELECT id, whole, sent FROM sets")
        if _shared(whole, its_whole) > 0 or _shared(sent, its_sent) > _SENT_SHARE
    ]
    pairs = [pair for other in near for pair in ((number, other), (other, number))]
    db.executemany("INSERT OR IGNORE INTO overlaps VALUES (?, ?)", pairs)
    return number, content


def _shared(ours: Array, stored: bytes) -> float:
    """The share of the smaller of two sorted sets that lies in the larger."""
    small, large = sorted((ours, np.frombuffer(stored, np.uint64)), key=len)
    return np.count_nonzero(large.take(large.searchsorted(small), mode="clip") == small) / len(
        small
    )


def _replies(rows: pd.DataFrame, ids: list[str]) -> list[tuple[str, Array]]:
    """Each variant's hash, and a mark of its replies to each case: zero if one is missing."""
    variant, names = pd.factorize(rows["variant"])
    place = variant, pd.Index(ids).get_indexer(pd.Index(rows["case_id"]))
    texts = rows["output"].to_numpy(object, copy=True, na_value="")
    if "tool_calls" in rows and (called := rows["tool_calls"].notna().to_numpy()).any():
        texts[called] += rows["tool_calls"][called].map(ascii).to_numpy(object)
    marks = np.zeros((len(names), len(ids)), np.uint32)
    hashed = _hashed([text.encode(errors="replace") for text in texts])
    np.add.at(marks, place, hashed.astype(np.uint32))
    failed = rows["error"].notna().to_numpy()
    marks[place[0][failed], place[1][failed]] = 0
    hashes = rows["variant_hash"].iloc[np.unique(variant, return_index=True)[1]]
    return list(zip(hashes, marks, strict=True))


def _draw(db: sqlite3.Connection, content: str, variant: str, marks: Array) -> int:
    """The number of the draw that these replies agree with, or of a new one."""
    query = "SELECT id, replies FROM draws WHERE content = ? AND variant = ?"
    for number, stored in db.execute(query, (content, variant)).fetchall():
        old = np.frombuffer(stored, np.uint32)
        if ((old == marks) | (old == 0) | (marks == 0)).all():
            if (marks & ~old).any():
                merged = (old | marks).tobytes()
                db.execute("UPDATE draws SET replies = ? WHERE id = ?", (merged, number))
            return int(number)
    row = content, variant, marks.tobytes()
    return db.execute("INSERT INTO draws VALUES (NULL, ?, ?, ?)", row).lastrowid or 0
