"""One description of a result, rendered as text or HTML, so that the two cannot disagree.

All text is escaped here, so a result may hold whatever a user or a model wrote.
"""

import html
import math
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 60
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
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

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a self-contained `.html` report, or the rows as `.csv` or `.xlsx`."""
        from promptlab.display.saving import save

        save(self, Path(path))
        return Path(path)

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def inert(text: str) -> str:
    """Spell out the characters that would command a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def number(value: float, sign: str = "") -> str:
    """A figure to about three places, whatever its size. Pass `"+"` to always show the sign."""
    if math.isnan(value):
        return "–"
    size = abs(value)
    spec = ",.0f" if size >= 1000 else ".1f" if size >= 10 else ".3f"
    return format(value, sign + (".2g" if 0 < size < 0.001 else spec))


def dollars(value: float) -> str:
    """A sum of money, with more places for a small one."""
    places = 2 if value == 0 or abs(value) >= 0.1 else 1 - math.floor(math.log10(abs(value)))
    return f"${value:,.{places}f}"


def counted(count: Any, noun: str) -> str:
    """`1 case`, `2,000 cases`."""
    plural = f"{noun[:-1]}ies" if noun.endswith("ly") else f"{noun}s"
    return f"{int(count):,} {noun if count == 1 else plural}"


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


def columns(text: str) -> int:
    """How wide a text is on screen, where a Korean letter takes the room of two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def as_text(blocks: list[Block]) -> str:
    """Blocks for a terminal."""
    parts = []
    for block in blocks:
        if not isinstance(block, Table):
            parts.append(inert(block if isinstance(block, str) else block.text))
            continue
        rows = [[" ".join(inert(c).split()) for c in row] for row in block.cells(block.most, 70)]
        widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                (str.rjust if right else str.ljust)(cell, width - columns(cell) + len(cell))
                for cell, width, right in zip(row, widths, block.numeric(), strict=True)
            ).rstrip()
            for row in rows
        ]
        parts.append("\n".join([*lines, _left_out(block, block.most)]).rstrip())
    return "\n\n".join(parts)


def escaped(text: str) -> str:
    """Text for HTML. Each `$` and backslash stands apart, where MathJax cannot pair it."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(inert(text)))


def as_html(blocks: list[Block], *, rows: int | None = None) -> str:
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
