"""Rows as CSV or xlsx, in which text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from promptlab.content import as_text
from promptlab.display.progress import progress
from promptlab.display.words import inert, width_of
from promptlab.errors import PromptlabError, unknown
from promptlab.files.text import explained, write_text

_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767


_FORMULA = re.compile(r"(?![-+]?[\d.,]+$)\s*[-+=@]|[\t\r]")


def save_sheet(frame: pd.DataFrame, path: Path) -> None:
    """Write CSV or xlsx in which no text can run as a formula."""
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [[_flat(cell) for cell in row] for row in [list(frame.columns), *cells]]
    if path.suffix.lower() == ".csv":
        safe = [
            [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in r] for r in rows
        ]
        table = pd.DataFrame(safe, dtype=object).to_csv(index=False, header=False)
        write_text(path, "\ufeff" + table)  # Excel needs the mark to read UTF-8
    elif path.suffix.lower() == ".xlsx":
        _save_workbook(rows, path)
    else:
        raise unknown("file type", path.suffix, [".html", ".csv", ".xlsx"], str(path))


def _flat(cell: Any) -> Any:
    return cell if cell is None or isinstance(cell, int | float) else inert(as_text(cell))


def _save_workbook(rows: list[list[Any]], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    longest = max((len(cell) for row in rows for cell in row if isinstance(cell, str)), default=0)
    if len(rows) > _EXCEL_ROWS or longest > _EXCEL_CELL:
        raise PromptlabError(
            f"{len(rows):,} rows with cells of up to {longest:,} characters do not fit Excel's "
            f"limits of {_EXCEL_ROWS:,} and {_EXCEL_CELL:,}. Save as .csv."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    for number, cells in enumerate(zip(*rows[:100], strict=True), 1):
        widest = max((width_of(cell[:50]) for cell in cells if isinstance(cell, str)), default=0)
        sheet.column_dimensions[get_column_letter(number)].width = min(max(widest + 2, 10), 50)

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    for row in progress(rows, f"Saving {path.name}"):
        sheet.append([text(cell) if isinstance(cell, str) else cell for cell in row])
    with explained(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        book.save(path)
