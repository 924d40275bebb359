"""The rules of `check` that call a model: regression against production, and drift."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from promptlab.analysis.compare import compare
from promptlab.analysis.scores import Scores
from promptlab.analysis.sheet import Sheet
from promptlab.ci.report import CRASH, REGRESSION, WARNING, Finding
from promptlab.display import number
from promptlab.errors import PromptlabError
from promptlab.releases.evidence import served_models
from promptlab.releases.load import Release
from promptlab.releases.suite import Suite
from promptlab.results.results import Results
from promptlab.running.run import run
from promptlab.values.cases import Cases
from promptlab.values.gate import PASS, Gate, gate_or_default
from promptlab.values.variant import Variant

_ROUNDING = 1e-6  # evidence keeps six digits


@dataclass(frozen=True)
class Bench:
    """Runs one prompt's releases on its suite."""

    suite: Suite
    scorers: Sequence[Any]
    fresh: bool

    @property
    def _gate(self) -> Gate:
        return gate_or_default(self.suite.folder.gate)

    def regressions(
        self, candidates: Sequence[Release], production: Release | None, tier: str
    ) -> Iterator[Finding]:
        """Each candidate, on its own model and each fallback, against production."""
        own = [[each.replace(name=each.ref), *self.suite.fallbacks(each)] for each in candidates]
        variants = list(dict.fromkeys(variant for group in own for variant in group))
        for name, cases in self.suite.tier(tier).items():
            rule, baseline = f"{tier} tier on {name}", production
            if production and production not in candidates and not _takes(production, cases):
                baseline, cause = None, "It takes other inputs, so there is no baseline."
                yield Finding(production.ref, rule, WARNING, cause)
            first = [baseline.replace(name=f"production {baseline.ref}")] if baseline else []
            results = self._run(first + [each for each in variants if each not in first], cases)
            yield from (gaps := list(_gaps(results, rule)))
            if gaps:
                continue
            if len(results.variants) > len(first) > 0:
                yield from self._falls(results, rule)
            else:
                yield from self._floors(results, rule, held=name in self.suite.tier("regression"))

    def _falls(self, results: Results, rule: str) -> Iterator[Finding]:
        for metric, tolerance in self._tolerances(results, self._gate.metric).items():
            for row in compare(results, metric).to_frame().to_dict("records"):
                worse = self._worse(results, metric, row["diff"]) > tolerance + _ROUNDING
                message = (
                    f"{metric} {number(row['mean'])} against {number(row['baseline_mean'])} for "
                    f"{results.baseline} on {row['n']} cases: {number(row['diff'], '+')} (interval "
                    f"{number(row['low'], '+')} to {number(row['high'], '+')}), "
                    f"{'past' if worse else 'within'} the tolerance of {tolerance:g}."
                )
                yield Finding(row["variant"], rule, REGRESSION if worse else PASS, message)

    def _floors(self, results: Results, rule: str, *, held: bool) -> Iterator[Finding]:
        """With nothing to compare with, the gate's floors are all there is to meet."""
        floors = self._gate.floors if held else {}
        for metric in {**self._tolerances(results, self._gate.metric), **floors}:
            for name, mean in _means(results, metric).items():
                floor = floors.get(metric, -math.inf)
                limit = f"its floor is {floor:g}" if metric in floors else "it has no floor"
                message = f"{metric} {number(mean)} on {len(results.cases)} cases; {limit}."
                yield Finding(name, rule, PASS if mean >= floor else REGRESSION, message)

    def drift(self, release: Release) -> Iterator[Finding]:
        """A release's scores now, against its evidence, on the cases of that evidence."""
        kept = release.verdicts()
        if not release.metrics:
            yield Finding(release.ref, "drift", WARNING, "It has no evidence to compare with.")
            return
        evidence = kept[-1] if kept else {}
        same = self.suite.cases_of(evidence)
        if not (cases := same or next(iter(self.suite.tier("regression").values()), None)):
            raise PromptlabError(f"The cases that {release.ref} was measured on are not in evals/.")
        results = self._run([release.replace(name=release.ref)], cases)
        yield from (gaps := list(_gaps(results, "drift")))
        if gaps:
            return
        served = served_models(results, release.ref)
        if evidence.get("served_model", served) != served:
            message = f"It was measured on {evidence['served_model']}, and is served by {served}."
            yield Finding(release.ref, "served model", WARNING, message)
        main = evidence.get("metric", self._gate.metric)
        for metric, tolerance in self._tolerances(results, main).items():
            then, mean = release.metrics.get(metric), _means(results, metric)[release.ref]
            if not isinstance(then, int | float):
                yield Finding(release.ref, "drift", WARNING, f"It has no {metric} on record.")
                continue
            fall = self._worse(results, metric, mean - then)
            level = WARNING if abs(fall) > tolerance + _ROUNDING or not same else PASS
            if fall > tolerance + _ROUNDING:
                level = REGRESSION if same else CRASH
            message = (
                f"{metric} is {number(mean)} on {len(cases)} cases, and {number(then)} on record; "
                f"the tolerance is {tolerance:g}."
            )
            doubt = " The record may be for other cases, so drift cannot be told from that."
            yield Finding(release.ref, "drift", level, message + ("" if same else doubt))

    def _run(self, variants: list[Variant], cases: Cases) -> Results:
        options = {key: self.suite.settings.get(key) for key in ("repeats", "budget_usd")}
        return run(variants, cases, self.scorers, fresh=self.fresh, log=False, **options)  # type: ignore[arg-type]

    def _tolerances(self, results: Results, main: str | None) -> dict[str, float]:
        return self.suite.tolerances(main or results.metrics[0])

    def _worse(self, results: Results, metric: str, change: float) -> float:
        gate, sheet = self._gate, Sheet(results)
        stated = gate.higher_is_better if metric == (gate.metric or results.metrics[0]) else None
        return -Scores(sheet, sheet.metric(metric), stated).sign * change


def _means(results: Results, metric: str) -> dict[str, float]:
    sheet = Sheet(results)
    by_case = Scores(sheet, sheet.metric(metric)).by_case
    if np.isnan(by_case).all(axis=1).any():
        raise PromptlabError(f"No case was scored on {metric}. Check the cases and the scorers.")
    return dict(zip(sheet.names, np.nanmean(by_case, axis=1).tolist(), strict=True))


def _gaps(results: Results, rule: str) -> Iterator[Finding]:
    """A failed call or scorer is no regression, and no pass either."""
    rows = results.rows.assign(cause=results.rows["error"].fillna(results.rows["score_error"]))
    for name, causes in rows.groupby("variant", sort=False)["cause"]:
        if failed := causes.dropna().tolist():
            message = f"{len(failed)} of {len(causes)} replies have no score: {failed[0]:.200}"
            yield Finding(str(name), rule, CRASH, message)


def _takes(release: Release, cases: Cases) -> bool:
    try:
        for case in cases:
            release.renderer.values(case.inputs, case.id)
    except PromptlabError:
        return False
    return True
