"""The figures that every reply has, and which way is better for a metric of a given name."""

import re

from promptlab.files.columns import fold

USAGE = ("latency_ms", "input_tokens", "output_tokens", "cost_usd")
RATES = ("failure_rate", "truncation_rate", "refusal_rate")

_BAD = re.compile(
    r"latenc|cost|tokens|token_count|duration|error|fail|overrid|escalat|reclassif|reject|incident"
    r"|forbid|refus|complain|churn|timeout|violat|hallucinat|toxic|unsafe|abandon|bounce|wrong"
    r"|invalid|incorrect|unresolved|crash|dislike|regenerat|elapsed|perplexity|time_to_"
    r"|reopen|refund_request|refunded|cancel|unsubscri|defect|handle_time|resolution_time"
    r"|(^|_)(ms|seconds|usd|down|retry|retries|no_answer|wait|response_time|ttft|wer|cer|loss"
    r"|mae|r?mse)($|_)"
)


_NEGATED = re.compile(
    r"(^|_)(not?|non|without|free|avoided|saved|under|within|per_second|ok|correct|accuracy|recall"
    r"|precision|f1|pass|passed|handled|handling)(?!_answer)($|_)"
)


def lower_is_better(column: str) -> bool:
    """Whether a column's name says that less is better, as `cost` does and `error_free` not."""
    return bool(_BAD.search(fold(column))) and not _NEGATED.search(fold(column))
