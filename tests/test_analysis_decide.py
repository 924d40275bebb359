import json
from dataclasses import replace

import numpy as np
import pytest
from scored import discordant, long, numbered, play, playing, score

import promptlab as lab
from promptlab.values.gate import read_gate, read_section

NAN = float("nan")
WIN = discordant(40, 5, 200)


def outcome(data, **rules):
    return lab.decide(data, lab.Gate(**rules)).outcome


def guarded(data, **guardrail):
    return outcome(data, metric="score", guardrails=[guardrail])


def test_three_outcomes():
    verdicts = [lab.decide(long(**discordant(*c, 100))) for c in ((15, 5), (5, 15), (10, 5))]
    assert [v.outcome for v in verdicts] == ["promote", "reject", "inconclusive"]
    evidence = json.loads(json.dumps(verdicts[0].evidence, allow_nan=False))
    assert [evidence["low"], evidence["p_adjusted"]] == pytest.approx([0.00843, 0.03232], abs=1e-5)
    assert verdicts[0].sentence.startswith("Promote new: it is better than old on score")
    assert verdicts[0].tries is None and "unknown" in repr(verdicts[0])
    assert verdicts[2].cases_needed == lab.sample_size(gain=0.05, discordance=0.15).cases
    assert f"{verdicts[2].cases_needed} fresh cases" in repr(verdicts[2])


def test_many_challengers_are_corrected_and_the_best_that_passes_is_picked():
    close = discordant(15, 5, 100)
    assert outcome(long(**close, twin=close["old"])) == "inconclusive"
    table = long(**WIN, best=[1] * 200)
    table["cost_usd"] = np.where(table.variant == "best", 0.02, 0.001)
    assert lab.decide(table).challenger == "best"
    verdict = lab.decide(table, lab.Gate(guardrails=[{"metric": "cost_usd", "max_ratio": 2}]))
    assert (verdict.challenger, verdict.outcome) == ("new", "promote")
    assert "optimistic" in repr(verdict)
    assert len(verdict.plot().axes[0].get_yticks()) == 2


def test_margin():
    assert outcome(long(**discordant(8, 11, 100)), margin=0.03) == "inconclusive"
    assert outcome(long(**discordant(30, 30, 1000)), margin=0.03) == "promote"
    assert outcome(long(**discordant(5, 100, 1000)), margin=0.03) == "reject"
    assert outcome(long(a=[1], b=[1]), margin=100) == "inconclusive"
    more = long(**discordant(30, 20, 1000))
    assert outcome(more, margin=0.03, higher_is_better=False) == "promote"
    assert outcome(more, margin=0.015, higher_is_better=False) == "inconclusive"


def test_a_result_that_failed_calls_could_explain_does_not_stand():
    outage, steady = [NAN] * 20 + [1] * 180, [1] * 200
    for results in (play(a=outage, b=steady), play(a=steady, b=outage)):
        verdict = lab.decide(results)
        assert verdict.outcome == "inconclusive"
        assert "20 failed calls" in verdict.sentence and "Rerun" in verdict.sentence
    assert outcome(play(a=[NAN] * 200, b=steady)) == "inconclusive"
    assert outcome(play(a=steady, b=[NAN] * 200), margin=0.05) == "inconclusive"
    assert outcome(play(a=[NAN] * 200, b=[NAN] * 200)) == "inconclusive"
    assert outcome(play(a=[NAN] * 3 + [0] * 197, b=steady)) == "promote"


def test_blanks_absent_cases_and_zeros_for_errors_are_missing_scores():
    old, new = WIN["old"], WIN["new"]
    assert outcome(long(old=old, new=new[:150])) == "inconclusive"
    assert outcome(long(old=old + [NAN] * 40, new=new + [NAN] * 40)) == "inconclusive"
    table = long(**WIN)
    assert outcome(table.assign(error=np.where(table.index < 40, "timeout", ""))) == "inconclusive"


def test_a_scorer_that_fails_counts_and_one_that_does_not_apply_does_not():
    def partial(output, case):
        return float(output) if case.inputs["n"] < 100 else None

    def broken(output, case):
        return float(output) / (case.inputs["n"] < 100)

    verdict = lab.decide(play(scorers=[partial], **WIN))
    assert (verdict.outcome, verdict.evidence["n"]) == ("promote", 100)
    assert outcome(play(scorers=[broken], **WIN)) == "inconclusive"


def test_truncation_is_named_when_it_could_explain_the_result():
    def said(table, rows):
        return repr(lab.decide(table.assign(stop_reason=np.where(rows, "max_tokens", "end_turn"))))

    table = long(**WIN)
    assert "Truncation could explain" in said(table, table.index < 35)
    assert "Truncation" not in said(table, table.index < 2)
    level = long(a=[0, 1] * 50, b=[0, 1] * 50)
    assert "Truncation could explain" in said(level, (level.variant == "b") & (level.score == 0))


def test_a_steady_small_gain_must_outweigh_a_collapse_not_yet_seen():
    old = np.resize([0.85, 0.88, 0.91], 400)
    assert outcome(long(old=old[:50], new=old[:50] + 0.02)) == "inconclusive"
    assert outcome(long(old=old, new=old + 0.02)) == "promote"


def test_pairwise_win_rates():
    def verdict(wins, losses, ties):
        judged = [1] * wins + [0] * losses + [0.5] * ties
        return outcome(long(old=[0.5] * len(judged), new=judged))

    assert [verdict(50, 20, 30), verdict(20, 50, 30)] == ["promote", "reject"]
    assert {verdict(36, 34, 30), verdict(0, 0, 100), verdict(3, 0, 0)} == {"inconclusive"}


def test_floors():
    assert outcome(long(**WIN), floors={"score": 0.975}) == "promote"
    assert outcome(long(**WIN), floors={"score": 0.98}) == "reject"
    table = long(**WIN).assign(valid=[1] * 399 + [NAN])
    assert outcome(table, metric="score", floors={"valid": 1}) == "inconclusive"
    with pytest.raises(lab.PromptlabError, match="Did you mean 'valid'"):
        outcome(table, floors={"vaild": 1})
    wide = long(**WIN).pivot(index="case_id", columns="variant", values="score")
    with pytest.raises(lab.PromptlabError, match="Unknown metric 'valid'"):
        lab.decide(wide, lab.Gate(floors={"valid": 0.5}), variants=["old", "new"])


def test_a_first_release():
    verdict = lab.decide(play(only=[1] * 9 + [0]), lab.Gate(floors={"score": 0.9}))
    assert (verdict.outcome, verdict.baseline, verdict.evidence["diff"]) == ("promote", None, None)
    assert outcome(play(only=[1] * 8 + [0] * 2), floors={"score": 0.9}) == "reject"
    assert guarded(play(only=[1] * 9), metric="latency_ms", max_ratio=1) == "promote"
    for scores in ([1] * 9 + [NAN], [NAN] * 10, [1]):
        assert outcome(play(only=scores)) == "inconclusive"
    with pytest.raises(lab.PromptlabError, match="Add a challenger"):
        outcome(long(only=[1] * 9))


def test_latency_cost_and_failure_guardrails():
    table = long(**WIN).assign(latency_ms=[100] * 380 + [300] * 20, cost_usd=0.001)
    assert guarded(table, metric="latency_ms", max_ratio=1.3) == "promote"
    assert guarded(table, metric="latency_ms", statistic="p95", max_ratio=1.3) == "reject"
    assert guarded(table, metric="latency_ms", statistic="p95", max=300) == "promote"
    assert guarded(table, metric="latency_ms", max_rise=10) == "reject"
    table.loc[399, "cost_usd"] = NAN
    assert guarded(table, metric="cost_usd", max=1) == "inconclusive"
    for absent in ("cost_usd", "latency_ms", "failure_rate"):
        assert guarded(long(**WIN), metric=absent, max=1) == "inconclusive"
    results = play(old=WIN["old"], new=[*WIN["new"][:-4], *[NAN] * 4])
    assert guarded(results, metric="failure_rate", max=0.02) == "promote"
    assert guarded(results, metric="failure_rate", max=0.01) == "reject"
    assert guarded(results, metric="cost_usd", max=1) == "inconclusive"  # a function has no price


def test_a_fall_in_one_category_blocks_a_win_on_the_average():
    def results(lost):
        cases = [{"n": n, "expected": "fraud" if 60 <= n < 80 else "other"} for n in range(300)]
        return play(cases, **discordant(60, lost, 300))

    rule = {"metric": "score", "by": "expected", "max_drop": 0.05}
    assert outcome(results(15)) == "promote"
    verdict = lab.decide(results(15), lab.Gate(guardrails=[rule]))
    assert verdict.outcome == "reject" and "where expected is fraud" in verdict.sentence
    assert guarded(results(2), **rule) == "inconclusive"
    assert guarded(results(1), **rule) == "promote"
    assert guarded(results(1), **rule, proven=True) == "inconclusive"
    assert guarded(results(0), metric="score", max_drop=0, proven=True) == "promote"


def test_calibration():
    def decided(judge, human, gate=None):
        table = long(**judge)
        labels = long(**human).rename(columns={"score": "label"})
        labels = labels[labels.case_id.isin(table.dropna().query("variant == 'new'").case_id)]
        calibration = lab.calibrate(table, labels[labels.case_id % 2 == 0])
        return lab.decide(table, gate, calibration=calibration), calibration

    gate, win = lab.Gate(calibrated=True), discordant(50, 10, 200)
    assert lab.decide(long(**win)).outcome == "promote"
    assert lab.decide(long(**win), gate).outcome == "inconclusive"
    assert decided(win, discordant(0, 0, 200), gate)[0].outcome == "inconclusive"
    verdict, calibration = decided(win, win, gate)
    low = calibration.difference("new", "old")[1]
    assert (verdict.outcome, verdict.evidence["low"]) == ("promote", pytest.approx(low))
    gaps = win | {"new": win["new"][:160] + [NAN] * 40}
    assert "missing scores could explain" in decided(gaps, win)[0].sentence
    with pytest.raises(lab.PromptlabError, match="calibration is of score"):
        lab.decide(long(**win).assign(x=1), lab.Gate(metric="x"), calibration=calibration)
    with pytest.raises(lab.PromptlabError, match="what calibrate returned"):
        lab.decide(long(**win), calibration="labels.csv")


def test_the_prompts_own_gate_is_the_default(root):
    path = root / "prompts/qa/gate.yaml"
    path.parent.mkdir(parents=True)
    path.write_text("floors: {score: 0.99}\nguardrails:\nstages: {production: {after: staging}}\n")
    variants = [replace(playing(*pair), origin="qa") for pair in WIN.items()]
    results = lab.run(variants, numbered(200), [score], log=False)
    assert lab.decide(results).evidence["gate"] == {"floors": {"score": 0.99}}
    assert lab.decide(results).outcome == lab.decide(long(**WIN), path).outcome == "reject"
    assert lab.decide(results, lab.Gate()).outcome == "promote"
    assert read_section(path, "stages") == {"production": {"after": "staging"}}
    assert read_section(path, "check") == read_section(root / "none.yaml", "check") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("margn: 0.1", "Did you mean 'margin'"),
        ("margin: 2%", "margin is '2%'"),
        ("margin: -0.1", "0 or more"),
        ("calibrated: no", "true or false"),
        ("floors: 0.8", "should be like"),
        ("guardrails: [{metric: cost_usd}]", "Set a limit"),
        ("guardrails: [{metric: cost_usd, maximum: 1}]", "Unknown key 'maximum'"),
        ("guardrails: [{max: 1}]", "has no metric"),
        ("guardrails: [{metric: x, max: 1, statistic: p99}]", "Unknown statistic"),
        ("format: 2", "newer"),
        ("- a", "keys and values"),
    ],
)
def test_a_mistaken_gate_is_refused(root, text, message):
    (root / "gate.yaml").write_text(text)
    with pytest.raises(lab.PromptlabError, match=message) as error:
        read_gate(root / "gate.yaml")
    assert "gate.yaml" in str(error.value)


@pytest.mark.parametrize(("challengers", "failing"), [(1, 0), (20, 0), (1, 0.1)])
def test_false_promotion(challengers, failing):
    rng, runs, promoted = np.random.default_rng(challengers), 400, 0
    for _ in range(runs):
        scores = 1.53 * rng.normal(size=100) + rng.normal(size=(challengers + 1, 100)) < 1.2
        table = long(**{str(n): row for n, row in enumerate(scores)})
        table["error"] = (table.index < 100) & (rng.random(len(table)) < failing)
        promoted += outcome(table) == "promote"
    assert promoted / runs <= 0.025 + 2 * (0.025 / runs) ** 0.5
