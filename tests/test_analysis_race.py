import numpy as np
import pytest
from scipy.special import ndtri
from scored import numbered, play, playing, score

import promptlab as lab
from promptlab.running.race import _shuffled
from promptlab.stats.sequential import Plan, boundaries, spaced


def passes(gains, cases, seed=0):
    rng = np.random.default_rng(seed)
    noise = 0.7**0.5 * rng.normal(size=cases) + 0.3**0.5 * rng.normal(size=(len(gains) + 1, cases))
    return (noise < ndtri(0.742 + np.r_[0, gains])[:, None]) * 1.0


def race(scores, version=None, **options):
    variants = [playing(f"v{n}", row, version) for n, row in enumerate(scores)]
    return lab.race(variants, numbered(len(scores[0])), [score], **{"log": False} | options)


def test_reference_boundaries():
    looks = tuple(range(1, 11))
    efficacy = [3.481, 3.152, 2.951, 2.794, 2.661, 2.545, 2.441, 2.345, 2.257, 2.174]
    futility = [2.878, 2.470, 2.201, 1.982, 1.790, 1.616, 1.453, 1.298, 1.148, 1.001]
    assert boundaries(looks, 0.025) == pytest.approx(efficacy, abs=1.5e-3)
    assert boundaries(looks, 0.2) == pytest.approx(futility, abs=1.5e-3)


def test_boundaries_spend_their_alpha_at_uneven_looks():
    looks = (40, 41, 90, 300, 320)
    steps = np.random.default_rng(0).normal(size=(400_000, 5)) * np.diff(looks, prepend=0) ** 0.5
    crossed = steps.cumsum(axis=1) / np.sqrt(looks) > boundaries(looks, 0.025)
    assert crossed.any(axis=1).mean() == pytest.approx(0.025, abs=8e-4)


@pytest.mark.parametrize(
    ("gains", "right", "least", "saving"),
    [
        ([0] * 11, None, 0.975, 2.1),
        ([0.05] + [0] * 10, 1, 0.76, 2.3),
        ([0.1] + [0] * 10, 1, 0.98, 5),
    ],
)
def test_savings_and_error_rates(gains, right, least, saving):
    plan = Plan(spaced(1296), 0.05, 0.05 / 11)
    winners, calls = zip(*(plan.replay(passes(gains, 1296, n)) for n in range(300)), strict=True)
    assert winners.count(right) / 300 >= least
    assert 13_080 / np.mean(calls) >= saving


@pytest.mark.parametrize("gains", [[0, 0, -0.05], [0.1, 0, -0.1], [0.06, 0.05, 0]])
def test_race_follows_the_rule_and_decide_follows_the_race(gains):
    scores = passes(gains, 1100)
    results = race(scores)
    order = [case.inputs["n"] for case in sorted(results.cases, key=_shuffled)]
    winner, calls = Plan(tuple(results.plan["looks"]), 0.05, 0.05 / 3).replay(scores[:, order])
    assert (results.winner, results.calls) == (winner and f"v{winner}", calls)
    assert calls < scores.size and (winner is None) == (max(gains) == 0)
    verdict = lab.decide(results)
    assert (verdict.challenger if verdict.outcome == "promote" else None) == results.winner
    assert "absent" not in repr(lab.compare(results))


def test_a_race_resumes_from_the_cache_and_reopens_with_its_plan():
    scores = passes([0.12, 0], 900)
    first, again = race(scores, "1"), race(scores, "1", log=True)
    assert again.rows.cached.all() and (again.winner, again.plan) == ("v1", first.plan)
    assert lab.decide(lab.reopen(again.run_id)).evidence == lab.decide(first).evidence


def test_raced_rows_never_meet_a_fixed_size_test():
    results = race(passes([0.12], 900))
    raced, fixed = (lab.compare(x).to_frame().iloc[0] for x in (results, results.rows))
    assert raced.low < fixed.low and raced.p > fixed.p
    for analysis in (lab.compare, lab.decide, lab.effects):
        with pytest.raises(lab.PromptlabError, match="come from a race"):
            analysis(results.to_frame())
    for options in ({"method": "t"}, {"baseline": "v1"}):
        with pytest.raises(lab.PromptlabError, match="race"):
            lab.compare(results, **options)


@pytest.mark.parametrize("cases", [1, 30, 150])
def test_too_few_cases_stay_valid_and_say_what_power_is_left(cases):
    results = race(passes([0, 0], cases))
    assert results.winner is None and "power for a gain of 0.05 is about" in repr(results)
    assert lab.decide(results).outcome == "inconclusive"


def test_failed_calls_make_no_winner():
    scores = passes([0, 0], 600)
    scores[0, ::7] = np.nan
    results = race(scores)
    assert results.winner is None and lab.decide(results).outcome == "inconclusive"
    assert race(np.full((2, 100), np.nan)).winner is None


def test_a_race_allows_for_earlier_tries():
    scores = passes([0.15], 900)
    play(numbered(100), v0=scores[0], earlier=scores[0])
    results = race(scores)
    assert results.plan["tries"] > 1 and results.winner == "v1"
    assert (lab.decide(results).outcome, lab.decide(results).tries) == ("promote", 2)


def test_other_scales_are_planned_from_the_first_cases_and_lower_can_be_better():
    class Errors(lab.scorers.Scorer):
        name, lower_is_better = "errors", ("errors",)

        def score(self, answer):
            return lab.scorers.Score(float(answer.text))

    scores = np.random.default_rng(0).normal([[50], [56], [44]], 10, (3, 800))
    variants = [playing(f"v{n}", row) for n, row in enumerate(scores)]
    results = lab.race(variants, numbered(800), [Errors()], gain=3, log=False)
    assert results.winner == "v2" and 150 < results.plan["looks"][-1] < 500


def test_a_budget_stops_a_race_without_a_winner(server):
    variants = [
        lab.Variant(f"{n} {{n}}", "claude-haiku-4-5", parameters={"max_tokens": 9}) for n in "ab"
    ]
    results = lab.race(
        variants, numbered(900), [lambda output, case: "b" in output], budget_usd=0.0003, log=False
    )
    assert results.winner is None and results.plan["standings"] == {"variant 2": "stopped"}
    assert lab.decide(results).outcome == "inconclusive"


def test_clear_errors():
    with pytest.raises(lab.PromptlabError, match="needs a baseline, a challenger"):
        race(passes([], 50))
    with pytest.raises(lab.PromptlabError, match="absolute"):
        race(passes([0], 50), gain=5)
