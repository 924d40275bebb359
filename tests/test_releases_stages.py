import shutil
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from release_labs import make_lab, python, rows, shell, shipped, verdict, write

import promptlab as lab
from promptlab.releases.records import KEYS
from promptlab.releases.stages import add_evidence
from promptlab.tracking.client import connect


@pytest.fixture
def first(server):
    return make_lab(server)


def refused(release, said, to="production"):
    before = lab.load("qa").version
    with pytest.raises(lab.PromptlabError, match=said):
        lab.promote(release, to=to)
    assert lab.load("qa").version == before


def test_from_verdict_to_production_and_back(first):
    write(first.path, "# Typed by hand.\n" + first.path.read_text())
    release = lab.export(verdict("good {q}"), changelog="Ask nicely", risk="Longer")
    assert (release.version, release.status, release.rollback_to) == ("1.1.0", "review", "1.0.0")
    assert release.metrics["exact_match"] == 1
    (evidence,) = release.evidence
    assert (evidence["diff"], evidence["n"], evidence["baseline_hash"]) == (0.5, 40, first.hash)
    assert evidence["cases_hash"] == lab.read_cases(rows()).hash
    log = Path("prompts/qa/CHANGELOG.md").read_text()
    assert all(part in log for part in ("Ask nicely", "Risk: Longer", "+0.500", "target: 1.0.0"))

    for stage in ("staging", "production"):
        assert lab.promote(release, to=stage, reason="It passed").status == stage
    files = {path: path.read_bytes() for path in Path("prompts/qa").glob("*.*")}
    lab.promote(lab.export(verdict("good {q}", first)), to="staging")
    lab.promote(release)
    assert files == {path: path.read_bytes() for path in files}
    assert (lab.load("qa"), lab.load("qa@1.0.0").status) == (release, "archived")

    assert "commit" in repr(lab.rollback("qa", reason="Complaints"))
    assert lab.load("qa").version == "1.0.0"
    assert first.path.read_text().startswith("# Typed by hand.\n")
    moves = [
        (m["to"], m.get("reason")) for m in lab.load("qa").history() if m["version"] == "1.1.0"
    ]
    assert moves[2:] == [("production", "It passed"), ("archived", "Complaints")]
    assert all(move["by"] and move["at"] for move in lab.load("qa").history())
    refused(release, "voided")
    refused(lab.export(verdict("good {q}")), "voided")  # the same replies are no new evidence
    assert lab.promote(lab.export(verdict("good {q}", cases=rows(100)))).version == "1.1.0"


def test_only_replies_made_after_a_rollback_undo_it(first):
    unexported = verdict("good {q}", cases=rows(100))
    lab.promote(lab.export(verdict("good {q}")))
    time.sleep(1)  # replies are dated to the second
    lab.rollback("qa")
    refused(lab.export(unexported), "fresh=True")
    for cases in (rows(n=39), rows(n=41)):  # from the cache, wholly or nearly
        release = lab.export(verdict("good {q}", cases=cases))
        assert "does not count" in repr(release)
        refused(release, "fresh=True")
    assert lab.promote(lab.export(verdict("good {q}", fresh=True))).version == "1.1.0"


def test_a_rollback_never_restores_what_a_rollback_removed(first):
    shipped("good {q}")
    lab.promote(first, override="Back by hand")
    assert lab.rollback("qa").version == "1.1.0"
    with pytest.raises(lab.PromptlabError, match="itself rolled back"):
        lab.rollback("qa")


def test_a_rollback_is_no_way_in_for_a_draft(first):
    lab.export(first.replace(prompt="bad {q}"))
    write(first.path, first.path.read_text() + 'rollback_to: "1.1.0"\n')
    with pytest.raises(lab.PromptlabError, match="never been in production"):
        lab.rollback("qa")


def test_the_prompts_folder_stands_for_its_lab(first, root):
    assert lab.load("qa", root=root / "prompts").path == first.path


def test_a_draft_gains_its_verdict_and_its_notes_in_place(first):
    lab.export(first.replace(prompt="good {q}"), changelog="Ask nicely")
    release = lab.export(verdict("good {q}"), changelog="Other words", risk="Longer")
    assert (release.version, release.status, release.changelog) == ("1.1.0", "review", "Ask nicely")
    assert list(release.record) == [key for key in KEYS if key in release.record]
    log = Path("prompts/qa/CHANGELOG.md").read_text()
    assert (log.count("## "), log.count("Risk: Longer"), log.count("+0.500")) == (1, 1, 1)


@pytest.mark.parametrize("stage", ["staging", "production"])
def test_no_pass_no_promotion(first, stage):
    for prompt in ("plain too {q}", "bad {q}"):
        release = lab.export(verdict(prompt))
        assert release.status == "draft"
        refused(release, "did not pass", stage)
    refused(lab.export(first.replace(prompt="good {q}"), bump="patch"), "no verdict", stage)


def test_another_variants_verdict_does_not_count(first):
    proven = lab.export(verdict("good {q}"))
    other = lab.export(first.replace(prompt="bad {q}"))
    text = proven.path.read_text()
    stolen = text[text.index("evidence:") : text.index("history:")]
    write(other.path, other.path.read_text() + stolen)
    refused("qa@1.2.0", "no verdict for exactly this content")


def test_a_verdict_against_a_baseline_that_left_production_does_not_count(first):
    one, two = lab.export(verdict("good {q}")), lab.export(verdict("so good {q}"))
    lab.promote(one)
    refused(two, r"not against 1\.1\.0")
    alone = lab.decide(lab.run(two, rows(), [lab.scorers.exact_match], log=False))
    refused(lab.export(alone), r"not against 1\.1\.0")


def test_a_first_release_needs_only_the_floors(first):
    write("prompts/new/gate.yaml", "floors: {exact_match: 0.9}\n")

    def exported(prompt):
        variant = lab.Variant(prompt, "claude-haiku-5-5")
        results = lab.run(variant, rows(), [lab.scorers.exact_match], log=False)
        return lab.export(lab.decide(results), name="new")

    refused(exported("plain {q}"), "did not pass")
    assert lab.promote(exported("good {q}")).rollback_to is None
    assert lab.load("new").history()[-1]["action"] == "first release"
    with pytest.raises(lab.PromptlabError, match="no other release"):
        lab.rollback("new")


def test_the_prompts_own_gate_judges(first):
    write("prompts/qa/gate.yaml", "metric: exact_match\n")
    lax = verdict("plain too {q}", gate=lab.Gate(margin=0.4))
    assert lax.outcome == "promote"
    refused(lab.export(lax), "did not pass")
    release = lab.export(verdict("good {q}", gate=lab.Gate(margin=0.4)))
    assert release.status == "review"
    write("prompts/qa/gate.yaml", "min_cases: 500\n")
    refused(release, "Decide again")


def test_a_later_failure_outweighs_a_pass(first, server):
    passed = verdict("good {q}")
    release = lab.export(passed)
    honest = server.reply
    server.reply = lambda body: "x" if "good" in str(body) else honest(body)
    assert len(lab.export(verdict("good {q}", cases=rows(100))).evidence) == 2
    refused(lab.export(passed), "did not pass")
    server.reply = honest
    lab.export(verdict("good {q}", cases=rows(200)))
    refused(release, "rejected on other cases")


def test_evidence_from_a_changed_corpus_does_not_promote_the_pinned_content(first):
    notes = write("notes/a.md", "As it was.")
    draft = lab.export(first.replace(prompt="{context} good {q}", retriever=lab.BM25("notes")))
    write(notes, "As it is now.")
    variants = [first, lab.load(draft.ref)]
    with pytest.warns(UserWarning, match="has changed"):
        results = lab.run(variants, rows(), [lab.scorers.exact_match], log=False)
    write(notes, "As it was.")
    lab.export(lab.decide(results))
    refused(draft, "corpus")


def test_a_stage_has_its_own_conditions(first):
    release = lab.export(verdict("good {q}"))
    for conditions, said in {"after: staging": "in staging first", "min_cases: 41": "41"}.items():
        write("prompts/qa/gate.yaml", f"stages: {{production: {{{conditions}}}}}\n")
        refused(release, said)
    write("prompts/qa/gate.yaml", "stages: {production: {live: true, max_age_days: 1}}\n")
    refused(release, "live verdict")
    live = {"kind": "live", "baseline_hash": first.hash}
    add_evidence("qa", "1.1.0", live | {"outcome": "reject", "diff": float("nan")})
    refused(release, "failed on live")
    add_evidence("qa", "1.1.0", live | {"outcome": "roll back", "reason": "escalated is over 1%."})
    refused(release, "failed on live traffic. escalated is over 1%")
    add_evidence("qa", "1.1.0", live | {"outcome": "promote"})
    text = release.path.read_text()
    write(release.path, text.replace("measured_at: '2", "measured_at: '1"))
    refused(release, "days old")
    write(release.path, text)
    assert lab.promote(release).status == "production"
    refused(release, "nothing in production", "archived")


def test_an_override_takes_a_reason_and_records_it():
    release = lab.export(make_lab().replace(prompt="hotfix {q}"))
    for blank in (True, " "):
        with pytest.raises(lab.PromptlabError, match="needs a reason"):
            lab.promote(release, override=blank)
    lab.promote(release, override="The old wording is unlawful")
    move = lab.load("qa").record["history"][-1]
    assert (move["action"], move["reason"]) == ("override", "The old wording is unlawful")


def test_rollback_stops_at_a_changed_contract_and_a_retry_goes_back_once():
    make_lab()
    shipped("two {q}")
    shipped("three {q} {tone}")
    with pytest.raises(lab.PromptlabError, match="callers must be rolled back too"):
        lab.rollback("qa")
    assert lab.load("qa").version == "2.0.0"
    for _ in range(2):
        assert lab.rollback("qa", from_version="2.0.0", confirm=True).version == "1.1.0"
    path = lab.load("qa").path
    write(path, path.read_text().replace("two", "edited"))
    assert lab.rollback("qa").version == "1.0.0"  # the way out of a release that will not load


def test_loads_follow_the_moves_of_another_process(first):
    lab.export(verdict("good {q}"))
    seen = [lab.load("qa").version]
    for command in (["promote", "qa@1.1.0"], ["rollback", "qa"]):
        assert shell(*command).returncode == 0
        seen.append(lab.load("qa").version)
    assert seen == ["1.0.0", "1.1.0", "1.0.0"]
    assert first.status == "production"


DIES = """
import os, pathlib, sys, promptlab as lab
left, real = int(sys.argv[1]), pathlib.Path.replace
def step(path, target):
    global left
    for act in (lambda: real(path, target), lambda: None):
        if (left := left - 1) < 0:
            os._exit(9)
        act()
pathlib.Path.replace = step
"""


@pytest.mark.parametrize(
    ("code", "final"),
    [
        ("lab.export(lab.load('qa').replace(prompt='four {q}'))", "1.1.0"),
        ("lab.promote('qa@1.2.0', override='why')", "1.2.0"),
        ("lab.rollback('qa', from_version='1.1.0')", "1.0.0"),
    ],
)
def test_a_kill_at_any_step_leaves_production_whole_and_a_retry_finishes(root, code, final):
    make_lab()
    lab.export(shipped("two {q}").replace(prompt="three {q}"))
    shutil.copytree("prompts", "saved")
    for steps in range(4):
        shutil.rmtree("prompts")
        shutil.copytree("saved", "prompts")
        assert python(DIES + code, steps).wait() == 9
        assert lab.load("qa").version in ("1.1.0", final)
        exec(code)
        found = [lab.load(f"qa@{path.stem}") for path in sorted(root.glob("prompts/qa/v*.yaml"))]
        assert [r.version for r in found if r.status == "production"] == [final]
        assert [r.prompt for r in found[:3]] == ["plain {q}", "two {q}", "three {q}"]
        log = Path("prompts/qa/CHANGELOG.md").read_text()
        assert all(log.count(f"## {r.version} ") == 1 for r in found[1:])


def test_two_writers_overwrite_nothing_and_a_reader_always_finds_production(root):
    make_lab()
    code = """
import sys, promptlab as lab
for n in range(8):
    release = lab.export(lab.load("qa").replace(prompt=f"{sys.argv[1]} {n} {{q}}"))
    lab.promote(release, override="why")
    if n % 2:
        lab.rollback("qa", from_version=release.version)
"""
    writers = [python(code, name) for name in "ab"]
    while any(writer.poll() is None for writer in writers):
        assert lab.load("qa").status == "production"
    assert [writer.communicate()[0] for writer in writers] == ["", ""]
    found = [lab.load(f"qa@{path.stem}") for path in root.glob("prompts/qa/v*.yaml")]
    assert len({release.prompt for release in found}) == 17
    assert sum(release.status == "production" for release in found) == 1


def test_mlflows_aliases_follow(first, root):
    def aliased(alias, wanted):
        for _ in range(240):  # a rollback does not wait for MLflow
            text = None
            with suppress(lab.PromptlabError), connect(root) as client:
                text = client.get_prompt_version_by_alias("qa", alias).template
            if text == wanted:
                return True
            time.sleep(0.25)
        return False

    release = lab.promote(lab.export(verdict("good {q}", log=True)), to="staging")
    assert aliased("staging", "good {q}") and aliased("production", "plain {q}")
    lab.promote(release)
    assert aliased("production", "good {q}") and aliased("staging", None)
    assert shell("rollback", "qa").returncode == 0
    assert aliased("production", "plain {q}") and aliased("v1-1-0", "good {q}")
    with connect(root) as client:
        assert len(client.search_prompt_versions("qa")) == 2


def test_a_rollback_does_not_wait_for_a_server_that_never_answers(monkeypatch):
    make_lab()
    shipped("two {q}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setitem(sys.modules, "mlflow", None)
        assert "in the background" in repr(lab.rollback("qa"))
        assert lab.load("qa").version == "1.0.0"
        silent.settimeout(60)
        silent.accept()[0].close()  # the aliases were still attempted
