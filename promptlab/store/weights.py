"""Pretrained models on this machine: finding and naming them, and remembering what they gave."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptlab.errors import PromptlabError, require
from promptlab.files.text import digest, explained
from promptlab.store.database import database, guarded
from promptlab.store.root import find_root, state_dir

_SCHEMA = "CREATE TABLE memo (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
_PARTS = (".bin", ".jinja", ".json", ".model", ".safetensors", ".txt")


@dataclass(frozen=True)
class Weights:
    """A hub id with its commit, or a folder with the hash of its files."""

    source: str | Path
    revision: str

    def load(self, loader: Callable[..., Any], **options: Any) -> Any:
        """Call a Hugging Face loader quietly. The network is used only for what is missing."""
        options |= {"trust_remote_code": False}
        try:
            if isinstance(self.source, Path):
                with _quiet():
                    return loader(str(self.source), **options)
            with suppress(OSError), _quiet():
                return loader(self.source, revision=self.revision, local_files_only=True, **options)
            _download(self.source, self.revision)
            with _quiet():
                return loader(self.source, revision=self.revision, **options)
        except Exception as error:  # each file format and architecture fails in its own way
            raise PromptlabError(f"Cannot load model {self.source}: {_cause(error)}") from error


def find_weights(name: str, root: Path | None = None) -> Weights:
    """Resolve a folder, a hub id or `id@revision`. One already downloaded needs no network."""
    for base in (Path.cwd(), root or find_root()):
        if ((folder := base / Path(name).expanduser()) / "config.json").is_file():
            return Weights(folder.resolve(), _folder_hash(folder.resolve()))
    hub = require("huggingface_hub", "local")
    source, _, revision = name.partition("@")
    try:
        config = hub.try_to_load_from_cache(source, "config.json", revision=revision or None)
        if not isinstance(config, str):
            config = hub.hf_hub_download(source, "config.json", revision=revision or None)
    except Exception as error:  # a bad name, a gated model and a lost network share no base class
        raise PromptlabError(
            f"Cannot find model {name!r} as a folder with a config.json or on the Hugging Face "
            "hub. Check the name and the network; a gated model needs `hf auth login`. "
            f"({_cause(error)})"
        ) from error
    return Weights(source, Path(config).parent.name)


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


def _folder_hash(folder: Path) -> str:
    def hashes(stamps: list[Any]) -> Iterator[bytes]:
        for name, *_ in stamps:
            with (folder / name).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()

    with explained(f"read {folder}"):
        # Numbered subfolders are an embedding model's layers; others are usually checkpoints.
        paths = sorted(p for p in [*folder.glob("*"), *folder.glob("[0-9]_*/*")] if p.is_file())
        stats = {p.relative_to(folder).as_posix(): p.stat() for p in paths if p.suffix in _PARTS}
        stamps = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()]
        found = remembered(str(folder), stamps, hashes)
    return digest({name: value.hex() for name, value in zip(stats, found, strict=True)})[:40]


def _download(source: str, revision: str) -> None:
    """Fetch the weights here, where their progress bar shows."""
    wanted = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]
    hub = require("huggingface_hub", "local")
    hub.snapshot_download(source, revision=revision, allow_patterns=wanted)


@contextmanager
def _quiet() -> Iterator[None]:
    logging = require("transformers", "local").utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
