"""The check for CI: validate every prompt, and measure those that changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from promptlab.ab.rules import read_policy
from promptlab.ci.changes import Changes, rules_hash
from promptlab.ci.lint import LIVE, declared, lint_cases, lint_data, lint_release
from promptlab.ci.report import CRASH, INVALID, WARNING, Finding, Report
from promptlab.content import plain
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.releases.conditions import read_conditions
from promptlab.releases.diff import diff
from promptlab.releases.folder import Folder, prompt_names
from promptlab.releases.load import Release, every_release
from promptlab.releases.package import SOURCE
from promptlab.releases.records import VERSION
from promptlab.releases.suite import TIERS, Suite
from promptlab.store.root import find_root
from promptlab.values.gate import PASS


def check(
    names: Sequence[str] = (),
    *,
    since: str | None = None,
    every: bool = False,
    tier: str | None = None,
    fresh: bool = False,
    strict: bool = False,
) -> Report:
    """Validate prompts, by default all. Without `since`, `every`, `tier` or `fresh`, call no model.

    Args:
        since: A git ref. Prompts that changed since are run against production as it was then.
        every: Run each prompt, changed or not, and compare live releases with their evidence.
        tier: smoke, regression (the default) or full.
        fresh: Ask the model again, past the cache.
        strict: Fail on warnings too.
    """
    if tier not in (None, *TIERS):
        raise unknown("tier", tier, TIERS)
    root = find_root()
    if not (names := names or prompt_names(root)):
        raise PromptlabError(f"{root} has no prompts to check. Run this in a lab.")
    changes = Changes.since(root, since) if since else None
    findings: list[Finding] = []
    for name in names:
        prompt = _Prompt(Folder.of(name, root))
        try:
            findings += prompt.validate(changes)
        except PromptlabError as error:
            findings.append(Finding(name, "files", INVALID, str(error)))
            continue
        # A prompt that holds a secret or personal data must not be sent anywhere.
        if prompt.sendable and (prompt.changed or every or (not since and (tier or fresh))):
            try:
                for finding in prompt.measure(tier or "regression", fresh, every or fresh):
                    findings.append(finding)
            except PromptlabError as error:
                findings.append(Finding(name, "run", CRASH, str(error)))
    return Report(findings, strict)


@dataclass
class _Prompt:
    """One prompt under check. `baseline` is production, as it was before any changes."""

    folder: Folder
    current: list[Release] = field(default_factory=list)
    candidates: list[Release] = field(default_factory=list)
    baseline: Release | None = None
    changed: bool = False
    sendable: bool = True

    def validate(self, changes: Changes | None) -> list[Finding]:
        name, self.suite = self.folder.name, Suite(self.folder)
        found = list(self._files())
        self.baseline = _production(self.current)
        frozen = {each.hash for each in self.current if each.status != SOURCE}
        self.candidates = [
            each
            for each in self.current
            if each.status in ("review", "staging") or each.hash not in frozen
        ]
        if changes:
            found += self._against(changes)
        tools = {tool for each in self.current for tool in declared(each)}
        for each in self.current:
            stored = plain(each.content) | {k: v for k, v in each.record.items() if k != "examples"}
            found += lint_data(each.ref, stored, self.suite)
            if each.status != "archived":
                rival = self.baseline if each in self.candidates else None
                found += lint_release(each, rival, self.suite, tools)
        for key, cases in self.suite.sets.items():
            found += lint_cases(key, cases, self.suite)
        self.sendable = not any(each.rule in ("secrets", "personal data") for each in found)
        broken = {each.subject for each in found if each.rule == "variables"}
        self.candidates = [each for each in self.candidates if each.ref not in broken]
        if all(each.level != INVALID for each in found):
            sizes = (
                f"Releases: {len(self.current)}. Cases: {sum(map(len, self.suite.sets.values()))}."
            )
            found.append(Finding(name, "files", PASS, sizes))
        return found

    def _files(self) -> Iterator[Finding]:
        folder = self.folder
        # Each refuses a gate.yaml that is wrong in its own sections.
        rules_hash(folder), read_conditions(folder), read_policy(folder.gate)
        for version, each in every_release(folder):
            if isinstance(each, Release):
                self.current.append(each)
                self.suite.fallbacks(each)
            else:
                yield Finding(f"{folder.name}@{version}", "files", INVALID, str(each))
        if "scorers" in self.suite.settings:
            self.suite.scorers(())
        for path in folder.path.glob("v[0-9]*.y*ml"):
            if not VERSION.fullmatch(path.name[1:].removesuffix(".yaml")):
                advice = "is never loaded. Name it vMAJOR.MINOR.PATCH.yaml."
                yield Finding(folder.name, "files", INVALID, f"{path.name} {advice}")
        if len(served := [r.version for r in self.current if r.status == "production"]) > 1:
            advice = f"Promote {served[0]} again to archive the others."
            yield Finding(folder.name, "stages", WARNING, f"In production: {served}. {advice}")

    def _against(self, changes: Changes) -> Iterator[Finding]:
        folder = self.folder
        profiles = [r.content.get(key) for r in self.current for key in ("retriever", "examples")]
        corpora = [each.get("corpus") for each in profiles if isinstance(each, dict)]
        paths = [folder.path, *(folder.root / each for each in corpora if isinstance(each, str))]
        self.changed = any(map(changes.touch, paths))
        if not self.changed:
            self.candidates = []
            return
        before, rules = changes.before(folder)
        # With only a package, that package is what `load` served.
        self.baseline = _production(before) or next((r for r in before if len(before) == 1), None)
        if self.baseline and self.baseline.status not in ("production", SOURCE):
            self.baseline = None
        known = {(each.hash, each.status) for each in before}
        self.candidates = [
            each
            for each in self.current
            if each.status != "archived"
            and (each.hash, each.status) not in known
            and each != self.baseline
        ]
        production = _production(self.current)
        if production is None and _production(before):
            message = "It no longer has a production release that loads. Restore or promote one."
            yield Finding(folder.name, "stages", INVALID, message)
        moves = production.record["history"] if production else []
        # Going back usually scores lower, and must not be held up for that.
        restored = moves and moves[-1].get("action") == "rollback" and production in before
        if production and restored and production in self.candidates:
            self.candidates.remove(production)
            self.baseline = production
            message = "A rollback restored it, so it is not held to the release that it replaced."
            yield Finding(production.ref, "rollback", WARNING, message)
        earlier = {each.ref: each for each in before if each.status != SOURCE}
        for each in self.current:
            if (old := earlier.get(each.ref, each)).hash != each.hash:
                level = INVALID if "format" in {*old.record, *each.record} else WARNING
                message = "Its content changed under the same version. Give the change its own."
                yield Finding(each.ref, "edited release", level, message)
        edited = [path.name for path in self.suite.files.values() if changes.touch(path)]
        if before and edited and self.candidates:
            message = f"{listed(edited)} changed together with the prompt. Review each apart."
            yield Finding(folder.name, "cases changed", WARNING, message)
        if rules not in (None, rules_hash(folder)):
            message = "gate.yaml changed, and this check used the new rules. Review them."
            yield Finding(folder.name, "rules changed", WARNING, message)
        for each in self.candidates:
            if self.baseline and (warning := diff(self.baseline, each).warning):
                yield Finding(each.ref, "several changes", WARNING, warning)

    def measure(self, tier: str, fresh: bool, drift: bool) -> Iterator[Finding]:
        from promptlab.ci.bench import Bench

        live = [each for each in self.current if each.status in LIVE]
        measured = [each for each in live if each.metrics] if drift else []
        if not self.suite.sets:
            kept = [e for each in [*self.candidates, *live] for e in each.evidence[::-1]]
            cases = next(filter(None, map(self.suite.cases_of, kept)), None)
            untested = self.changed and self.candidates and self.baseline
            if cases and untested:
                self.suite.sets = {"the cases of its evidence": cases}
            else:
                message = "It has no cases to run. Put some in evals/golden.v1.jsonl."
                yield Finding(self.folder.name, "run", CRASH if untested else WARNING, message)
                if not (cases and measured):
                    return
        bench = Bench(self.suite, self.suite.scorers([*self.candidates, *live]), fresh)
        production = _production(self.current)
        # With no new content, production itself meets the cases, the corpus and its fallbacks.
        subjects = self.candidates or ([production] if production else [])
        if self.candidates or not measured or "fallback_models" in self.suite.settings:
            yield from bench.regressions(subjects, self.baseline, tier) if subjects else ()
        for each in live if drift else ():
            yield from bench.drift(each)


def _production(releases: Sequence[Release]) -> Release | None:
    return next((each for each in releases if each.status == "production"), None)
