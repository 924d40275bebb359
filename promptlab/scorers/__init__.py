"""Built-in scorers. Any function `(output, case)` is a scorer too.

Use one bare, as in `[rouge]`, or call it with options by name, as in `[rouge(stem=True)]`.
"""

from promptlab.scorers.base import Answer, Score, Scorer
from promptlab.scorers.judges import PairwiseJudge, PassFailJudge, RubricJudge
from promptlab.scorers.text import contains, exact_match, numeric_match, token_f1

__all__ = ["Answer", "Score", "Scorer"]
__all__ += ["contains", "exact_match", "numeric_match", "token_f1"]
__all__ += ["PairwiseJudge", "PassFailJudge", "RubricJudge"]
