import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from loopback import message
from release_labs import make_lab, rows, shell, verdict, write

import promptlab as lab
from promptlab import PromptlabError, ab
from promptlab.ab import serving

RULES = """
rollback_rules:
  schema_failure: over 0.1%
  human_override: up 3 points
  p95_latency_ms: up 30%
  cost_usd: up 20%
  forbidden_tool: any
"""
START = datetime(2027, 1, 1, tzinfo=UTC)


def started(server, stages="[50, 100]", more="", rules=RULES):
    make_lab(server)
    write("prompts/qa/gate.yaml", f"rollout:\n  stages: {stages}\n{more}{rules}")
    return ab.start_rollout(lab.export(verdict("good {q}")))


def traffic(n=8000, day=0, logger=None, **bad):
    """Two days of requests. `bad` overrides the challenger's rates, and scales its figures."""
    logger, rng = logger or ab.Logger(), np.random.default_rng(day)
    usual = {"schema_failure": 0, "human_override": 0.02, "forbidden_tool": 0, "resolved": 0.7}
    for i in range(n):
        choice = ab.choose("qa", i)
        mine = bad if choice.release.version == "1.1.0" else {}
        logger.log(
            choice, i, time=START + timedelta(day + 2 * i / n),
            latency_ms=mine.get("slow", 1) * rng.lognormal(6, 0.3),
            cost_usd=mine.get("dear", 1) * rng.lognormal(-7, 0.3),
            **{name: rng.random() < mine.get(name, rate) for name, rate in usual.items()},
        )  # fmt: skip


def exposed(**options):
    return {n for n in range(500) if ab.choose("qa", n, **options).release.version == "1.1.0"}


def test_no_rollout_without_offline_evidence(server):
    draft = lab.export(make_lab(server).replace(prompt="untried {q}"))
    with pytest.raises(PromptlabError, match="no verdict"):
        ab.start_rollout(draft)
    write("prompts/qa/gate.yaml", "stages:\n  staging: {verdict: false}\n")
    with pytest.raises(PromptlabError, match="no passing offline verdict"):
        ab.start_rollout(draft)
    assert not exposed(internal=True)


def test_each_stage_keeps_the_users_of_the_last(server):
    plan, seen = started(server, "[shadow, internal, 5, 25, 50, 100]"), []
    assert not exposed(internal=True)
    while plan.status == "running":
        seen.append(exposed())
        assert plan.stage == "shadow" or len(exposed(internal=True)) == 500
        split = {"new": plan.share, "old": 100 - plan.share}
        assert seen[-1] == {n for n in range(500) if ab.assign(n, plan.experiment, split) == "new"}
        plan = ab.advance_rollout("qa")
    assert set() == seen[1] < seen[2] < seen[3] < seen[4] < seen[5]
    assert lab.load("qa").version == "1.1.0"


def test_a_shadow_reply_is_logged_and_never_served(server):
    started(server, "[shadow, 100]")
    logger = ab.Logger(keep_text=True)
    served = ab.serve("qa", "u", {"q": "2"}, logger)
    served.shadow.result()
    assert (served.answer, served.release.version) == ("wrong", "1.0.0")
    log = ab.read_log(logger.path, text=True).set_index("cohort")
    assert list(log.loc["shadow", ["output", "agrees", "output_tokens"]]) == ["2", False, 5]


def test_serving_checks_schemas_and_tools(server):
    schema = "output_schema: {type: object, required: [a]}\n"
    write(make_lab().path, lab.load("qa").path.read_text() + schema)
    call = {"type": "tool_use", "id": "t", "name": "wipe", "input": {}}
    for reply, outcome in [
        (lambda body: '{"a": 1}', "ok"),
        (lambda body: '{"b": 1}', "schema_failure"),
        (lambda body: message(body, "", content=[call], stop_reason="tool_use"), "forbidden_tool"),
    ]:
        server.reply = reply
        assert ab.serve("qa", "u", {"q": "1"}, ab.Logger()).outcome == outcome


def test_another_process_s_rollback_is_seen_within_the_interval(server):
    started(server)
    traffic(400, forbidden_tool=0.05)
    assert exposed()
    done = shell("watch", "qa", "--act")
    assert (done.returncode, "forbidden_tool" in done.stdout) == (4, True)
    time.sleep(serving.REFRESH_SECONDS)
    assert not exposed()
    with pytest.raises(PromptlabError, match="failed on live traffic"):
        ab.start_rollout("qa@1.1.0")


def test_a_broken_plan_serves_production(server, monkeypatch):
    monkeypatch.setattr(serving, "REFRESH_SECONDS", -1)
    started(server)
    assert exposed()
    write("prompts/qa/rollout.yaml", "format: 2\n")
    with pytest.warns(UserWarning, match="newer promptlab"):
        assert not exposed()


@pytest.mark.parametrize(
    ("bad", "rule"),
    [
        ({"schema_failure": 0.01}, "schema_failure"),
        ({"human_override": 0.09}, "human_override"),
        ({"slow": 1.6}, "p95_latency_ms"),
        ({"dear": 1.3}, "cost_usd"),
        ({"forbidden_tool": 0.001}, "forbidden_tool"),
    ],
)
def test_each_rule_rolls_back(server, bad, rule):
    started(server)
    traffic(**bad)
    found = ab.watch("qa")
    assert found.outcome == "roll back"
    assert list(found.to_frame().query("result == 'fail'").metric) == [rule]
    assert ab.rollout("qa").status == "running"


def test_too_little_evidence_holds(server):
    started(server, rules=RULES + "  escalated: up 1 point\n")
    traffic(2000)
    found = ab.watch("qa", act=True)
    assert (found.outcome, ab.rollout("qa").stage) == ("hold", "50%")
    assert {"schema_failure", "escalated"} <= {reason.split()[0] for reason in found.reasons}


def test_one_user_s_retries_do_not_roll_back(server):
    started(server)
    traffic()
    user, logger = min(exposed()), ab.Logger()
    for _ in range(40):
        logger.log(ab.choose("qa", user), user, schema_failure=True, time=START)
    assert ab.watch("qa").outcome == "hold"


def test_a_healthy_rollout_reaches_production_and_is_still_watched(server):
    started(server, more="  metric: resolved\nstages:\n  production: {live: true}\n")
    with pytest.raises(PromptlabError, match="live verdict"):
        ab.advance_rollout("qa")
    traffic()
    assert "needs a passing test of resolved" in ab.watch("qa").reasons[0]
    traffic(day=2, resolved=0.85, slow=1.1)
    assert ab.watch("qa", act=True).action == "Advanced to 100%."
    assert ab.watch("qa", act=True).outcome == "hold"
    traffic(1000, day=4)
    assert ab.watch("qa", act=True).action == "Advanced to production."
    assert [e["outcome"] for e in lab.load("qa").evidence if e.get("kind") == "live"] == ["promote"]
    assert ab.watch("qa", act=True).outcome == "hold"
    serving.routes.clear()
    traffic(1000, day=6, schema_failure=0.05)
    assert ab.watch("qa", act=True).outcome == "roll back"
    assert lab.load("qa").version == "1.0.0"


def test_an_analyst_s_verdict_is_evidence(server):
    started(server, more="stages:\n  production: {live: true}\n")
    traffic(2000, resolved=0.9)
    ab.record(ab.test(ab.Logger().path, "resolved"), "qa")
    assert lab.promote("qa@1.1.0").status == "production"


@pytest.mark.parametrize("rule", ["error: 3", "error: up lots", "- error"])
def test_a_bad_rule_is_refused_before_the_start(server, rule):
    with pytest.raises(PromptlabError, match="over"):
        started(server, rules=f"rollback_rules:\n  {rule}\n")


def incident(broken, seed=0):
    """Ten days, with a second release from the fifth."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"day": rng.random(20_000) * 10, "user_id": rng.integers(0, 5000, 20_000)})
    log["prompt_version"] = np.where((log.day > 5) & (log.user_id % 2 == 0), "1.1.0", "1.0.0")
    log["language"] = np.where(log.user_id % 5 == 0, "ko", "en")
    log["plan"] = rng.choice(["free", "paid"], len(log))
    log["error"] = rng.random(len(log)) < 0.02 + 0.3 * broken(log)
    return log.assign(time=START + pd.to_timedelta(log.pop("day"), "D"), prompt_name="qa")


def test_triage_finds_the_release_its_change_and_the_segment(server):
    lab.export(make_lab(server).replace(prompt="bad {q}"))
    log = incident(lambda log: (log.prompt_version == "1.1.0") & (log.language == "ko"))
    found = ab.triage(log, "error", cases=rows(), scorers=[lab.scorers.exact_match])
    assert (found.release, found.previous, found.reproduced) == ("1.1.0", "1.0.0", True)
    assert abs(found.moved_at - START - timedelta(5)) < timedelta(0.5)
    assert list(found.changes.changed) == ["text"]
    assert list(found.segments.iloc[0, :2]) == ["language", "ko"]
    assert "No release arrived" not in repr(found)
    assert found.plot()._repr_png_()


def test_triage_does_not_blame_a_release_for_an_outage_or_for_noise():
    found = ab.triage(incident(lambda log: log.day > 8), "error")
    assert (found.release, "No release arrived" in repr(found)) == (None, True)
    outdone = incident(lambda log: log.prompt_version == "1.0.0")
    assert ab.triage(outdone, "error").moved_at is None
    assert not any(ab.triage(incident(lambda log: 0, n), "error").moved_at for n in range(5))


def test_failures_become_cases_that_identify_nobody():
    release, logger = make_lab(), ab.Logger(keep_text=True)
    for n in range(4):
        said = logger.log(release, n, inputs={"q": f"{n // 2} for kim@example.com " + "x" * 200})
        logger.feedback(said, resolved=n < 2, expected="007")
    (case,) = ab.failing_cases(logger.path, "resolved")
    assert (case.inputs["q"][:5], case.expected) == ("1 for", "007")
    assert "example.com" not in str(case)
    assert said not in str(case)


def test_counts_from_the_shell():
    done = shell("ab", "--counts", "5,936/8,000", "1630/2000", "--split", "80/20")
    assert "+7.3 points (+5.3 to +9.2)" in done.stdout
