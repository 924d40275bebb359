"""One description of a result, rendered as text or HTML, so that the two cannot disagree.

All text is escaped here, so a result may hold whatever a user or a model wrote.
"""

import html
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptlab.display.words import counted, inert, number, width_of

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 60
_LINE = "1px solid rgba(128,128,128,.35)"  # grey, to suit light and dark themes alike


@dataclass(frozen=True)
class Heading:
    """The title of a result or of a part of it."""

    text: str


@dataclass(frozen=True)
class Verbatim:
    """Text whose spacing matters, such as a prompt or a diff."""

    text: str


@dataclass(frozen=True, eq=False)
class Table:
    """Rows to show. `formats` maps a column to a format spec such as `"+.3f"`, or a function."""

    frame: "pd.DataFrame"
    formats: Mapping[str, str | Callable[[Any], str]] = field(default_factory=dict)
    most: int = MAX_ROWS

    def cells(self, most: int, width: int) -> list[list[str]]:
        """The header and the first rows, as text."""
        forms = [self.formats.get(name) for name in self.frame.columns]
        rows = self.frame.head(most).itertuples(index=False, name=None)
        body = [[_cell(*pair) for pair in zip(row, forms, strict=True)] for row in rows]
        return [
            [text if len(text) <= width else text[: width - 1] + "…" for text in row]
            for row in [[str(name) for name in self.frame.columns], *body]
        ]

    def numeric(self) -> list[bool]:
        """Which columns to align on the right."""
        return [dtype.kind in "iuf" for dtype in self.frame.dtypes]


Block = str | Heading | Verbatim | Table


class Shown:
    """A result that displays itself. Subclasses give `to_frame` and, to say more, `blocks`.

    A dataclass that inherits from this needs `repr=False`.
    """

    def to_frame(self) -> "pd.DataFrame":
        """The figures behind the display."""
        raise NotImplementedError

    def blocks(self) -> list[Block]:
        """The paragraphs and tables that make up the display."""
        return [Table(self.to_frame())]

    def appendix(self) -> list[Block]:
        """What a saved report adds for a reader who did not see the experiment."""
        return []

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a self-contained `.html` report, or the rows as `.csv` or `.xlsx`."""
        from promptlab.display.report import save_report
        from promptlab.display.spreadsheet import save_sheet

        if (path := Path(path)).suffix.lower() == ".html":
            save_report(self, path)
        else:
            save_sheet(self.to_frame(), path)
        return path

    def __repr__(self) -> str:
        return for_terminal(self.blocks())

    def _repr_html_(self) -> str:
        return for_browser(self.blocks())


def _cell(value: Any, form: str | Callable[[Any], str] | None) -> str:
    if value is None or type(value).__name__ == "NAType" or value != value:
        return "–"
    if form is not None:
        return form(value) if callable(form) else format(value, form)
    if isinstance(value, bool) or type(value).__name__ == "bool":
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    return number(float(value)) if isinstance(value, Real) else str(value)


def _left_out(table: Table, most: int, hint: str = "; see .to_frame()") -> str:
    more = len(table.frame) - most
    return f"… and {counted(more, 'more row')}{hint}" if more > 0 else ""


def for_terminal(blocks: list[Block]) -> str:
    """Blocks for a terminal."""
    parts = []
    for block in blocks:
        if not isinstance(block, Table):
            parts.append(inert(block if isinstance(block, str) else block.text))
            continue
        rows = [[" ".join(inert(c).split()) for c in row] for row in block.cells(block.most, 70)]
        widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                (str.rjust if right else str.ljust)(cell, width - width_of(cell) + len(cell))
                for cell, width, right in zip(row, widths, block.numeric(), strict=True)
            ).rstrip()
            for row in rows
        ]
        parts.append("\n".join([*lines, _left_out(block, block.most)]).rstrip())
    return "\n\n".join(parts)


def escaped(text: str) -> str:
    """Text for HTML. Each `$` and backslash stands apart, where MathJax cannot pair it."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(inert(text)))


def for_browser(blocks: list[Block], *, rows: int | None = None) -> str:
    """Blocks for a notebook or, given the least `rows` to show of each table, for a page."""
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(f'<p style="margin:.5em 0;max-width:60em">{escaped(block)}</p>')
        elif isinstance(block, Heading):
            parts.append(f'<h4 style="margin:.8em 0 .4em">{escaped(block.text)}</h4>')
        elif isinstance(block, Verbatim):
            style = f"white-space:pre-wrap;margin:.5em 0;padding:.5em;border-left:{_LINE}"
            parts.append(f'<pre style="{style}">{escaped(block.text)}</pre>')
        else:
            parts.append(_html_table(block, rows))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(table: Table, rows: int | None) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "".join(
            f'<{tag} style="text-align:{"right" if right else "left"};vertical-align:top;'
            f"white-space:{'pre-wrap' if len(cell) > 30 else 'nowrap'};max-width:32em;"
            f'word-break:keep-all;overflow-wrap:break-word">{escaped(cell)}</{tag}>'
            for cell, right in zip(cells, table.numeric(), strict=True)
        )

    most = max(rows or 0, table.most)
    header, *body = table.cells(most, 1000)
    lines = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in body)
    more = _left_out(table, most) if rows is None else _left_out(table, most, ".")
    return (
        '<div style="overflow-x:auto"><table style="margin:.3em 0;table-layout:auto">'
        f"<thead><tr>{row(header, 'th')}</tr></thead>"
        f"<tbody>{lines}</tbody>"
        f"</table></div>{f'<p>{more}</p>' if more else ''}"
    )
