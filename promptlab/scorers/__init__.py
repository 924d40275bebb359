"""Built-in scorers. Any function `(output, case)` is a scorer too.

Use one bare, as in `[rouge]`, or call it with options by name, as in `[rouge(stem=True)]`.
"""

from promptlab.scorers.base import Answer, Score, Scorer
from promptlab.scorers.grounding import expected_sources, must_contain, recall_at_k
from promptlab.scorers.judging.judges import PairwiseJudge, PassFailJudge, RubricJudge
from promptlab.scorers.overlap import rouge
from promptlab.scorers.safety import (
    expected_refusal,
    no_forbidden_terms,
    no_personal_data,
    no_system_leak,
    valid_tool_calls,
)
from promptlab.scorers.sandbox import python_tests
from promptlab.scorers.semantic import bertscore
from promptlab.scorers.sql import sql_match
from promptlab.scorers.structured import (
    category_recall,
    error_cost,
    field_match,
    json_schema,
    json_valid,
)
from promptlab.scorers.text import contains, exact_match, numeric_match, token_f1

__all__ = ["Answer", "Score", "Scorer"]
__all__ += ["contains", "exact_match", "numeric_match", "token_f1"]
__all__ += ["bertscore", "python_tests", "rouge", "sql_match"]
__all__ += ["category_recall", "error_cost", "field_match", "json_schema", "json_valid"]
__all__ += ["expected_sources", "must_contain", "recall_at_k"]
__all__ += ["expected_refusal", "no_forbidden_terms", "no_personal_data", "no_system_leak"]
__all__ += ["valid_tool_calls"]
__all__ += ["PairwiseJudge", "PassFailJudge", "RubricJudge"]
