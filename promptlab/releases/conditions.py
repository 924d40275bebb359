"""What a release must show to enter a stage, by the `stages` section of gate.yaml."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from promptlab.errors import unknown
from promptlab.releases.folder import Folder
from promptlab.releases.load import Release, measured
from promptlab.releases.records import STAGES, Record, storable
from promptlab.validation import Kinds, checked
from promptlab.values.gate import INCONCLUSIVE, PROMOTE, REJECT, read_gate, read_section
from promptlab.values.retriever import Retriever
from promptlab.values.variant import Variant

_CONDITIONS: Kinds = {
    "verdict": bool, "live": bool, "after": str, "min_cases": int, "max_age_days": int,
}  # fmt: skip
_DECIDE = "Run it beside the release in production, then decide and export that verdict."
MEASURE_AGAIN = (
    "Replies from before the rollback are void, cached ones too. Run it beside the release in "
    "production with fresh=True (--fresh), then decide and export that verdict."
)


def read_conditions(folder: Folder) -> dict[str, Record]:
    """Each stage's conditions. Staging and production need a verdict unless told otherwise."""
    place = f"stages of {folder.gate}"
    given = checked(read_section(folder.gate, "stages"), dict.fromkeys(STAGES, dict), place)
    found = {
        stage: {"verdict": stage in ("staging", "production")}
        | checked(given.get(stage, {}), _CONDITIONS, f"{stage} in {place}")
        for stage in STAGES
    }
    for conditions in found.values():
        if conditions.get("after", "draft") not in STAGES:
            raise unknown("stage", conditions["after"], STAGES, place)
    return found


def corpus_changed(variant: Variant) -> bool:
    """Whether a corpus differs now from the one that the variant's content pins."""
    sources = (variant.retriever, variant.examples)
    return any(isinstance(each, Retriever) and each.corpus_changed() for each in sources)


def by_own_gate(folder: Folder, evidence: Mapping[str, Any]) -> bool:
    """Whether a verdict was reached under the prompt's gate.yaml, if it has one."""
    if not folder.gate.exists():
        return True
    return bool(evidence.get("gate") == storable(read_gate(folder.gate).content))


def unmet(release: Release, stage: str, production: Release | None) -> str | None:
    """Why a release may not enter a stage, with the remedy; None if it may."""
    conditions = read_conditions(release.folder)[stage]
    if conditions.get("after", release.status) != release.status:
        return f"gate.yaml asks that it be in {conditions['after']} first. Promote it there."
    if conditions["verdict"] and (cause := _unproven(release, production, conditions)):
        return cause
    live = [each for each in release.verdicts(live=True) if _counts(each, production)]
    outcome = live[-1].get("outcome") if live else None
    if conditions["verdict"] and live and outcome not in (PROMOTE, INCONCLUSIVE):
        why = live[-1].get("reason") or measured(live[-1])  # a rule may fail while its metric wins
        return f"it failed on live traffic. {why} Mend it and export a new version."
    if conditions.get("live") and production and outcome != PROMOTE:
        return (
            f"gate.yaml asks for a passing live verdict against {production.version}, and it has "
            "none. Roll it out to a share of traffic, and record the verdict with promptlab watch."
        )
    return None


def _counts(evidence: Mapping[str, Any], production: Release | None) -> bool:
    against = production is None or evidence.get("baseline_hash") == production.hash
    return against and not evidence.get("void")


def _unproven(release: Release, production: Release | None, conditions: Record) -> str | None:
    offline = release.verdicts()
    if not offline:
        return f"it has no verdict for exactly this content. {_DECIDE}"
    standing = [each for each in offline if _counts(each, production)]
    if not standing and offline[-1].get("void"):
        return f"a rollback voided its evidence. {MEASURE_AGAIN}"
    if not standing:
        version = production.version if production else ""
        return f"its verdict is not against {version}, which is in production now. {_DECIDE}"
    last = standing[-1]
    if last.get("outcome") != PROMOTE:
        remedy = "Mend it" if last.get("outcome") == REJECT else "Measure it on more cases"
        return f"its latest verdict did not pass. {measured(last)} {remedy}, and decide again."
    # A pass on other cases does not answer a rejection.
    for each in {each.get("cases_hash"): each for each in standing}.values():
        if each.get("outcome") == REJECT:
            return f"it was rejected on other cases. {measured(each)} Decide on those again."
    if not by_own_gate(release.folder, last):
        return (
            f"its verdict was not reached under {release.folder.gate} as that stands now. "
            "Decide again with that gate, and export the verdict."
        )
    if last.get("corpus_changed") or corpus_changed(release):
        return (
            "its corpus is not the one that it pins, so the verdict is for other content. Restore "
            "the corpus, or measure and export a variant with a new retriever."
        )
    if last.get("n", 0) < conditions.get("min_cases", 0):
        least = conditions["min_cases"]
        return f"gate.yaml asks for {least} cases, and its verdict has {last.get('n')}. {_DECIDE}"
    if (most := conditions.get("max_age_days")) is not None:
        day = str(last.get("measured_at", ""))[:10]
        if day < date.fromordinal(max(1, date.today().toordinal() - most)).isoformat():
            return f"its replies are over {most} days old. Run again with fresh=True and export."
    return None
