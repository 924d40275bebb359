"""Is this prompt really better, and may it ship?

Names load on first use, so that an application which only loads and renders a release never
pays for pandas, SciPy, MLflow or torch.
"""

from typing import TYPE_CHECKING, Any

from promptlab.errors import PromptlabError as PromptlabError

if TYPE_CHECKING:
    from promptlab import ab as ab
    from promptlab import scorers as scorers
    from promptlab.analysis.calibration import calibrate as calibrate
    from promptlab.analysis.compare import compare as compare
    from promptlab.analysis.costs import costs as costs
    from promptlab.analysis.decide import decide as decide
    from promptlab.analysis.effects import effects as effects
    from promptlab.analysis.sample_size import sample_size as sample_size
    from promptlab.labels import label as label
    from promptlab.releases.diff import diff as diff
    from promptlab.releases.export import export as export
    from promptlab.releases.load import load as load
    from promptlab.releases.stages import promote as promote
    from promptlab.releases.stages import rollback as rollback
    from promptlab.retrieval import BM25 as BM25
    from promptlab.retrieval import Dense as Dense
    from promptlab.retrieval import Hybrid as Hybrid
    from promptlab.running.race import race as race
    from promptlab.running.run import estimate as estimate
    from promptlab.running.run import run as run
    from promptlab.running.score import score as score
    from promptlab.store.root import root as root
    from promptlab.tracking.history import experiments as experiments
    from promptlab.tracking.history import reopen as reopen
    from promptlab.values.cases import Case as Case
    from promptlab.values.cases import read_cases as read_cases
    from promptlab.values.functions import versioned as versioned
    from promptlab.values.gate import Gate as Gate
    from promptlab.values.grid import ablate as ablate
    from promptlab.values.grid import grid as grid
    from promptlab.values.variant import Variant as Variant

_HOMES = {
    "ab": "ab",
    "scorers": "scorers",
    "calibrate": "analysis.calibration",
    "label": "labels",
    "compare": "analysis.compare",
    "costs": "analysis.costs",
    "decide": "analysis.decide",
    "effects": "analysis.effects",
    "sample_size": "analysis.sample_size",
    "diff": "releases.diff",
    "export": "releases.export",
    "load": "releases.load",
    "promote": "releases.stages",
    "rollback": "releases.stages",
    "BM25": "retrieval",
    "Dense": "retrieval",
    "Hybrid": "retrieval",
    "estimate": "running.run",
    "race": "running.race",
    "run": "running.run",
    "score": "running.score",
    "root": "store.root",
    "experiments": "tracking.history",
    "reopen": "tracking.history",
    "Case": "values.cases",
    "read_cases": "values.cases",
    "versioned": "values.functions",
    "Gate": "values.gate",
    "ablate": "values.grid",
    "grid": "values.grid",
    "Variant": "values.variant",
}
__all__ = ["PromptlabError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'promptlab' has no attribute {name!r}")
    module = import_module(f"promptlab.{_HOMES[name]}")
    globals()[name] = module if _HOMES[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
