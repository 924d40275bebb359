"""From a verdict to the evidence and metrics that a release file keeps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from promptlab.errors import PromptlabError
from promptlab.releases.conditions import by_own_gate, corpus_changed
from promptlab.releases.folder import Folder
from promptlab.releases.history import is_removal
from promptlab.releases.records import Record, storable
from promptlab.releases.suite import Suite
from promptlab.values.gate import PROMOTE
from promptlab.values.metrics import USAGE
from promptlab.values.variant import Variant

if TYPE_CHECKING:
    from promptlab.decision.verdict import Verdict
    from promptlab.results.results import Results


def challenger(verdict: Any) -> Variant:
    """The variant that a verdict is about."""
    if not hasattr(verdict, "evidence"):
        raise PromptlabError(
            f"Export a verdict or a variant, not {type(verdict).__name__}. "
            "For results, export decide(results)."
        )
    variant = verdict.results and verdict.results.variants.get(verdict.challenger)
    if not isinstance(variant, Variant):
        raise PromptlabError(
            "This verdict is about scores made elsewhere, so it has no prompt to export. "
            "Run the variants and decide on those results."
        )
    return variant


def under_own_gate(verdict: "Verdict", folder: Folder) -> tuple["Verdict", list[str]]:
    """A pass under some other gate, decided again under the prompt's, with a note to say so."""
    if verdict.outcome != PROMOTE or by_own_gate(folder, storable(verdict.evidence)):
        return verdict, []
    from promptlab.decision.decide import decide

    try:
        again = decide(verdict.results, folder.gate, baseline=verdict.baseline)
    except PromptlabError as error:
        return verdict, [f"These results cannot be judged by {folder.gate}: {error}"]
    if (again.challenger, again.baseline) != (verdict.challenger, verdict.baseline):
        return verdict, [f"Under {folder.gate}, the verdict would be about {again.challenger}."]
    return again, [f"Decided again under {folder.gate}: {again.outcome}.", *again.reasons]


def served_models(results: "Results", name: str) -> str | None:
    """The models that really served a variant's replies, with a local one's revision."""
    served = results.rows.loc[results.rows["variant"] == name, "served_model"]
    return ", ".join(sorted(set(served.dropna()))) or None


def summarise(verdict: "Verdict", folder: Folder) -> tuple[Record, Record]:
    """A verdict's entry in a release's evidence, and the challenger's means."""
    results: Any = verdict.results
    variant, baseline = challenger(verdict), results.variants.get(verdict.baseline)
    rows = results.rows[results.rows["variant"] == verdict.challenger]
    versions = results.rows.loc[results.rows["variant"] == verdict.baseline, "version"]
    entry = {
        "kind": "offline",
        "outcome": verdict.outcome,
        **verdict.evidence,
        "baseline_version": next(iter(versions.dropna()), None),
        "baseline_hash": baseline and baseline.hash,
        "cases_hash": results.cases.hash,
        "cases_date": results.cases.date,
        **Suite(folder).locate(results.cases),
        "scorers": dict(results.scorers),
        "served_model": served_models(results, verdict.challenger),
        "measured_at": min(rows["served_at"].dropna(), default=None),
        "corpus_changed": corpus_changed(variant) or None,
        "run_id": results.run_id,
    }
    board = results.leaderboard().to_frame().set_index("variant").loc[verdict.challenger]
    board = board.rename({"mean": results.metrics[0]})
    means = {name: board[name] for name in (*results.metrics, *USAGE) if name in board}
    means["failure_rate"] = rows["error"].notna().mean()
    return _known(entry), _known(means)


def predates_rollback(verdict: "Verdict", history: Sequence[Record]) -> bool:
    """Whether any of the challenger's replies is older than the rollback that removed it."""
    removed = [str(move.get("at")) for move in history if is_removal(move)]
    if not removed or verdict.results is None:
        return False
    rows = verdict.results.rows
    served = rows.loc[rows["variant"] == verdict.challenger, "served_at"].dropna()
    return bool((served <= removed[-1]).any())


def _known(figures: Record) -> Record:
    return {key: value for key, value in storable(figures).items() if value is not None}
