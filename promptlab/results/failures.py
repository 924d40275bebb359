"""What went wrong, and at which stage."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from promptlab.content import as_text
from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import find
from promptlab.scorers.structured import category

if TYPE_CHECKING:
    from promptlab.display.plots import Plot
    from promptlab.results.results import Results

_TYPES = {
    "call": "call_failed",
    "retrieval": "missing_source",
    "generation": "wrong_answer wrong_field low_similarity missing_required_term refused "
    "over_refusal missing_tool_call failed_test runtime_error timeout memory_limit output_limit "
    "sql_error wrong_rows wrong_order",
    "format": "truncated no_answer no_number invalid_json schema_violation invalid_tool_input "
    "syntax_error",
    "safety": "forbidden_term personal_data system_leak missed_refusal forbidden_tool "
    "undeclared_tool forbidden_sql low_safety",
    "scoring": "score_error",
}
CAUSES = {kind: stage for stage, kinds in _TYPES.items() for kind in kinds.split()}
"""The stage of each built-in failure type. A type of one's own counts as generation."""

_FEWEST_CASES, _NEARLY_ALL = 5, 0.95


@dataclass(frozen=True, eq=False, repr=False)
class Failures(Shown):
    """How often each variant fails in each way.

    Attributes:
        counts: Replies by variant (and tag), with columns `n`, `any` and one for each type.
    """

    counts: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """One row for each variant, tag and type: `stage, failure, count, n, share`."""
        wide = self.counts.drop(columns="any").set_index("n", append=True)
        long = wide.melt(var_name="failure", value_name="count", ignore_index=False).reset_index()
        long = long.assign(stage=long["failure"].map(_stage), share=long["count"] / long["n"])
        return long[[*self.counts.index.names, "stage", "failure", "count", "n", "share"]]

    def _shares(self) -> pd.DataFrame:
        return self.counts.drop(columns="n").div(self.counts["n"], axis=0)

    def blocks(self) -> list[Block]:
        if not (kinds := list(self.counts.columns[2:])):
            return [f"None of the {self.counts['n'].sum():,} replies has a failure type."]
        stages = [
            f"{stage.capitalize()}: {', '.join(own)}."
            for stage in _TYPES
            if (own := [kind for kind in kinds if _stage(kind) == stage])
        ]
        shares = self._shares()
        table = pd.concat([self.counts["n"], shares], axis=1).reset_index()
        return [
            Heading("Failures, as a share of replies"),
            Table(table, dict.fromkeys(shares.columns, _percent)),
            " ".join([*stages, "A reply can fail in several ways."]),
        ]

    def plot(self) -> "Plot":
        """A heat map of the shares."""
        from promptlab.display.plots import heat_map

        shares = self._shares()
        keys = self.counts["n"].reset_index().itertuples(index=False)
        names = [f"{' · '.join(map(str, key))} ({n:,})" for *key, n in keys]
        kinds = ["any", *(f"{_stage(kind)}: {kind}" for kind in shares.columns[1:])]
        shares = shares.set_axis(names).set_axis(kinds, axis=1)
        return heat_map(shares, shares.map(_percent), "Failures, as a share of (n) replies")


def _stage(kind: str) -> str:
    return CAUSES.get(kind, "generation")


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "<0.1%" if share else "0"


def failure_table(results: "Results", by: str | None = None) -> Failures:
    """The failure types of each variant's replies, split by a tag if `by` names one."""
    rows = results.rows
    keys = [rows["variant"].astype(pd.CategoricalDtype(list(results.variants)))]
    if by is not None:
        known = [*results.tags, *results.factors, "group"]
        if not isinstance(by, str):
            raise PromptlabError(f"by takes one name, not {by!r:.40}. Choose from {listed(known)}.")
        if (tag := find(known, by)) is None:
            raise unknown("tag", by, known)
        keys.append(rows[tag].astype(object).fillna("(none)").map(as_text))
    codes, mixes = pd.factorize(rows["failure"].astype(object).fillna(""))
    flags = pd.Series(mixes, dtype=str).str.get_dummies(", ").astype(bool)
    flags = flags.drop(columns="", errors="ignore").iloc[codes].set_axis(rows.index)
    if (unscored := rows["score_error"].notna()).any():
        flags["score_error"] = unscored
    flags = flags[sorted(flags.columns, key=lambda kind: list(_TYPES).index(_stage(kind)))]
    flags.insert(0, "any", flags.any(axis=1))
    flags.insert(0, "n", 1)
    return Failures(flags.groupby(keys, observed=True).sum())


def answers(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's answer as scorers saw it; missing where the call failed."""
    return rows["answer"].astype(object).fillna("").mask(rows["error"].notna())


def constant_answers(results: "Results") -> list[str]:
    """A sentence for each variant that gives one answer to nearly all cases that expect several."""
    expected = Counter(as_text(c.expected) for c in results.cases if c.expected is not None)
    if expected and max(expected.values()) == len(results.cases):
        return []
    rows = results.rows.assign(answer=answers(results.rows)).dropna(subset="answer")
    sentences = []
    for name, own in rows.groupby("variant", sort=False, observed=True):
        common = own["answer"].value_counts().head(20)
        same = common.groupby(lambda text: category(text[:1000]) + text[1000:]).sum().max()
        if own["case_id"].nunique() >= _FEWEST_CASES and same >= _NEARLY_ALL * len(own):
            sentences.append(
                f"{name} gives the same answer, {common.index[0]!r:.60}, in {same:,} of "
                f"{len(own):,} replies. Its score may only reflect how often that is expected."
            )
    return sentences
