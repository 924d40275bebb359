"""How every result shows itself: in a notebook, in a terminal and in a saved file."""

from promptlab.display.shown import (
    Block,
    Heading,
    Shown,
    Table,
    Verbatim,
    counted,
    dollars,
    inert,
    number,
)

__all__ = [
    "Block",
    "Heading",
    "Shown",
    "Table",
    "Verbatim",
    "counted",
    "dollars",
    "inert",
    "number",
]
