import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from scipy import stats
from statsmodels.stats import proportion

import promptlab as lab
from promptlab import PromptlabError, ab
from promptlab.stats.online import ArmTest, Design, rate_alarm, rate_bound, rates


def visitors(users=2000, share=0.2, gain=0.0, seed=0):
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), 1 + rng.poisson(4 * rng.lognormal(0, 1, users)))
    new = (rng.random(users) < share)[user]
    return pd.DataFrame({
        "user_id": user,
        "prompt_version": np.where(new, "1.10.0", "1.9.0"),
        "success": rng.random(len(user)) < rng.beta(3, 2, users)[user] + gain * new,
        "latency_ms": 800 * rng.lognormal(0, 0.4, users)[user] * rng.lognormal(0, 0.4, len(user)),
        "time": pd.Timestamp("2027-01-01") + pd.to_timedelta(rng.random(len(user)) * 10, "D"),
    })  # fmt: skip


def ramp(gain, seed=0):
    """Everyone does worse in later stages, which is when the challenger has most of its traffic."""
    rng, parts = np.random.default_rng(seed), []
    place = rng.random(8000) * 100
    for day, (share, rate) in enumerate([(5, 0.9), (25, 0.7), (50, 0.5)]):
        new = place < share
        parts.append(pd.DataFrame({
            "user_id": np.arange(8000), "rollout_stage": share, "date": f"2027-01-0{day + 1}",
            "prompt_release": np.where(new, "1.1.0", "1.0.0"),
            "success": rng.random(8000) < rate + gain * new,
        }))  # fmt: skip
    return pd.concat(parts)


def test_the_reference_counts():
    found = ab.test_counts(control=(5936, 8000), treatment=(1630, 2000), split=(80, 20))
    assert (found.diff, found.low, found.high) == pytest.approx(
        (0.073, 0.053211, 0.09228), abs=1e-6
    )
    assert found.p == pytest.approx(2.904e-13, rel=1e-3, abs=0)
    assert (found.outcome, found.sample_ratio_ok) == ("promote", True)
    assert all(
        words in repr(found) for words in ("5,936 of 8,000", "independent users", "one look")
    )
    assert ab.test_counts((5936, 8000), (1630, 2000), higher_is_better=False).outcome == "reject"


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("counts", [(0, 20, 0, 5), (3, 10, 10, 10), (400, 900, 30, 100)])
def test_rates_match_statsmodels(counts):
    found, swapped = ab.test_counts(counts[:2], counts[2:]), (*counts[2:], *counts[:2])
    ends = proportion.confint_proportions_2indep(*swapped, method="agresti-caffo")
    assert (found.low, found.high) == pytest.approx(ends)
    assert found.p == pytest.approx(proportion.test_proportions_2indep(*swapped).pvalue)


@pytest.mark.parametrize("pair", [(11, 10), (0.74, 100), (-1, 5), (0, 0), 7, ("a", "b")])
def test_impossible_counts_are_refused(pair):
    with pytest.raises(PromptlabError, match="whole numbers"):
        ab.test_counts(pair, (1, 2))


def test_several_arms_are_corrected_for():
    arms = {"b": (545, 1000), "c": (500, 1000), "d": (490, 1000)}
    assert ab.test_counts((500, 1000), arms["b"]).outcome == "promote"
    assert ab.test_counts((500, 1000), arms).outcome == "inconclusive"
    found = ab.test_counts((500, 1000), arms | {"e": (600, 1000)})
    assert (found.winner, len(found.to_frame())) == ("e", 4)


def test_a_margin_needs_the_interval_to_clear_it():
    assert ab.test_counts((7400, 10_000), (7380, 10_000), margin=0.02).outcome == "promote"
    assert ab.test_counts((74, 100), (74, 100), margin=0.02).outcome == "inconclusive"


def test_repeat_users_match_the_delta_method():
    log = visitors(20_000)
    totals = log.groupby(["user_id", "prompt_version"])["success"].agg(["sum", "size"])
    oracle = tt.Experiment(m=tt.RatioOfMeans("sum", "size"), variant="prompt_version")
    want, found = oracle.analyze(totals.reset_index(), "1.9.0")["m"], ab.test(log, "success")
    assert found.arms == ("1.9.0", "1.10.0")
    assert found.diff == pytest.approx(want.effect_size)
    assert found.low == pytest.approx(want.effect_size_ci_lower, abs=1e-4)


def test_the_jackknife_is_the_direct_one():
    log, variance = visitors(80, 0.5), 0
    for _, arm in log.groupby("prompt_version"):
        left = [arm.latency_ms[arm.user_id != u].mean() for u in arm.user_id.unique()]
        variance += np.var(left) * (len(left) - 1)
    assert ab.test(log, "latency_ms").estimates[0].se == pytest.approx(np.sqrt(variance))


def test_a_quantile_interval_is_near_the_user_bootstrap():
    log, rng = visitors(3000, 0.5), np.random.default_rng(1)
    draws = []
    for _, arm in log.groupby("prompt_version"):
        users = [rows.to_numpy() for _, rows in arm.groupby("user_id")["latency_ms"]]
        picks = rng.integers(0, len(users), (300, len(users)))
        draws.append([np.quantile(np.concatenate([users[u] for u in p]), 0.95) for p in picks])
    found = ab.test(log, "p95_latency_ms")
    assert found.estimates[0].se == pytest.approx(np.subtract(*draws).std(), rel=0.2)
    p95 = log.groupby("prompt_version")["latency_ms"].quantile(0.95)
    assert found.diff == pytest.approx(p95["1.10.0"] - p95["1.9.0"])


def test_slower_is_worse_and_stands_beside_quality():
    log = visitors(gain=0.1).assign(tokens_out=50)
    log.loc[log.prompt_version == "1.10.0", "latency_ms"] *= 2
    assert ab.test(log, "latency_ms").outcome == "reject"
    found = ab.test(log, "success")
    names = ["success", "p95_latency_ms", "p99_latency_ms", "output_tokens"]
    assert (found.outcome, list(found.to_frame().metric)) == ("promote", names)
    assert "Also worse than the control: p95_latency_ms" in repr(found)
    assert found.plot()._repr_png_()


def test_false_alarms_with_repeat_users():
    alarms = []
    for seed in range(300):
        log = visitors(300, 0.5, seed=seed)
        design = Design((log.prompt_version == "1.9.0").to_numpy() * 1, None, log.user_id.values, 2)
        alarms.append(design.compare(log.success.to_numpy(float))[0].p() < 0.05)
    assert 0.02 < np.mean(alarms) < 0.09


def test_rounding_does_not_set_constant_arms_apart():
    for seed in range(10):
        log = visitors(seed=seed).assign(cost_usd=0.0013).drop(columns="user_id")
        assert ab.test(log, "cost_usd").outcome == "inconclusive"


def test_a_handful_of_users_decides_nothing():
    log = pd.DataFrame({"user": np.repeat(range(6), 500), "arm": np.repeat(["a", "b"], 1500)})
    assert ab.test(log.assign(ok=log.arm == "b"), "ok").outcome == "inconclusive"


def test_a_mismatch_of_users_blocks_the_verdict():
    log = visitors(gain=0.2)
    assert ab.test(log, "success", split={"1.9.0": 80, "1.10.0": 20}).outcome == "promote"
    found = ab.test(log, "success", split={"1.9.0": 50, "1.10.0": 50})
    assert (found.outcome, found.sample_ratio_ok) == ("inconclusive", False)
    heavy = pd.concat([log, *[log[log.prompt_version == "1.10.0"].head(1)] * 5000])
    assert ab.test(heavy, "success", split=0.2).sample_ratio_ok


def test_users_in_both_arms_are_counted():
    log = visitors()
    crossed = log[log.prompt_version == "1.9.0"].drop_duplicates("user_id").head(7)
    found = ab.test(pd.concat([log, crossed.assign(prompt_version="1.10.0")]), "success")
    assert found.users_in_both == 7
    assert "7 users were seen in both arms" in repr(found)


def test_a_ramp_does_not_reverse_the_sign():
    log = ramp(0.05)
    pooled = log.groupby("prompt_release").success.mean()
    assert pooled["1.1.0"] < pooled["1.0.0"]
    rehearsal = log.head(3000).assign(prompt_release="1.1.0", success=False, rollout_stage="shadow")
    found = ab.test(pd.concat([log, rehearsal]), "success")
    assert (found.outcome, found.sample_ratio_ok, found.users_in_both) == ("promote", True, 0)
    assert found.low < 0.05 < found.high


def test_a_ramp_is_noticed_without_its_stage_column():
    log = ramp(0.05).drop(columns="rollout_stage")
    assert ab.test(log, "success").outcome == "promote"
    assert ab.test(log.drop(columns="date"), "success").outcome == "inconclusive"


def test_a_mismatch_in_one_stage_is_named():
    log = ramp(0.05)
    lost = (log.rollout_stage == 25) & (log.prompt_release == "1.1.0") & (log.user_id % 3 == 0)
    assert "mismatch in stage 25" in ab.test(log[~lost], "success").reasons[0]


def test_blanks_are_missing_and_cannot_make_a_winner():
    log = visitors(share=0.5).astype({"success": float})
    hidden = (log.prompt_version == "1.10.0") & (log.success == 0) & (log.index % 2 == 0)
    found = ab.test(log.assign(success=log.success.mask(hidden)), "success")
    assert (found.low > 0, found.outcome) == (True, "inconclusive")


def test_an_unclear_control_is_asked_for():
    log = visitors().replace({"prompt_version": {"1.9.0": "terse", "1.10.0": "guided"}})
    with pytest.raises(PromptlabError, match="control="):
        ab.test(log, "success")


def test_a_mistyped_arm_is_no_third_arm():
    log = visitors().replace({"prompt_version": {"1.9.0": "control", "1.10.0": "treatment"}})
    log.loc[log.index[log.prompt_version == "control"][:3], "prompt_version"] = "control."
    with pytest.raises(PromptlabError, match="look like one arm"):
        ab.test(log, "success")
    log.loc[log.index[log.prompt_version == "control"][::2], "prompt_version"] = "control."
    assert len(ab.test(log, "success", control="control").arms) == 3


@pytest.mark.parametrize("name", ["Customer No", "Household"])
def test_users_are_found_under_any_name(name):
    draw = np.random.default_rng(0)
    user = draw.integers(300, size=3000)
    log = pd.DataFrame({name: [f"h{n}" for n in user], "arm": np.where(user % 2, "b", "a")})
    log = log.assign(city=[f"c{n}" for n in draw.integers(60, size=3000)], won=user % 3 == 0)
    log = log[["city", *log.columns.drop("city")]]
    assert ab.test(log, "won").to_frame().equals(ab.test(log, "won", unit=name).to_frame())
    assert sum(ab.test(log.drop(columns=name), "won").users) == 3000


def test_monitoring_is_wider_and_survives_peeking():
    log = visitors(share=0.5)
    once, daily = ab.test(log, "success"), ab.test(log, "success", daily=True, planned=len(log))
    assert (daily.high - daily.low) / (once.high - once.low) == pytest.approx(1.55, abs=0.01)
    assert len(daily.days) == 10
    assert daily.days.low.iloc[-1] == pytest.approx(daily.low)
    assert daily.plot()._repr_png_()
    n = np.arange(1, 201) * 50
    k = np.random.default_rng(0).binomial(50, 0.74, (2, 1000, 200)).cumsum(axis=2)
    found = rates(k[0], n, k[1], n)
    assert (found.p(10_000) < 0.05).any(axis=1).mean() < 0.05 < (found.p() < 0.05).any(1).mean()
    low, high = found.interval(10_000)
    assert (((low > 0) | (high < 0)) == (found.p(10_000) < 0.05)).all()


def test_rare_events():
    for events, n in enumerate([2995, 4742, 6294]):
        assert rate_bound(events, n) < 0.001 < rate_bound(events, n - 1)
        assert rate_bound(events, n) == pytest.approx(stats.beta.ppf(0.95, events + 1, n - events))
    assert rate_alarm(4, 300, 0.001)
    assert not rate_alarm(1, 300, 0.001)


@pytest.mark.parametrize(
    ("gain", "share", "total"), [(0.01, 0.2, 92_995), (0.01, 0.5, 59_334), (0.073, 0.2, 1625)]
)
def test_sample_size_and_its_reverse(gain, share, total):
    plan = ab.sample_size(rate=0.742, gain=gain, share=share, per_day=10_000)
    assert (plan.total, plan.days) == (total, pytest.approx(total / 10_000))
    back = ab.sample_size(rate=0.742, days=plan.days, share=share, per_day=10_000)
    assert back.gain == pytest.approx(gain, rel=0.002)


def test_repeat_users_need_more_traffic():
    log = visitors(20_000, 0.5)
    plan = ab.sample_size(log, "success", days=10)
    assert plan.gain == pytest.approx(2.8 * ab.test(log, "success").estimates[0].se, rel=0.05)
    assert plan.design_effect > 2
    longer = ab.sample_size(log, "success", days=20)
    twice = ab.test(pd.concat([log, log]), "success").estimates[0].se
    assert longer.gain < longer.gain_if_same_users < 2.8 * twice
    assert "new users arriving" in repr(longer)


def test_cookie_cats(data):
    path = data / "cookie_cats" / "players.csv"
    week = lab.ab.test(path, "retention_7", split={"gate_30": 50, "gate_40": 50})
    assert "8,502 of 44,700 requests in gate_30, 8,279 of 45,489" in repr(week)
    assert (week.outcome, week.sample_ratio_ok) == ("reject", True)
    assert week.p == pytest.approx(0.001554, rel=0.01)
    assert ab.test(path, "retention_1").p == pytest.approx(0.07441, rel=0.001)
    assert ab.test(path, "sum_gamerounds").p == pytest.approx(0.3759, rel=0.001)


def test_asos(data):
    rows = pd.read_csv(data / "asos" / "snapshots.csv", dtype={"experiment_id": str})
    streams = [rows.experiment_id, rows.variant_id, rows.metric_id]
    se = np.sqrt(rows.variance_c / rows.count_c + rows.variance_t / rows.count_t)
    size = 4 * rows.count_c * rows.count_t / (rows.count_c + rows.count_t)
    found = ArmTest(0, 0, rows.mean_t - rows.mean_c, se, size, 0)
    planned = (rows.count_c + rows.count_t).groupby(streams).transform("last")
    hits = [pd.Series(found.p(n) < 0.05).groupby(streams).any().sum() for n in (None, planned)]
    assert hits == [112, 35]


def two_arms(control, treatment, name="rating", **more):
    arm = ["control"] * len(control) + ["treatment"] * len(treatment)
    return pd.DataFrame({"arm": arm, name: [*control, *treatment], **more})


def test_a_small_arm_that_missed_a_rare_loss_does_not_win():
    control = [1] * 250 + [5] * 4750
    lucky = ab.test(two_arms(control, [5] * 30), "rating")  # as one equal arm in five would be
    assert (lucky.outcome, lucky.low > 0) == ("inconclusive", True)
    assert "rare extremes" in lucky.reasons[0]
    assert ab.test(two_arms(control, [5] * 200), "rating").outcome == "promote"


def test_an_even_split_needs_no_allowance_for_skew():
    (found,) = ab.test(two_arms(*np.random.default_rng(0).lognormal(size=(2, 500)))).estimates
    assert found.wary().se == found.se


def test_constant_or_single_values_give_an_interval_of_some_width():
    steady = ab.test(two_arms([5] * 10, [5] * 10), margin=0.01)
    assert (steady.outcome, steady.low < -0.5, steady.p) == ("inconclusive", True, 1)
    single = ab.test(two_arms([2.5], [3]))
    assert (single.outcome, single.low, single.p) == ("inconclusive", -np.inf, 1)


def test_totals_and_misspelt_labels_are_refused():
    with pytest.raises(PromptlabError, match="test_counts"):
        ab.test(two_arms([560] * 14, [150] * 14, users=[800] * 14 + [200] * 14), "rating")
    with pytest.raises(PromptlabError, match="No request has"):
        ab.test(two_arms(*[["ok", "refusal"] * 99] * 2, "outcome"), "outcome=refusl", margin=0.05)


@pytest.mark.parametrize("name", ["username", "email", "device_id", "distinct_id", "user.id"])
def test_users_are_found_under_other_usual_names(name):
    log = two_arms([0, 1] * 20, [1] * 40, **{name: np.arange(80) // 10})
    assert ab.test(log, "rating").users == (4, 4)
