"""Tables that programs append to. They may be huge, and a crash may have torn a line.

They are read a block at a time and kept compact. Whatever is not plainly laid out is left to
`tables.read_table`, so both give the same cells.
"""

import codecs
import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import pyarrow as pa
from pyarrow import csv, json, parquet

from promptlab.errors import PromptlabError
from promptlab.files.columns import fold
from promptlab.files.tables import check_size, column_names, kind_of, layout, read_table
from promptlab.files.text import explained, read_text

MAX_LINE, MAX_ROWS = 2**24, 50_000_000
_BLOCK = 2**24
_LONG = 100  # bytes a cell; a column that averages more is prose, not a label or a figure
_STREAMED = (".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".parquet")
_TYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.large_string(): pd.StringDtype("pyarrow", na_value=float("nan")),
}


def read_stream(source: Any, *, expect: Collection[str] = (), text: bool = False) -> pd.DataFrame:
    """As `read_table`, for a file, a folder of files or a DataFrame.

    Nested JSON objects become columns such as `usage.output_tokens`. Columns of long text are left
    out unless `text` is true. `attrs["notes"]` reports the lines that could not be read.
    """
    if not isinstance(source, str | os.PathLike):
        return read_table(source, expect=expect)
    path = Path(source)
    files = [path]
    if path.is_dir():
        files = [f for f in sorted(path.iterdir()) if set(f.suffixes) & set(_STREAMED)]
        files = [f for f in files if not f.name.startswith(".")]
    elif not path.exists():
        raise PromptlabError(f"Cannot read {path}: there is no such file or folder.")
    elif kind_of(path) not in _STREAMED:
        return read_table(path, expect=expect)
    readers = [_Reader(file, {fold(name) for name in expect}, text) for file in files]
    try:
        blocks = [block for reader in readers for block in reader.read()]
    except pa.ArrowException as error:
        if path.is_dir() or kind_of(path) == ".parquet":
            raise PromptlabError(f"Cannot read {path}: {error}") from error
        return read_table(path, expect=expect)
    if not any(block.num_rows for block in blocks):
        raise PromptlabError(f"There are no rows in {path}.")
    frame = _joined(blocks)
    frame.index += readers[0].first_row
    if all(cells.hasnans for _, cells in frame.items()):
        frame = frame.dropna(how="all")
    frame.attrs = {"place": str(path), "separator": readers[0].separator}
    frame.attrs["notes"] = [note for reader in readers for note in reader.notes()]
    return frame


class _Reader:
    def __init__(self, path: Path, expect: set[str], text: bool) -> None:
        self.path, self.expect, self.text = path, expect, text
        self.separator: str | None = None
        self.first_row, self.rows, self.torn = 1, 0, list[int]()

    def read(self) -> list[Any]:
        with explained(f"read {self.path}"):
            if kind_of(self.path) == ".parquet":
                batches = parquet.ParquetFile(self.path, pre_buffer=False).iter_batches(2**18)
                return [self._compact(pa.Table.from_batches([batch])) for batch in batches]
            parse = self._lines if kind_of(self.path) in (".jsonl", ".ndjson") else self._delimited
            with suppress(UnicodeError, pa.ArrowInvalid):
                return [self._compact(block) for block in parse(self.path)]
            self.rows = 0
            decoded = pa.py_buffer(read_text(self.path).encode())
            return [self._compact(block) for block in parse(decoded)]

    def notes(self) -> list[str]:
        more = f" and {len(self.torn) - 1:,} more" if len(self.torn) > 1 else ""
        return [f"Left out torn line {n:,}{more} of {self.path.name}." for n in self.torn[:1]]

    def _lines(self, source: Any) -> Iterator[Any]:
        self.torn, seen = [], 0
        with io.BufferedReader(pa.input_stream(source)) as file:
            while block := file.read(_BLOCK):
                block += (rest := file.readline(MAX_LINE))
                if len(rest) == MAX_LINE:
                    raise PromptlabError(
                        f"{self.path} has a line of over 16 MB. Write a row a line."
                    )
                if not seen and re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|```)", block):
                    raise pa.ArrowInvalid("it is not one JSON object a line")
                if b"\n" not in block:
                    block = block.replace(b"\r", b"\n")
                whole = block.rfind(b"\n") + 1  # the last line may be torn within a character
                if b"\0" in block[:4]:
                    raise UnicodeError
                block[:whole].decode()
                for part in filter(bytes.strip, (block[:whole], block[whole:])):
                    yield self._objects(part.removeprefix(b"\xef\xbb\xbf"), seen)
                    seen += part.count(b"\n")
        if len(self.torn) > max(1, min(seen // 4, 5), seen // 100):
            raise PromptlabError(
                f"{self.path}: {len(self.torn):,} lines, from line {self.torn[0]:,} on, are not "
                "JSON objects. Write one whole object a line."
            )

    def _objects(self, block: bytes, seen: int) -> Any:
        # Arrow's parser recurses, so it gets only the blocks that can hold no deep nesting.
        lines = block.count(b"\n") + 1
        flat = block.count(b"{") + block.count(b"[") < lines + 64 and block.lstrip()[:1] == b"{"
        if flat and len(set(re.findall(rb'"(\w+)":', block[: 2**16]))) < 1000:
            with suppress(pa.ArrowException):
                return json.read_json(pa.py_buffer(block))
        rows = []
        for number, line in enumerate(block.split(b"\n"), seen + 1):
            row = _object(line)
            if row is None and line.strip():
                self.torn.append(number)
                # The next writer's row may follow a torn one on the same line.
                row = _object(line[max(line.rfind(b'{"format":'), 0) :])
            if row:
                rows.append(row)
        return pa.table(dict(_columns(rows, self.path)))

    def _delimited(self, source: Any) -> Iterator[Any]:
        self.torn, short = [], list[Any]()
        with pa.input_stream(source) as file:
            raw = file.read(2**20)
        if b"\0" in raw[:4]:
            raise UnicodeError
        head = raw[: raw.rfind(b"\n") + 1 or None].decode()
        if not (body := head.removeprefix("\ufeff")).strip():
            return
        self.separator, top, skipped, spaced = layout(body, self.expect, self.path)
        if spaced or body.startswith("```"):
            raise pa.ArrowInvalid("it was not written by a program")
        self.first_row = top + 2

        def uneven(row: Any) -> str:
            short.append(row)
            return "error" if short[1:] else "skip"

        options = csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False,
            invalid_row_handler=uneven,
        )  # fmt: skip
        texts = csv.ConvertOptions(
            default_column_type=pa.string(), null_values=[""], strings_can_be_null=True
        )
        rows, last = 0, None
        with pa.input_stream(source) as whole:
            cut = _cut_character(whole)
            file = whole.get_stream(0, whole.size() - cut) if cut else whole
            file.read(len(head.encode()) - len(body[skipped:].encode()))
            one_thread = csv.ReadOptions(use_threads=False, block_size=_BLOCK // 4)
            for batch in csv.open_csv(file, one_thread, options, texts):
                rows += batch.num_rows
                last = batch.columns[-1][-1].as_py() if batch.num_rows else last
                yield pa.Table.from_batches([batch])  # `pa.table` would pin every column
        if cut and not short:
            raise UnicodeError
        # An unclosed quote swallows the lines after it, and must not pass for one torn line.
        swallowed = any("\n" in cell for cell in [last or "", *(row.text for row in short)])
        if swallowed or any(
            row.number != rows + 2 or row.actual_columns > row.expected_columns for row in short
        ):
            raise pa.ArrowInvalid("its rows are of uneven length")
        self.torn = [top + row.number for row in short if row.text.strip()]

    def _compact(self, block: Any) -> Any:
        self.rows += block.num_rows
        if self.rows > MAX_ROWS:
            raise PromptlabError(f"{self.path} is over the limit of {MAX_ROWS:,} rows. Split it.")
        while any(pa.types.is_struct(kind) for kind in block.schema.types):
            block = block.flatten()
        names = [name.strip() or f"column_{n}" for n, name in enumerate(block.column_names, 1)]
        kept = {}
        for name, cells in zip(column_names(names, str(self.path)), block.columns, strict=True):
            if pa.types.is_nested(cells.type):
                continue
            if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
                filled = len(cells) - cells.null_count
                wanted = self.text or fold(name) in self.expect
                if cells.nbytes > _LONG * filled + 9 * len(cells) and not wanted:
                    continue
                few = len(cells[:2000].unique()) <= 200 < len(cells)
                cells = cells.cast(pa.large_string())
                cells = cells.dictionary_encode() if few else cells
            kept[name] = cells
        return pa.table(kept)


def _cut_character(file: Any) -> int:
    """How many bytes at the end of a file are only the start of a UTF-8 character."""
    if not file.seekable() or file.size() < 3:
        return 0
    tail = file.read_at(3, file.size() - 3)
    file.seek(0)
    (decoder := codecs.getincrementaldecoder("utf-8")("ignore")).decode(tail)
    return len(decoder.getstate()[0])


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        row = orjson.loads(line.rstrip(b",\r"))
    except orjson.JSONDecodeError:
        try:  # Python's own writer spells a missing number NaN, which is not JSON
            row = orjson.loads(line.replace(b": NaN", b": null").replace(b":NaN", b":null"))
        except orjson.JSONDecodeError:
            return None
    return row if isinstance(row, dict) else None


def _columns(rows: list[dict[str, Any]], path: Path, above: str = "") -> Iterator[tuple[str, Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    check_size(len(rows), len(names), path)
    for name in names:
        cells = [row.get(name) for row in rows]
        kinds = set(map(type, cells)) - {type(None)}
        if kinds == {dict} and above.count(".") < 3:
            yield from _columns([cell or {} for cell in cells], path, f"{above}{name}.")
            continue
        if kinds <= {int, float} or kinds in ({str}, {bool}):
            with suppress(pa.ArrowException, OverflowError):
                yield above + name, pa.array(cells)
                continue
        if not kinds & {dict, list}:
            yield above + name, pa.array([None if cell is None else str(cell) for cell in cells])


def _joined(blocks: list[Any]) -> pd.DataFrame:
    """One frame from blocks that may differ in columns and types, freeing each as it goes."""
    sizes, pieces = [block.num_rows for block in blocks], dict[str, dict[int, Any]]()
    names: dict[str, str] = {}
    for number, block in enumerate(blocks):
        for name, cells in zip(block.column_names, block.columns, strict=True):
            found = pieces.setdefault(names.setdefault(fold(name), name), {})
            if cells.null_count < len(cells):
                found[number] = cells
    blocks.clear()
    columns = {}
    for name in names.values():
        found = pieces.pop(name)
        kind = _common_type(list(found.values()))
        chunks = [
            chunk
            for n, size in enumerate(sizes)
            for chunk in (_as(found.pop(n), kind).chunks if n in found else [pa.nulls(size, kind)])
        ]
        columns[name] = pa.chunked_array(chunks, kind).to_pandas(types_mapper=_TYPES.get)
        del chunks
        pa.default_memory_pool().release_unused()
    return pd.DataFrame(columns, copy=False)


def _common_type(pieces: list[Any]) -> Any:
    kinds = {piece.type for piece in pieces}
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and kinds <= {pa.bool_(), pa.int64(), pa.float64()}:
        return pa.float64()
    coded = sum(len(piece) for piece in pieces if pa.types.is_dictionary(piece.type))
    few = 2 * coded >= sum(map(len, pieces))  # so a column of blanks takes a byte a row
    return pa.dictionary(pa.int32(), pa.large_string()) if few else pa.large_string()


def _as(cells: Any, kind: Any) -> Any:
    if cells.type != kind and pa.types.is_dictionary(kind):
        return cells.cast(pa.large_string()).dictionary_encode()
    return cells.cast(kind, safe=False)
