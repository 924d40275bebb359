import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from loopback import failure, message
from release_labs import FIRST, answer, commit, make_lab, rows, shell, shipped, verdict, write

import promptlab as lab
from promptlab.ci.check import check

GOLDEN = Path("prompts/qa/evals/golden.v1.jsonl")
REFUND = {
    "name": "issue_refund",
    "input_schema": {"type": "object", "properties": {"usd": {"type": "number", "maximum": 50}}},
}


@pytest.fixture
def first(server):
    release = make_lab(server)
    commit()
    return release


def found(report, *levels):
    return {(f.level, f.rule) for f in report.findings if f.level in (levels or f.level)} - {
        ("pass", "files")
    }


def test_the_shipped_prompts_pass(root):
    shutil.copytree(
        Path(__file__).parent.parent / "prompts", root / "prompts", copy_function=shutil.copy
    )
    report = check(strict=True)
    assert report.exit_code == 0, report


@pytest.mark.parametrize(
    ("extra", "rule"),
    [
        ("input_schema: {properties: {question: {}}}", "variables"),
        ("system: '{tone}'", "variables"),
        ("output_schema: {type: objekt}", "variables"),
        ("system: Call lookup_order first.", "tools"),
        ("system: 먼저 `search` 도구를 쓰세요.", "tools"),
        ("system: Use " + "ghp_" + "a1B2" * 9, "secrets"),
        ("examples: [{q: 010-1234-5678, expected: x}]", "personal data"),
        ("retriever: {corpus: [a text], corpus_hash: abc}", "corpus"),
        ("hash: abc", "files"),
    ],
)
def test_each_fault_is_found_without_a_model(server, extra, rule):
    make_lab()
    assert check().exit_code == 0
    write("prompts/qa/v1.0.0.yaml", f"{FIRST}{extra}\n")
    report = check()
    assert (report.exit_code, found(report)) == (3, {("invalid", rule)})
    assert not server.requests
    assert not re.search("a1B2|1234", repr(report) + report.markdown() + report.junit())


def test_a_setting_that_the_model_refuses_is_found_without_a_call():
    make_lab()
    write("prompts/qa/v1.0.0.yaml", FIRST + "parameters: {temperature: 0}\n")
    assert found(check()) == {("warning", "parameters")}


@pytest.mark.parametrize("rules", ["rollout: {stages: [50, 5]}", "rollback_rules: {error: lots}"])
def test_the_command_reads_the_rules_for_live_traffic(rules):
    make_lab()
    write("prompts/qa/gate.yaml", rules)
    done = shell("check")
    assert (done.returncode, "gate.yaml" in done.stdout) == (3, True)


def test_removing_the_hash_does_not_hide_an_edit(first):
    path = shipped("good {q}").path
    commit()
    write(path, re.sub("(?m)^(format|hash):.*\n", "", path.read_text()).replace("good", "so good"))
    assert ("invalid", "edited release") in found(check(since="main"))


def test_personal_data_in_cases_is_found_and_never_sent(first, server):
    write(GOLDEN, json.dumps({"id": "c", "q": "kim@example.com 1", "expected": "1"}))
    assert found(check(since="main")) == {("invalid", "personal data")}
    assert not server.requests
    write("prompts/qa/gate.yaml", "check: {not_personal: [kim@example.com]}")
    assert check().exit_code == 0


def test_production_needs_evidence_or_an_override(first):
    release = lab.export(first.replace(prompt="two {q}"))
    text = release.path.read_text()
    write(release.path, text.replace("status: draft", "status: production"))
    assert found(check(), "invalid") == {("invalid", "evidence")}
    write(release.path, text)
    lab.promote(release, override="why")
    assert not found(check())


def test_wider_tool_rights_need_a_stated_risk(server):
    make_lab(server)
    production = shipped("Call issue_refund for plain {q}", tools=[REFUND])
    commit()

    def checked(tools, **options):
        path = lab.export(production.replace(tools=tools), **options).path
        report = check(since="main", tier="smoke")
        path.unlink()
        return {f.level for f in report.findings if f.rule == "tool rights"}

    def capped(usd):
        return [json.loads(json.dumps(REFUND).replace("50", str(usd)))]

    assert checked(capped(20)) == checked([REFUND | {"description": "Refunds"}]) == set()
    assert checked(capped(500)) == checked([REFUND, REFUND | {"name": "rm"}]) == {"invalid"}
    assert checked(capped(500), risk="Agreed with finance") == {"warning"}


def test_stale_cases_are_reported(server):
    make_lab(server)
    lab.promote(lab.export(verdict("good {q}", cases=lab.read_cases(GOLDEN).split()[1])))
    write(GOLDEN, GOLDEN.read_text() + json.dumps(rows(90, 1)[0]))
    assert not found(check())  # the measured cases are all still there
    os.utime(GOLDEN, (0, 10**9))
    assert found(check()) == {("warning", "stale cases")}
    write(GOLDEN, GOLDEN.read_text().replace('"expected": "', '"expected": "0'))
    assert "changed since it was measured" in repr(check())
    assert (check().exit_code, check(strict=True).exit_code) == (0, 3)


@pytest.mark.parametrize(("tier", "calls"), [("smoke", 40), ("regression", 80), ("full", 90)])
def test_only_changed_prompts_run_and_tiers_differ_in_size(first, server, tier, calls):
    write("prompts/qa/evals/adversarial.v1.jsonl", "\n".join(map(json.dumps, rows(70, 5))))
    commit()
    assert check(since="main", tier=tier).exit_code == 0
    assert not server.requests
    lab.export(first.replace(prompt="good {q}"))
    assert check(since="main", tier=tier).exit_code == 0
    assert len(server.requests) == calls


def test_a_change_that_promotes_itself_is_still_held_to_the_old_production(first):
    shipped("bad {q}")
    report = check(since="main")
    assert report.exit_code == 1
    assert "0.000 against 0.500 for production qa@1.0.0" in repr(report)
    write("prompts/qa/gate.yaml", "check: {tolerance: 0.5}")
    assert check(since="main").exit_code == 0


@pytest.mark.parametrize(("tokens", "code"), [(5, 0), (500, 1)])
def test_more_tokens_are_a_regression_and_fewer_are_not(first, server, tokens, code):
    write("prompts/qa/gate.yaml", "check: {tolerance: {output_tokens: 10}}")
    commit()

    def reply(body):
        used = tokens if "good" in json.dumps(body) else 50
        return message(body, answer(body), usage={"input_tokens": 10, "output_tokens": used})

    server.reply = reply
    lab.export(first.replace(prompt="good {q}"))
    assert check(since="main").exit_code == code


def test_a_change_with_no_evals_is_run_on_its_evidence_or_not_passed(server):
    first = make_lab(server)
    cases = GOLDEN.rename("cases.jsonl")
    commit()
    lab.export(verdict("bad {q}", first, cases=lab.read_cases(cases)))
    assert check(since="main").exit_code == 1
    cases.unlink()
    assert check(since="main").exit_code == 2


def test_a_rollback_is_no_regression_but_losing_production_is_invalid(first):
    shipped("good {q}")
    commit()
    lab.rollback("qa")
    assert check(since="main").exit_code == 0
    first.path.unlink()
    assert found(check(since="main")) == {("invalid", "stages")}


def test_an_edited_package_is_run_against_its_former_self(server):
    server.reply = lambda body: "Paris" if "few" in str(body["system"]) else "Lyon"
    assert shell("new", "geo").returncode == 0
    commit()
    write("prompts/geo/prompt.md", "Answer.")
    assert check(since="main").exit_code == 1


def test_cases_and_rules_changed_with_the_prompt_are_flagged(first):
    write("prompts/qa/gate.yaml", "check: {tolerance: 0}")
    commit()
    write("prompts/qa/gate.yaml", "check: {tolerance: 0.1}")
    write(first.path, FIRST.replace("plain", "good"))
    write(GOLDEN, "\n".join(map(json.dumps, rows(n=30))))
    rules = {rule for _, rule in found(check(since="main"), "warning")}
    assert rules == {"cases changed", "rules changed", "edited release"}


def test_fallback_models_are_held_to_the_same_tolerance(first, server):
    server.reply = lambda body: "x" if "sonnet" in body["model"] else answer(body)
    write("prompts/qa/gate.yaml", "check: {fallback_models: [claude-sonnet-5-6]}")
    lab.export(first.replace(prompt="good {q}"))
    failed = [f.subject for f in check(since="main").findings if f.level == "regression"]
    assert failed == ["qa@1.1.0 on claude-sonnet-5-6"]


def test_drift_under_the_same_name_shows_only_past_the_cache(first, server):
    holdout = lab.read_cases(GOLDEN).split(0.7)[1]
    lab.promote(lab.export(verdict("good {q}", cases=holdout)))
    server.requests.clear()
    assert found(check(every=True, fresh=True)) == {("pass", "drift")}
    assert len(server.requests) == len(holdout)
    server.reply = lambda body: "drifted"
    assert check(every=True).exit_code == 0
    assert found(check(every=True, fresh=True)) == {("regression", "drift")}


def test_exit_codes_and_reports_tell_a_regression_from_a_crash(first, server):
    def ran():
        done = shell("check", "--since", "main", "--summary", "out.md", "--junit", "out.xml")
        suite = ElementTree.parse("out.xml").find("testsuite")
        return done.returncode, suite.get("failures"), suite.get("errors")

    lab.export(first.replace(prompt="bad {q}"))
    said = "<img src=x> | @all \x1b[2J"
    server.reply = lambda body: (
        failure(400, said) if '"bad 7"' in json.dumps(body) else answer(body)
    )
    assert ran() == (2, "0", "1")
    row = next(line for line in Path("out.md").read_text().split("\n") if "<img" in line)
    assert row.count("|") == 5 and row.endswith("` |") and "\x1b" not in row
    server.reply = answer
    assert ran() == (1, "1", "0")
    assert "- [ ] " in Path("out.md").read_text()
    assert shell("check", "--since", "no-such-branch").returncode == 2
