import runpy

import numpy as np
import pandas as pd
import pytest
from conftest import REPO
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import promptlab as lab
from promptlab.stats.ppi import agreement, corrected_mean

UNIT = ((0, 1), (0, 1))


def table(n=600, labelled=100, seed=0, rates=(0.7, 0.7), lenient=(0.1, 0.6)):
    """Two equally good variants, and a judge that passes more of the second's wrong answers."""
    rng, parts = np.random.default_rng(seed), []
    for name, rate, slack in zip(["old", "new"], rates, lenient, strict=True):
        human = (rng.random(n) < rate).astype(float)
        judge = np.maximum(human, rng.random(n) < slack)
        human[labelled:] = np.nan
        parts.append(
            pd.DataFrame({"variant": name, "case_id": range(n), "judge": judge, "human": human})
        )
    return pd.concat(parts, ignore_index=True)


def test_the_estimate_equals_ppi_py_and_the_interval_is_a_little_wider():
    rows = table(3000, 500).query("variant == 'new'")
    human, judge = rows.human.to_numpy(), rows.judge.to_numpy()
    # ppi_mean_ci(human[:500], judge[:500], judge[500:], alpha=0.05) in ppi-python 0.2.3. It is
    # recorded because that package needs numba, which does not run on the latest NumPy.
    low, high = 0.678982943026304, 0.7462507440274692
    ours = corrected_mean(human, judge, UNIT)
    assert ours.estimate == pytest.approx((low + high) / 2, abs=1e-8)
    assert 1 < (ours.high - ours.low) / (high - low) < 1.03


def test_with_every_case_labelled_the_difference_is_the_padded_t():
    rows = table(80, 80)
    gaps = rows.human[80:].to_numpy() - rows.human[:80].to_numpy()
    ends = stats.ttest_1samp(np.r_[gaps, 1, -1], 0).confidence_interval(0.99)
    found = lab.calibrate(rows, "human").difference("new", "old", 0.01)
    assert found == pytest.approx((gaps.mean(), *ends))


@pytest.mark.parametrize("levels", [2, 5])
def test_kappas_equal_scikit_learns(levels):
    rng = np.random.default_rng(levels)
    a = rng.integers(levels, size=300)
    b = np.where(rng.random(300) < 0.6, a, rng.integers(levels, size=300))
    assert list(agreement(a, b).values()) == pytest.approx(
        [
            np.mean(a == b),
            cohen_kappa_score(a, b),
            cohen_kappa_score(a, b, weights="quadratic"),
            stats.pearsonr(a, b)[0],
        ]
    )


def test_a_sample_with_no_disagreement_still_leaves_doubt():
    found = lab.calibrate(table(labelled=20, rates=(1, 1)), "human")
    assert (found.to_frame().low < 0.9).all()
    assert (found.to_frame().high == 1).all()
    assert found.agreement.kappa.isna().all()
    assert found.plot()._repr_png_()


def test_a_judge_that_flatters_the_challenger_promotes_it_only_uncorrected():
    rows = table()
    assert lab.decide(rows.drop(columns="human")).outcome == "promote"
    found = lab.calibrate(rows, "human")
    assert lab.decide(rows.drop(columns="human"), calibration=found).outcome == "inconclusive"
    better = table(labelled=200, rates=(0.5, 0.8))
    found = lab.calibrate(better, "human")
    assert lab.decide(better.drop(columns="human"), calibration=found).outcome == "promote"


def test_groups_widen_the_interval_enough():
    rng, covered, groups = np.random.default_rng(0), np.zeros(2), np.arange(1200) % 30
    for _ in range(400):
        human = (rng.random(1200) < rng.beta(1, 1, 30)[groups]).astype(float)
        judge = np.where(rng.random(1200) < 0.9, human, 1 - human)
        human[rng.permutation(1200)[200:]] = np.nan
        fits = [corrected_mean(human, judge, UNIT, groups=given) for given in (None, groups)]
        covered += [fit.low <= 0.5 <= fit.high for fit in fits]
    assert covered[0] / 400 < 0.8 < 0.93 < covered[1] / 400


def test_the_group_column_reaches_the_interval():
    rows = table()
    rows["group"] = np.tile(rows.judge[600:].to_numpy() - rows.judge[:600].to_numpy(), 2)
    widths = [
        np.ptp(lab.calibrate(given, "human").difference("new", "old")[1:])
        for given in (rows, rows.drop(columns="group"))
    ]
    assert widths[0] > 2 * widths[1]


def test_a_file_of_two_raters_labels_gives_agreement_between_them(root):
    rows = table()
    one = (
        rows.dropna().rename(columns={"human": "Label", "case_id": "Case ID"}).drop(columns="judge")
    )
    two = one.assign(Label=one.Label.mask(one.index < 20, 1 - one.Label))
    pd.concat([one.assign(Rater="one"), two.assign(Rater="two")]).to_csv(
        "l.csv", sep=";", decimal=",", index=False
    )
    rows.drop(columns="human").to_csv("scores.csv", index=False)
    found = lab.calibrate("scores.csv", "l.csv").agreement
    assert found["and"].tolist() == ["one", "two", "two"]
    assert (found.n[2], found.agreement[2]) == (200, 0.9)


def test_labels_that_cannot_be_trusted_are_refused():
    rows = table().assign(output="text")
    labels = rows.dropna()
    hardest = rows.sort_values("judge")[:100].assign(human=0)
    for wrong, cause in [
        (labels.assign(output="other text"), "no reply"),
        (labels.assign(case_id=labels.case_id + 1000), "no reply"),
        (labels.drop(columns=["variant", "output"]), "several replies"),
        (labels[:5], "10 labelled cases"),
        (hardest, "not a random sample"),
    ]:
        with pytest.raises(lab.PromptlabError, match=cause):
            lab.calibrate(rows, wrong, "judge")


def test_a_failed_verdict_does_not_drop_its_label():
    rows = table(100, 100)
    rows["score_error"] = np.where(rows.human == 0, "unreadable", None)
    rows.loc[rows.human == 0, "judge"] = np.nan
    assert lab.calibrate(rows, "human").to_frame().corrected.tolist() == pytest.approx(
        rows.groupby("variant", sort=False).human.mean().tolist()
    )


def test_verdicts_that_fail_on_hard_cases_do_not_bias_the_difference():
    rows = table(20_000, 2000, lenient=(0, 0))
    hard = rows.case_id.isin(rows.case_id[(rows.variant == "old") & (rows.judge == 0)])
    rows["score_error"] = np.where(hard & (rows.variant == "new"), "unreadable", None)
    rows["judge"] = rows.judge.mask(rows.score_error.notna())
    assert lab.calibrate(rows, "human").difference("new", "old")[0] == pytest.approx(0, abs=0.02)


def test_a_calibration_knows_its_own_scores():
    found = lab.calibrate(table(), "human")
    assert lab.decide(table()[::-1], calibration=found).outcome == "inconclusive"
    for other in (table(seed=1), table()[:-1]):
        with pytest.raises(lab.PromptlabError, match="other results"):
            lab.decide(other, calibration=found)


def test_pairwise_labels_from_the_sample_overrule_a_judge_that_likes_length():
    def run(new):
        variants = [lab.Variant("{q}", lambda m, t=t: t, name=t[:3]) for t in ("old", new)]
        return lab.run(variants, [{"q": n} for n in range(200)], [judge], log=False, repeats=2)

    judge = lab.scorers.PairwiseJudge(
        lambda m: "A" if "old\n</answer_B" in m[-1]["content"] else "B"
    )
    results = run("new and long")
    labels = lab.label(results, judge, n=30)
    labels.record({i.id: {"scores": {"better": i.answers[0] == "old"}} for i in labels.items(30)})
    found = lab.calibrate(results, labels)
    assert (found.metric, found.difference("new", "old")[0]) == ("win_rate", -0.5)
    assert found.agreement[["n", "agreement"]].values.tolist() == [[30, 0]]
    assert lab.decide(results, calibration=found).outcome == "reject"
    assert lab.calibrate(results, labels.save("labels.csv")).to_frame().equals(found.to_frame())
    for stale in (labels, "labels.csv"):
        with pytest.raises(lab.PromptlabError):
            lab.calibrate(run("new, reworded"), stale)


def test_hanna_with_100_labels_covers_the_human_mean(data):
    coverage = runpy.run_path(str(REPO / "benchmarks/simulate_judges.py"))["hanna"](
        data, 100
    ).coverage
    assert coverage.mean() >= 0.94
    stories = pd.read_csv(data / "hanna/ratings.csv").query("criterion == 'coherence'")
    stories, covered = stories.rename(columns={"story_id": "case_id"}), 0
    for seed in range(50):
        labels = stories.sample(100, random_state=seed).rename(columns={"human_mean": "label"})
        row = lab.calibrate(stories, labels, "ChatGPT_p1").to_frame().iloc[0]
        covered += row.low <= stories.human_mean.mean() <= row.high
    assert row.judge < 1.5
    assert covered >= 47
