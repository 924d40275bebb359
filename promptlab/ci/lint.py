"""The rules of `check` that call no model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from promptlab.ci.report import INVALID, WARNING, Finding
from promptlab.content import plain
from promptlab.errors import PromptlabError, listed
from promptlab.models.providers import model_for
from promptlab.privacy.personal import find_personal
from promptlab.privacy.secrets import find_secret, placed_texts
from promptlab.releases.conditions import corpus_changed, read_conditions
from promptlab.releases.load import Release
from promptlab.releases.suite import Suite
from promptlab.store.root import git
from promptlab.values.cases import Cases
from promptlab.values.gate import PROMOTE
from promptlab.values.schema import violation_finder

LIVE = ("staging", "production")
_CODE = r"`(\w+)(?:\(\))?`|\b([A-Za-z]\w*_\w+)"
_TOOL_NAMED = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"(?:{_CODE}) ?(?:tool\b|도구|툴|[을를] 호출)",
        rf"\b(?:call|invoke|tool:?|tool (?:named|called)) (?:the )?(?:{_CODE})",
    )
]
_CAPS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_BANS = re.compile("required|forbid|den[iy]|block")


def lint_release(
    release: Release, production: Release | None, suite: Suite, tools: set[str]
) -> Iterator[Finding]:
    """What is wrong with a release. `tools` are those that any release of the prompt declares."""
    grave = INVALID if release.status in (*LIVE, "source") else WARNING
    rules = [
        ("variables", INVALID, _variables(release, suite)),
        ("tools", INVALID, _undeclared_tools(release, tools)),
        ("parameters", WARNING, _parameters(release, suite)),
        ("corpus", grave, _corpus(release)),
        ("evidence", INVALID, _evidence(release)),
        ("stale cases", WARNING, _stale_evidence(release, suite)),
        ("rollback", WARNING, _rollback(release)),
        ("tool rights", WARNING if release.record.get("risk") else INVALID,
         _tool_rights(release, production)),
    ]  # fmt: skip
    for rule, level, messages in rules:
        yield from (Finding(release.ref, rule, level, message) for message in messages)


def lint_data(subject: str, rows: Mapping[str, Any], suite: Suite) -> Iterator[Finding]:
    """Secrets and personal data, by their place and kind. The values are never repeated."""
    if secret := find_secret(rows):
        yield Finding(subject, "secrets", INVALID, f"{secret}. Revoke it, and take it out.")
    allowed = set(map(str, suite.settings.get("not_personal", ())))
    found = dict.fromkeys(
        f"{place} ({kind})"
        for place, text in placed_texts(
            {key: rows[key] for key in ("examples", "cases") if key in rows}
        )
        for kind, match in find_personal(text)
        if kind != "api_key" and match not in allowed
    )
    if found:
        advice = "Replace it or, if it is made up, list it under check.not_personal in gate.yaml."
        yield Finding(subject, "personal data", INVALID, f"Found in {listed(found)}. {advice}")


def lint_cases(name: str, cases: Cases, suite: Suite) -> Iterator[Finding]:
    """What is wrong with one of a prompt's case sets."""
    subject, path = f"{suite.folder.name} {name} cases", str(suite.files[name])
    yield from lint_data(subject, {"cases": {case.id: case.record() for case in cases}}, suite)
    # A checkout dates every file today, so git knows better, unless the file has been edited.
    edited = git(suite.folder.root, "status", "--porcelain", "--", path)
    day = not edited and git(suite.folder.root, "log", "-1", "--format=%as", "--", path)
    age = (date.today() - date.fromisoformat(day or cases.date)).days
    if age > suite.settings["max_age_days"]:
        message = f"They have not changed for {age} days. Add cases from recent traffic."
        yield Finding(subject, "stale cases", WARNING, message)


def _variables(release: Release, suite: Suite) -> Iterator[str]:
    try:
        for key in ("input_schema", "output_schema"):
            violation_finder(release.content.get(key, {}), key)
        known = (release.input_schema or {}).get("properties", release.variables)
        if extra := [name for name in release.variables if name not in (*known, "context")]:
            yield f"The template uses {listed(extra)}, which the input schema lacks. Add it."
            return
        required = (release.input_schema or {}).get("required", ())
        if unsent := [name for name in required if name not in release.variables]:
            yield f"The input schema requires {listed(unsent)}, which is never sent. Remove it."
            return
        if release.retriever and not release.renderer.has_context:
            corpus = release.retriever.profile.get("corpus")
            if isinstance(corpus, str) and (release.folder.root / corpus).is_dir():
                yield "It has a retriever, but no {context} to put the passages in. Add it."
        for name, cases in suite.sets.items() if release.status in (*LIVE, "source") else ():
            for case in cases:
                release.renderer.values(case.inputs, f"{name} case {case.id!r}")
    except PromptlabError as error:
        yield str(error)


def _parameters(release: Release, suite: Suite) -> Iterator[str]:
    """What a hosted model would refuse. Other models may not be installed where this runs."""
    for variant in (release, *suite.fallbacks(release)):
        try:
            if str(variant.model).startswith(("anthropic:", "openai:")):
                model_for(variant).check(variant)
        except PromptlabError as error:
            yield f"Every call would fail. {error}"


def declared(release: Release) -> dict[str, Any]:
    """A release's tools, by name."""
    return {str(tool.get("name")): tool for tool in release.tools or () if isinstance(tool, dict)}


def _undeclared_tools(release: Release, tools: set[str]) -> Iterator[str]:
    text = "\n".join(template.text for _, template in release.renderer.turns)
    named = {m[1] or m[2] for pattern in _TOOL_NAMED for m in pattern.finditer(text)}
    named |= {word for word in re.findall(r"\w+", text, re.ASCII) if "_" in word and word in tools}
    if missing := sorted(named - {*declared(release), *release.variables}):
        yield f"The text names the tool {listed(missing)}, which is not declared. Add it to tools."


def _corpus(release: Release) -> Iterator[str]:
    if corpus_changed(release):
        yield (
            "Its corpus has changed since it was measured. Restore the corpus, or measure and "
            "export release.replace(retriever=release.retriever.replace())."
        )


def _evidence(release: Release) -> Iterator[str]:
    if release.status != "production" or "format" not in release.record:
        return
    passed = any(
        each.get("outcome") == PROMOTE for each in release.verdicts() if not each.get("void")
    )
    moves = [move.get("action") for move in release.record["history"]]
    entered = [action for action in moves if action not in ("displace", "rollback")]
    waived = (
        entered[-1:] == ["override"] and release.record["history"][-1].get("to") == "production"
    )
    if not passed and not waived and read_conditions(release.folder)["production"]["verdict"]:
        yield (
            "It is in production with neither a passing verdict nor an override. Set its status "
            "back, and use promptlab promote."
        )


def _stale_evidence(release: Release, suite: Suite) -> Iterator[str]:
    kept = [each for each in release.evidence if "cases_file" in each]
    if kept and release.status in LIVE and suite.cases_of(kept[-1]) is None:
        yield f"{kept[-1]['cases_file']} has changed since it was measured. Measure it again."


def _rollback(release: Release) -> Iterator[str]:
    target = release.rollback_to
    if release.status == "production" and target and not release.folder.file(target).exists():
        yield f"Its rollback target, {target}, has no file. Restore that from git."


def _tool_rights(release: Release, production: Release | None) -> Iterator[str]:
    if production is None or (release.status == "production" and release == production):
        return
    old, new = (
        plain({"tools": declared(each), "guardrails": each.guardrails or {}})
        for each in (production, release)
    )
    wider = [f"tools.{name}" for name in new["tools"] if name not in old["tools"]]
    for name in new["tools"].keys() & old["tools"].keys():
        wider += _wider(old["tools"][name], new["tools"][name], f"tools.{name}")
    wider += _wider(old["guardrails"], new["guardrails"], "guardrails")
    if wider:
        risk = release.record.get("risk")
        advice = f"Its stated risk: {risk}" if risk else "Narrow them, or state the release's risk."
        yield f"It may do more than {production.version}: {listed(sorted(wider))}. {advice}"


def _wider(old: Any, new: Any, place: str) -> list[str]:
    """Where a tool or a policy allows more than it did. A change of unknown sense counts."""
    key = place.rpartition(".")[2]
    if old == new or (key in ("description", "title") and isinstance(old or new, str)):
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        names = new if key == "properties" else old | new  # an argument that is gone is no right
        return [at for n in names for at in _wider(old.get(n), new.get(n), f"{place}.{n}")]
    if old is None:  # a new rule narrows; a new argument or permission does not
        rule = key in (*_CAPS, *_FLOORS, "enum", "const", "pattern") or _BANS.search(key)
        narrower = bool(rule) or new is False or place.startswith("guardrails.")
    elif isinstance(old, list) and isinstance(new, list):
        narrower = _within(old, new) if _BANS.search(key) else _within(new, old)
    elif all(type(value) in (int, float) for value in (old, new)):
        narrower = new > old if key.startswith(("min", "exclusiveMin")) else new < old
    else:
        narrower = key == "additionalProperties" and new is False
    return [] if narrower else [place]


def _within(part: Sequence[Any], whole: Sequence[Any]) -> bool:
    return all(item in whole for item in part)
