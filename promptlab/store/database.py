"""SQLite files that several kernels can share and that survive a kill."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from promptlab.errors import PromptlabError
from promptlab.files.text import explained
from promptlab.validation import check_format


@contextmanager
def database(path: Path, schema: str, version: int) -> Iterator[sqlite3.Connection]:
    """Open a database in autocommit mode, creating `schema` under a format `version` if new."""
    with (
        guarded(path),
        closing(
            sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        ) as db,
    ):
        # Changing the journal mode does not wait for other connections, hence the lock.
        with explained(f"open {path}"), FileLock(f"{path}.lock"):
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if found == 0:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
        check_format(found, version, path)
        db.execute("PRAGMA synchronous = NORMAL")
        yield db


@contextmanager
def guarded(path: Path) -> Iterator[None]:
    """Turn SQLite's failures, such as a full disk, into an error that names the file."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise PromptlabError(
            f"Cannot use {path}: {error}. Check that the disk has room and the folder is "
            "writable, then run again; what was stored before is kept."
        ) from error
