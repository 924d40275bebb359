"""Values that are slow to compute, such as embeddings, kept on disk by their inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from promptlab.content import digest
from promptlab.errors import PromptlabError
from promptlab.store.database import database, guarded
from promptlab.store.root import state_dir

_SCHEMA = "CREATE TABLE memo (key TEXT PRIMARY KEY, value BLOB NOT NULL)"


def remembered(
    scope: Any, items: Sequence[Any], compute: Callable[[list[Any]], Iterator[bytes]]
) -> list[bytes]:
    """One value an item, kept on disk where the lab is writable. `compute` gets the new items."""
    keys = [digest([scope, item]) for item in items]
    known: dict[str, bytes] = {}
    with ExitStack() as stack:
        db = None
        with suppress(PromptlabError):
            path = state_dir() / "computed.db"
            db = stack.enter_context(database(path, _SCHEMA, 1))
            for key in keys:
                known.update(db.execute("SELECT key, value FROM memo WHERE key = ?", [key]))
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        for key, value in zip(new, compute(list(new.values())) if new else (), strict=True):
            known[key] = value
            if db is not None:
                with suppress(PromptlabError), guarded(path):
                    db.execute("INSERT OR IGNORE INTO memo VALUES (?, ?)", [key, value])
    return [known[key] for key in keys]
