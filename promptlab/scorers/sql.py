"""Generated SQL, run read-only on SQLite and compared by its rows."""

import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from promptlab.display.progress import progress
from promptlab.errors import PromptlabError
from promptlab.files.text import read_text
from promptlab.scorers.base import Answer, Ask, Score
from promptlab.scorers.builtin import Builtin, code_blocks, references, texts, wanted
from promptlab.values.cases import Case
from promptlab.values.variant import Variant

MAX_ROWS, MAX_VALUE_BYTES = 1_000_000, 1_000_000
_READS = (
    sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE,
)  # fmt: skip
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/|\w+|\S""", re.S)
Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class _Gold:
    """A gold query's rows, and the positions between which they may come in any order."""

    width: int
    rows: Rows
    edges: list[int]

    def matches(self, width: int, rows: Rows) -> bool:
        return (width, len(rows)) == (self.width, len(self.rows)) and all(
            Counter(rows[start:end]) == Counter(self.rows[start:end])
            for start, end in pairwise(self.edges)
        )


class SqlMatch(Builtin):
    """Whether the reply's query gives the rows of a gold query in `gold_sql` or `expected`.

    Duplicates and the order of columns count. The order of rows counts if the gold query sets it.

    Attributes:
        database: A SQLite file or `.sql` dump, or a folder of them from which a case's `db` picks.
        timeout: Seconds for each query.
    """

    name: str = "sql_match"
    database: str | os.PathLike[str] | None = None
    timeout: float = 5

    def target(self, case: Case) -> list[str]:
        return texts(wanted(case, "gold_sql")) or references(case, "sql")

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        for score in self._scores([Answer("", case) for case in cases]):
            if isinstance(score, Exception):
                raise score

    def score_all(self, answers: Sequence[Answer], ask: Ask) -> list[Score | Exception]:
        return self._scores(answers)

    def _scores(self, answers: Sequence[Answer]) -> list[Score | Exception]:
        scores: list[Score | Exception] = []
        with ExitStack() as stack:
            database = cache(lambda name: stack.enter_context(closing(_open(self._path(name)))))
            gold = cache(lambda name, query: self._gold(database(name), query))
            for answer in progress(answers, self.name):
                name = "".join(texts(wanted(answer.case, "db", "db_id", "database")))
                try:
                    golds = [gold(name, query) for query in self.target(answer.case)]
                    scores.append(self._compare(database(name), answer.text, golds))
                except (sqlite3.Error, PromptlabError) as error:
                    said = f"Cannot run the gold query of case {answer.case.id!r}: {error}"
                    scores.append(PromptlabError(said))
        return scores

    def _path(self, name: str) -> Path:
        if self.database is None:
            raise PromptlabError("there is no database. Give sql_match(database=...).")
        base = Path(self.database).expanduser()
        files = [base / f"{name}{end}" for end in ("", ".sqlite", ".db", ".sql", f"/{name}.sqlite")]
        for path in (base, *files):
            if path.is_file():
                return path.resolve()
        raise PromptlabError(f"there is no database at {base / name}. Check `database` and `db`.")

    def _rows(self, database: sqlite3.Connection, query: str, most: int) -> tuple[int, Rows]:
        deadline = time.monotonic() + self.timeout
        database.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        with closing(database.execute(query)) as cursor:
            if cursor.description is None:
                raise sqlite3.ProgrammingError("there is no query")
            return len(cursor.description), [tuple(map(_cell, r)) for r in islice(cursor, most + 1)]

    def _gold(self, database: sqlite3.Connection, query: str) -> _Gold:
        width, rows = self._rows(database, query, MAX_ROWS)
        if len(rows) > MAX_ROWS:
            raise PromptlabError(f"it gives over {MAX_ROWS:,} rows. Use a smaller database.")
        if (end := _end_of_order(query)) is None:
            return _Gold(width, rows, [0, len(rows)])
        # Tied rows may come in any order. Breaking the ties both ways shows where they lie.
        edges, balance = [0], Counter[Any]()
        with suppress(sqlite3.Error):
            keys = ("".join(f", {n + 1} {way}" for n in range(width)) for way in ("ASC", "DESC"))
            up, down = (
                self._rows(database, f"{query[:end]}{k} {query[end:]}", MAX_ROWS) for k in keys
            )
            for place, pair in enumerate(zip(up[1], down[1], strict=False), 1):
                for row, step in zip(pair, (1, -1), strict=True):
                    balance[row] += step
                    if not balance[row]:
                        del balance[row]
                edges += [] if balance else [place]
            return _Gold(width, rows, [*edges, len(rows)])
        return _Gold(width, rows, list(range(len(rows) + 1)))

    def _compare(self, database: sqlite3.Connection, reply: str, golds: list[_Gold]) -> Score:
        query = code_blocks(reply, "sql", "sqlite")[-1]
        try:
            width, rows = self._rows(database, query, max(len(gold.rows) for gold in golds))
        except (sqlite3.Error, ValueError, MemoryError) as error:
            kinds = {"SQLITE_INTERRUPT": "timeout", "SQLITE_AUTH": "forbidden_sql"}
            failure = kinds.get(getattr(error, "sqlite_errorname", ""), "sql_error")
            return self.verdict(failure, str(error))
        if any(gold.matches(width, rows) for gold in golds):
            return Score(True, None, None if rows else "Both queries give no rows.")
        unordered = any(Counter(rows) == Counter(gold.rows) for gold in golds) and rows
        return self.verdict("wrong_order" if unordered else "wrong_rows")


def _cell(value: Any) -> Any:
    """A value without the last digits of a fraction, which depend on the order of summing."""
    return float(f"{value:.12g}") if isinstance(value, float) and value % 1 else value


def _open(path: Path) -> sqlite3.Connection:
    if path.suffix.lower() == ".sql":
        database = sqlite3.connect(":memory:")
        database.executescript(read_text(path))
    else:
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
    database.isolation_level = None
    database.text_factory = lambda raw: raw.decode(errors="surrogateescape")
    database.execute(
        "SELECT 1 FROM json_each('[]'), json_tree('[]')"
    )  # first use counts as a write
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    database.set_authorizer(lambda action, *_: 0 if action in _READS else sqlite3.SQLITE_DENY)
    return database


def _end_of_order(query: str) -> int | None:
    """Where the outermost query's ORDER BY clause ends, if it has one."""
    depth, ordered, end = 0, False, 0
    for piece in _PIECE.finditer(query):
        word = piece[0].lower()
        depth += (word == "(") - (word == ")")
        if not depth and word in ("limit", ";"):
            break
        ordered |= not depth and word == "order"
        end = end if word.startswith(("--", "/*")) else piece.end()
    return end if ordered else None


sql_match = SqlMatch()
