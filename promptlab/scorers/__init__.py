"""Built-in scorers. Any function `(output, case)` is a scorer too."""

from promptlab.scorers.base import Answer, Score, Scorer

__all__ = ["Answer", "Score", "Scorer"]
