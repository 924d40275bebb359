"""What is searched: documents or example cases, their hash, and their cutting into passages."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from promptlab.content import as_text, digest, encodable
from promptlab.errors import PromptlabError, listed
from promptlab.files.columns import find
from promptlab.files.tables import read_records
from promptlab.files.text import explained, read_text
from promptlab.store.root import find_root
from promptlab.values.cases import Case, read_cases
from promptlab.values.retriever import Passage

MAX_CORPUS_BYTES = 256 * 2**20
SHORTEST, LONGEST = 80, 1000  # a default passage's size: in UTF-8 bytes, and in characters
_PROSE = (".md", ".markdown", ".mdx", ".rst", ".txt")
_UNREAD = (".csv", ".doc", ".docx", ".htm", ".html", ".json", ".jsonl", ".pdf", ".pptx", ".xlsx")
_TEXT = ("text", "content", "contents", "page_content", "body", "passage", "document")
_ID = ("id", "_id", "passage_id", "doc_id", "document_id")


@dataclass(frozen=True, eq=False)
class Corpus:
    """Documents, read once, on first use.

    Attributes:
        stored: A path relative to `root`, or the rows themselves.
        pinned: The hash that a profile recorded, which stands even if the files have changed.
        confined: Whether reading must stay within the root, as for a path from a file.
    """

    stored: str | list[dict[str, Any]] = field(repr=False)
    root: Path
    pinned: str | None = None
    confined: bool = False

    @staticmethod
    def given(source: Any) -> "Corpus":
        """A user's corpus, read now, so that its hash and its hits cannot drift apart."""
        root = find_root()
        stored: Any
        if isinstance(source, str | os.PathLike):
            places = [base / Path(source).expanduser() for base in (Path.cwd(), root)]
            if not source or (path := next(filter(os.path.exists, places), None)) is None:
                raise PromptlabError(
                    f"There is no corpus at {str(source)!r:.200}, from this folder or from {root}. "
                    "Give a folder, a file, or a list of texts."
                )
            stored = Path(os.path.relpath(path.resolve(), root)).as_posix()
        elif isinstance(source, Sequence) and source and all(isinstance(c, Case) for c in source):
            stored = [case.record() for case in source]
        else:
            stored = [
                {"id" if doc.id == doc.source else "source": doc.source, "text": doc.text}
                for doc in documents(source, "the corpus")
            ]
        corpus = Corpus(stored, root)
        _ = corpus.hash
        return corpus

    @property
    def has_examples(self) -> bool:
        """Whether these are cases, which are sent as chat turns and never cut."""
        first = self.stored[0] if self.stored else None
        return isinstance(first, Mapping) and isinstance(first.get("input"), Mapping)

    @cached_property
    def documents(self) -> list[Passage]:
        """Each whole document, or each example."""
        place = f"corpus {self.stored!r}" if isinstance(self.stored, str) else "the corpus"
        if isinstance(self.stored, str):
            found = self._read(self.root / self.stored, place)
        elif self.has_examples:
            found = [
                Passage(case.id, " ".join(map(tidy, case.inputs.values())), case.id, case)
                for case in read_cases(self.stored)
            ]
        else:
            found = documents(self.stored, place)
        found = [doc for doc in found if doc.text or doc.case]
        if not found:
            raise PromptlabError(
                f"There is no text in {place}. Give a list of texts, a table with a text column, "
                f"or a folder of {', '.join(_PROSE)} files."
            )
        unique: dict[str, Passage] = {}
        for doc in found:
            if unique.setdefault(doc.id, doc) != doc:
                raise PromptlabError(f"Duplicate id {doc.id!r} in {place}. Give each its own.")
        return list(unique.values())

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the content as it was read, whatever its encoding and line ends."""
        return digest([(d.id, d.case.record() if d.case else d.text) for d in self.documents])

    @property
    def hash_as_read(self) -> str | None:
        """`hash`, without reading a corpus that has not been searched."""
        return vars(self).get("hash")

    def afresh(self) -> "Corpus":
        """The same place, unpinned and not yet read."""
        return replace(self, pinned=None)

    def confine(self, path: Path) -> None:
        """Refuse a path that a file from somebody else must not have sent to a model."""
        if not self.confined:
            return
        real, root = Path(os.path.realpath(path)), self.root.resolve()
        if not real.is_relative_to(root) or _hidden(real.relative_to(root)):
            raise PromptlabError(
                f"The corpus {self.stored!r} leads to {real}, which is hidden or outside the lab "
                f"at {root}, and a stored prompt may not read there. Copy the documents into the "
                "lab, and point the retriever at the copy."
            )

    def _read(self, path: Path, place: str) -> list[Passage]:
        self.confine(path)
        with explained(f"read {place}"):
            files = list(_prose_files(path)) if path.is_dir() else [path]
            for file in files:
                if file.is_symlink():
                    self.confine(file)
            if sum(file.stat().st_size for file in files) > MAX_CORPUS_BYTES:
                raise PromptlabError(
                    f"The {place} is over the limit of {MAX_CORPUS_BYTES // 2**20} MB. Put it in a "
                    "search service, and pass a function that queries it as the retriever."
                )
        if files == [path] and path.suffix.lower() not in _PROSE:
            return documents(path, place)
        base = path if path.is_dir() else path.parent
        names = {tidy(file.relative_to(base).as_posix()): file for file in files}
        return [Passage(name, tidy(read_text(names[name])), name) for name in sorted(names)]


def documents(source: Any, place: str) -> list[Passage]:
    """Documents from a table, texts, dicts or an id-to-text dict. Without an id, a hash serves."""
    if isinstance(source, Mapping):
        source = [{"id": key, "text": text} for key, text in source.items()]
    elif isinstance(source, Iterable) and not hasattr(source, "columns"):
        source = [{"text": row} if isinstance(row, str) else row for row in source]
    found = []
    columns: dict[tuple[str, ...], list[str | None]] = {}
    for number, row in enumerate(read_records(source, expect=[*_ID, *_TEXT]), 1):
        if (names := tuple(row)) not in columns:
            columns[names] = [find(names, *each) for each in (_TEXT, _ID, ["source"])]
        body, key, origin = (row[name] if name else None for name in columns[names])
        if columns[names][0] is None:
            raise PromptlabError(
                f"Row {number} of {place} has {listed(row)} but no text. Name that column 'text'. "
                "To retrieve examples, pass read_cases(...) as the corpus."
            )
        text = tidy(body)
        name = tidy(key) or digest([tidy(origin), text])[:12]
        found.append(Passage(name, text, name if tidy(key) else tidy(origin) or name))
    return found


def passages(docs: Sequence[Passage], size: int | None, overlap: int) -> list[Passage]:
    """Documents cut into paragraphs, or into chunks of at most `size` characters."""
    from semantic_text_splitter import TextSplitter

    split = TextSplitter(size or LONGEST, overlap=overlap).chunks
    found = []
    for doc in docs:
        blocks = [doc.text] if size or doc.case else _paragraphs(doc.text)
        parts = blocks if doc.case else [part for block in blocks for part in split(block)]
        if len(parts) == 1:
            found.append(doc)
        else:
            found += [Passage(f"{doc.id}#{n}", text, doc.source) for n, text in enumerate(parts, 1)]
    return found


def _paragraphs(text: str) -> list[str]:
    """Paragraphs. A heading, lead-in or scrap means little alone, so it joins what follows."""
    found: list[list[str]] = [[]]
    for block in re.split(r"\n\s*\n", text):
        found[-1].append(block)
        leads = block.endswith((":", "?")) or block.rpartition("\n")[2].startswith("#")
        if not leads and sum(len(part.encode()) for part in found[-1][-SHORTEST:]) >= SHORTEST:
            found.append([])
    return ["\n\n".join(blocks) for blocks in found if blocks]


def _prose_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    unread = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        unread += [name for name in folders if os.path.islink(Path(parent, name))]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in _PROSE and path.is_file():
                yield path
            elif path.suffix.lower() in _UNREAD:
                unread.append(path.name)
    if unread:
        warnings.warn(
            f"Not searched in {folder}: {listed(sorted(unread))}. Save them there as .md or .txt.",
            stacklevel=2,
        )


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def tidy(value: Any) -> str:
    """Text without the differences that editors and operating systems make."""
    text = encodable(as_text(value))
    lines = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").split("\n")
    return unicodedata.normalize("NFC", "\n".join(map(str.rstrip, lines))).strip()
