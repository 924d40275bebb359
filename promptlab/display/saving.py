"""Results as files for people with no Python: a web page or a spreadsheet."""

import base64
import html
import json
import re
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from promptlab.display.progress import progress
from promptlab.display.shown import Block, Heading, Shown, Table, as_html, columns, inert
from promptlab.errors import PromptlabError, unknown
from promptlab.files.text import explained, write_text

REPORT_ROWS = 1000
_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767
_FORMULA = re.compile(r"(?![-+]?[\d.,]+$)\s*[-+=@]|[\t\r]")
_KEY = {
    "95% interval": "where the score would probably lie on many more cases like these",
    "n": "how many cases, replies or users a row rests on",
    "mean": "the variant's average score",
    "baseline_mean": "the average score of the baseline, which the others are measured against",
    "diff": "the variant's figure minus the baseline's",
    "low": "the least that the true figure plausibly is",
    "high": "the most that the true figure plausibly is",
    "p_adjusted": "how often luck alone would give so large a gap, allowing for all that was tried",
    "wins": "cases on which the variant did better than the baseline",
    "losses": "cases on which it did worse",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid rgba(128,128,128,.3) }}
img {{ max-width: min(100%, 55em) }}
</style>
<h2>{title}</h2>
{body}
<p><small>Saved by promptlab on {today}.</small></p>
</html>
"""


def save(result: Shown, path: Path) -> None:
    """Write a result in the format that the path's extension names."""
    if path.suffix.lower() != ".html":
        return save_sheet(result.to_frame(), path)
    blocks = result.blocks()
    body = as_html(blocks, rows=REPORT_ROWS)
    try:
        picture = base64.b64encode(result.plot()._repr_png_()).decode()  # type: ignore[attr-defined]
        body += f'<img alt="The figures above as a plot" src="data:image/png;base64,{picture}">'
    except (AttributeError, PromptlabError):
        pass  # this result has nothing to plot
    body += as_html(_key(blocks) + _appendix(result), rows=0)
    page = _PAGE.format(title=html.escape(path.stem), body=body, today=date.today())
    return write_text(path, page)


def _key(blocks: list[Block]) -> list[Block]:
    used = {name for block in blocks if isinstance(block, Table) for name in block.frame}
    meanings = [f"{name}: {meaning}." for name, meaning in _KEY.items() if name in used]
    return [Heading("What the columns mean"), *meanings] if meanings else []


def _appendix(result: Shown) -> list[Block]:
    """What was tested, if the result is an experiment or keeps the one that it was drawn from."""
    results: Any = getattr(result, "results", result)
    if not hasattr(results, "appendix"):
        return []
    judged = [name for role in ("challenger", "baseline") if (name := getattr(result, role, None))]
    return list(results.appendix(() if results is result else judged))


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
    if isinstance(cell, list | tuple | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    return cell if cell is None or isinstance(cell, int | float) else inert(str(cell))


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
        widest = max((columns(cell[:50]) for cell in cells if isinstance(cell, str)), default=0)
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
