"""Live traffic: assignment, request logs, A/B tests, rollouts and incidents.

Names load on first use, so that assigning, serving and logging import no NumPy or pandas.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promptlab.ab.assignment import assign as assign
    from promptlab.ab.incidents import failing_cases as failing_cases
    from promptlab.ab.incidents import triage as triage
    from promptlab.ab.logger import Choice as Choice
    from promptlab.ab.logger import Logger as Logger
    from promptlab.ab.logger import prune as prune
    from promptlab.ab.logs import read_log as read_log
    from promptlab.ab.planning import sample_size as sample_size
    from promptlab.ab.rollouts import advance_rollout as advance_rollout
    from promptlab.ab.rollouts import rollout as rollout
    from promptlab.ab.rollouts import start_rollout as start_rollout
    from promptlab.ab.rollouts import stop_rollout as stop_rollout
    from promptlab.ab.serving import choose as choose
    from promptlab.ab.serving import serve as serve
    from promptlab.ab.verdicts import monitor as monitor
    from promptlab.ab.verdicts import test as test
    from promptlab.ab.verdicts import test_counts as test_counts
    from promptlab.ab.watching import record as record
    from promptlab.ab.watching import watch as watch

_HOMES = {
    "assign": "assignment",
    "Choice": "logger",
    "Logger": "logger",
    "prune": "logger",
    "read_log": "logs",
    "test": "verdicts",
    "test_counts": "verdicts",
    "monitor": "verdicts",
    "sample_size": "planning",
    "start_rollout": "rollouts",
    "advance_rollout": "rollouts",
    "stop_rollout": "rollouts",
    "rollout": "rollouts",
    "choose": "serving",
    "serve": "serving",
    "watch": "watching",
    "record": "watching",
    "triage": "incidents",
    "failing_cases": "incidents",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'promptlab.ab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"promptlab.ab.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
