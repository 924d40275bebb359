import pickle

import numpy as np
import pytest
from scipy import stats
from scored import discordant, long, numbered, play

import promptlab as lab


def test_reference_sizes():
    assert lab.sample_size(gain=0.05, discordance=0.2).cases == 626
    assert lab.sample_size(gain=0.03, sd=1 / 3).cases == 969
    assert lab.sample_size(gain=0.05, cases=626).power == pytest.approx(0.801, abs=5e-4)
    assert lab.sample_size(gain=0.05, cases=75).power == pytest.approx(0.13, abs=5e-3)
    assert lab.sample_size(cases=626).gain == pytest.approx(0.05, abs=2e-4)
    assert lab.sample_size(gain=0.05, challengers=11).cases == pytest.approx(1090, rel=0.01)


@pytest.mark.parametrize(("gain", "discordance"), [(0.3, 0.3), (0.2, 0.5), (0.1, 0.15)])
def test_a_planned_size_has_its_power(gain, discordance):
    n = lab.sample_size(gain=gain, discordance=discordance).cases
    chances = [(discordance + gain) / 2, (discordance - gain) / 2, 1 - discordance]
    draws = np.random.default_rng(0).choice([1, -1, 0], (8000, n), p=chances)
    test = stats.ttest_1samp(np.c_[draws, [[1, -1]] * 8000], 0, axis=1, alternative="greater")
    assert 0.78 < (test.pvalue < 0.025).mean() < 0.85


def test_a_pilot_gives_noise_dollars_and_minutes():
    results = play(**discordant(10, 10, 100))
    results.rows["cost_usd"] = np.where(results.rows.variant == "old", 0.001, 0.003)
    results.rows["latency_ms"] = 600.0
    plan = lab.sample_size(results, gain=0.05)
    assert (plan.cases, plan.calls, plan.cost_usd) == (626, 1252, pytest.approx(626 * 0.004))
    assert plan.minutes == pytest.approx(12.52 / results.concurrency)
    more = lab.sample_size(results, gain=0.05, challengers=3)
    assert more.cases > 626 and more.cost_usd == pytest.approx(more.cases * 0.01)
    assert lab.sample_size(results).cases == 100
    assert plan.curve().power.is_monotonic_increasing and len(plan.plot().axes[0].lines) == 4
    assert lab.sample_size(long(**discordant(10, 10, 100)), gain=0.05).cost_usd is None


def test_pilots_with_no_noise_or_with_groups():
    assert lab.sample_size(long(a=[1] * 20, b=[1] * 20), gain=0.05).cases > 100
    table = long(**discordant(20, 20, 200))
    assert lab.sample_size(table.assign(group=table.case_id // 5), gain=0.05).cases > 2500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give the gain"),
        ({"gain": 5}, "absolute"),
        ({"gain": 0}, "gain is 0"),
        ({"gain": float("nan")}, "gain is nan"),
        ({"gain": 1e-7}, "needs over"),
        ({"gain": 0.3, "discordance": 0.1}, "cannot differ"),
        ({"gain": 0.1, "power": 80}, "power is 80"),
        ({"cases": 2}, "No gain can be shown"),
    ],
)
def test_clear_errors(options, message):
    with pytest.raises(lab.PromptlabError, match=message):
        lab.sample_size(**options)


def test_a_split_says_what_its_holdout_can_show():
    small, large = (lab.read_cases(numbered(n)).split() for n in (150, 2000))
    assert "decide once" in repr(small) and "decide once" not in repr(large)
    assert large.to_frame().smallest_gain[1] == lab.sample_size(cases=len(large[1])).gain
    assert pickle.loads(pickle.dumps(small)) == small


def test_costs():
    table = long(small=[1, 0], big=[1, 1], wasteful=[1, 0], unpriced=[0, 0])
    table["cost_usd"] = np.repeat([0.001, 0.01, 0.02, np.nan], 2)
    table["latency_ms"] = np.repeat([100, 900, 950, 990], 2)
    found = lab.costs(table, per_day=1000)
    assert found.frontier == ("big", "small")
    monthly = found.to_frame().set_index("variant").monthly_usd
    assert monthly["big"] == pytest.approx(300) and np.isnan(monthly["unpriced"])
    assert "unknown, not zero" in repr(found) and len(found.plot().axes) == 2
    assert len(lab.costs(table.drop(columns="cost_usd")).plot().axes) == 1
    with pytest.raises(lab.PromptlabError, match="no cost_usd or latency_ms"):
        lab.costs(long(a=[1]))
