"""Requests that failed, as cases to test the next version on."""

from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from promptlab.ab.logs import among, requests, selected
from promptlab.ab.metrics import read_metric
from promptlab.errors import PromptlabError
from promptlab.files.columns import find
from promptlab.privacy.personal import redacted
from promptlab.values.cases import Cases, read_cases


def failing_cases(
    log: Any, metric: str, *, version: str | None = None, prompt: str | None = None,
    higher_is_better: bool | None = None,
) -> Cases:  # fmt: skip
    """The requests that failed, as cases with no user, time or request id, and redacted.

    The log needs their text, from `Logger(keep_text=True)`. Redaction goes by patterns and misses
    names, so read the cases before you commit them.

    Args:
        metric: A flag. A request failed if it is on its bad side.
        version: Only the failures of this release.
    """
    frame = requests(log, metric, text=True)
    found = read_metric(frame, metric, higher_is_better)
    if not found.rate:
        raise PromptlabError(f"{metric} is not a flag, so it does not say which requests failed.")
    failed = selected(frame, prompt=prompt) & (found.values == (not found.higher_is_better))
    failed &= among(frame, "prompt_version", [version]) if version else True
    cases: dict[bytes, dict[str, Any]] = {}
    for row in frame[failed].astype(object).replace({np.nan: None}).to_dict("records"):
        nested = {str(k)[6:]: v for k, v in row.items() if str(k).startswith("input.") and v}
        inputs = _parsed(row.get(find(frame.columns, "input", "inputs"))) or nested
        if inputs := redacted(inputs if isinstance(inputs, dict) else {"input": inputs}):
            case = cases.setdefault(orjson.dumps(inputs), {"input": inputs, "expected": None})
            case["tags"] = {"source": "live", "failure": metric}
            if row.get("expected") is not None:
                case["expected"] = redacted(_parsed(row["expected"]))
    if not cases:
        raise PromptlabError(
            f"None of the {failed.sum():,} requests that failed {metric} has its input in the log. "
            "Log with Logger(keep_text=True) and pass inputs."
        )
    return read_cases([cases[key] for key in sorted(cases)])  # their order would tell the time


def _parsed(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(cell)
    return cell
