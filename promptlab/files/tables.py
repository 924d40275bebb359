"""Rows from a file, a DataFrame or a list of dicts. Cells stay as typed; `columns` converts."""

import csv
import io
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import fold
from promptlab.files.documents import check_depth, parse_json, read_json, read_yaml
from promptlab.files.text import MAX_BYTES, explained, read_text

if TYPE_CHECKING:
    import pandas as pd

SHEETS = (".csv", ".tsv", ".txt", ".xlsx")
DOCUMENTS = (".jsonl", ".ndjson", ".json", ".yaml", ".yml")
MAX_COLUMNS, MAX_CELLS = 20_000, 50_000_000
_HEAD_ROWS = 50


def kind_of(path: Path) -> str:
    """The file's extension, past any `.gz`."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind not in (*SHEETS, *DOCUMENTS, ".parquet"):
        raise unknown("file type", kind, (*SHEETS, *DOCUMENTS, ".parquet"), str(path))
    return kind


def check_size(rows: int, columns: int, place: object) -> None:
    """Refuse a table before it is laid out, as a small sparse file can stand for a vast one."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise PromptlabError(
            f"{place} is over the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Remove stray cells, or split it."
        )


def read_records(source: Any, *, expect: Collection[str] = ()) -> list[dict[str, Any]]:
    """One dict a row, with None for a blank cell. JSON, YAML and lists load without pandas."""
    place = "The data"
    if isinstance(source, str | os.PathLike) and kind_of(Path(source)) in DOCUMENTS:
        place, source = str(source), _document(Path(source))
    elif isinstance(source, str | os.PathLike) or hasattr(source, "to_dict"):
        frame = read_table(source, expect=expect)
        cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        return [dict(zip(frame.columns, map(_plain, row), strict=True)) for row in cells]
    if isinstance(source, Mapping | str) or not isinstance(source, Iterable):
        raise PromptlabError(f"{place} should be a list of rows, not {type(source).__name__}.")
    records = []
    for number, row in enumerate(source, 1):
        if not isinstance(row, Mapping):
            raise PromptlabError(f"{place}, row {number}: {row!r:.60} has no named columns.")
        records.append({str(name).strip(): value for name, value in row.items()})
        check_depth(records[-1], f"{place}, row {number}")
    return records


def read_table(source: Any, *, expect: Collection[str] = ()) -> "pd.DataFrame":
    """A DataFrame with trimmed headers, no empty rows, and missing values for blank cells.

    Args:
        source: A path, a DataFrame or a list of dicts.
        expect: Names that the header may hold, which helps to tell it from a title above it.

    Cells of a text file stay text, so `NA` and `007` survive. The index of a CSV or xlsx table is
    the row number in the spreadsheet, and `attrs["place"]` names the source, for messages.
    """
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        names = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(names) if names else source
        return frame.set_axis(column_names(list(frame.columns), "the table"), axis="columns")
    kind = kind_of(Path(source)) if isinstance(source, str | os.PathLike) else None
    if kind == ".parquet":
        with explained(f"read {source}"):
            try:
                frame = read_table(pd.read_parquet(source))
            except ValueError as error:
                raise PromptlabError(f"{source} is not a Parquet file: {error}") from error
    elif kind in SHEETS:
        read = _workbook if kind == ".xlsx" else _delimited
        frame = _below_header(read(Path(source), {fold(name) for name in expect}), str(source))
    else:
        records = read_records(source)
        check_size(len(records), len(set().union(*records)), source if kind else "The table")
        frame = pd.DataFrame(records, dtype=object)
        frame.index += 1
    frame.attrs["place"] = str(source) if kind else "the table"
    return frame


def _plain(cell: Any) -> Any:
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _document(path: Path) -> Any:
    if kind_of(path) in (".jsonl", ".ndjson"):
        if (text := read_text(path)).lstrip().startswith("["):  # one array, under the wrong name
            return parse_json(text, str(path))
        return [
            parse_json(line, f"{path}, line {n}")
            for n, line in enumerate(io.StringIO(text, newline=None), 1)
            if line.strip() and not line.startswith("```")  # a fence, if pasted from a chat
        ]
    data = read_json(path) if kind_of(path) == ".json" else read_yaml(path, verbatim=True)
    lists = [v for v in data.values() if isinstance(v, list)] if isinstance(data, dict) else []
    return lists[0] if len(lists) == 1 else data


def _header_row(rows: Sequence[Sequence[Any]], expect: set[str]) -> int:
    """The first row that is about as full as the table, preferring one with expected names."""
    filled = [[fold(c) for c in row if c is not None and str(c).strip()] for row in rows]
    width = Counter(len(row) for row in filled if row).most_common(1)
    least = 1 if not width or width[0][0] == 1 else max(2, width[0][0] - 1)
    full = [n for n, row in enumerate(filled) if len(row) >= least]
    named = [n for n, row in enumerate(filled[:10]) if expect & set(row)]
    return max(named, key=lambda n: len(expect & set(filled[n])), default=full[0] if full else 0)


def layout(text: str, expect: set[str], place: Path) -> tuple[str, int, int, bool]:
    """The separator, the rows and characters above the header, and whether spaces follow it."""
    lines = list(islice(io.StringIO(text[:100_000], newline=""), 20 * _HEAD_ROWS))

    def trial(separator: str) -> tuple[tuple[int, bool, int, int], str, int, int]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows, ends = zip(
            *((row, reader.line_num) for row in islice(reader, _HEAD_ROWS)), strict=True
        )
        top = _header_row(rows, expect)
        header, wanted = rows[top], len(expect & set(map(fold, rows[top])))
        alike = sum(len(row) == len(header) for row in rows[top:])
        skipped = sum(map(len, lines[: ends[top - 1]])) if top else 0
        return (wanted, len(header) > 1, alike, len(header)), separator, top, skipped

    _, separator, top, skipped = max(map(trial, ",;\t|"), key=lambda result: result[0])
    header = text[skipped : skipped + 2**20].splitlines()[0].rstrip(separator)
    check_size(1, header.count(separator) + 1, place)
    return separator, top, skipped, 0 < header.count(separator) == header.count(f"{separator} ")


def _delimited(path: Path, expect: set[str]) -> "pd.DataFrame":
    import pandas as pd

    text = read_text(path)
    if not text.strip():
        raise PromptlabError(f"{path} is empty.")
    if text.startswith("```"):  # pasted from a chat
        text = text.rstrip().removesuffix("```")
    separator, top, skipped, spaced = layout(text, expect, path)
    try:
        frame = pd.read_csv(
            io.BytesIO(text[skipped:].encode()), sep=separator, header=None, dtype=str,
            keep_default_na=False, na_values=[""], skip_blank_lines=False, skipinitialspace=spaced,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise PromptlabError(
            f"{path}: {cause}, counting from the header. "
            f"Put double quotes around any cell that holds {separator!r}, and close every quote."
        ) from error
    frame.index += top + 1
    frame.attrs["separator"] = separator
    return frame


def _workbook(path: Path, expect: set[str]) -> "pd.DataFrame":
    import openpyxl

    try:
        with explained(f"read {path}"), zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise PromptlabError(f"{path} unpacks to over {MAX_BYTES // 2**20:,} MB. Split it.")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return _best_sheet(book, path, expect)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError) as error:
        raise PromptlabError(f"{path} is not an Excel workbook. Save it as .xlsx.") from error


def _best_sheet(book: Any, path: Path, expect: set[str]) -> "pd.DataFrame":
    import pandas as pd

    found = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # the stated ones count cells that are only styled
        head = list(sheet.iter_rows(max_row=_HEAD_ROWS, values_only=True))
        if any(cell is not None for row in head for cell in row):
            top = _header_row(head, expect)
            found.append((len(expect & set(map(fold, head[top]))), sheet, top))
    if not found:
        raise PromptlabError(f"{path} is empty.")
    _, sheet, top = max(found, key=lambda entry: entry[0])
    rows, width = {}, 0
    for number, row in enumerate(sheet.iter_rows(min_row=top + 1, values_only=True), top + 1):
        if row.count(None) < len(row):
            rows[number], width = row, max(width, len(row))
            check_size(len(rows), width, path)
    cells = [[*row, *[None] * (width - len(row))] for row in rows.values()]
    return pd.DataFrame(cells, list(rows), dtype=object)


def _below_header(cells: "pd.DataFrame", place: str) -> "pd.DataFrame":
    header, body = cells.iloc[0].fillna(""), cells.iloc[1:]
    body = body.loc[:, (header != "") | body.notna().any()]
    names = [str(header[n]).strip() or f"column_{int(n) + 1}" for n in body.columns]
    body = body.set_axis(column_names(names, place), axis="columns").dropna(how="all")
    lone = body[body.notna().sum(axis="columns") == 1].fillna("").astype(str)
    return body.drop(index=[n for n, *row in lone.itertuples() if not "".join(row).strip()])


def column_names(header: list[Any], place: str) -> list[str]:
    """The header without stray spaces, or an error if two columns share a name."""
    names = [str(name).strip() for name in header]
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise PromptlabError(f"{place} has more than one column {listed(twice)}. Rename one.")
    return names
