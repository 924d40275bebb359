"""How every result shows itself: in a notebook, in a terminal and in a saved file."""

from promptlab.display.shown import Block, Heading, Shown, Table, Verbatim
from promptlab.display.words import amount, counted, dollars, inert, number, signed

__all__ = ["Block", "Heading", "Shown", "Table", "Verbatim"]
__all__ += ["amount", "counted", "dollars", "inert", "number", "signed"]
