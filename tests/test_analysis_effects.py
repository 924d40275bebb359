from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scored import numbered, score

import promptlab as lab


def table(cells, mean, n=80, noise=1.0, names="abc"):
    rng = np.random.default_rng(0)
    rows = [
        {**dict(zip(names, cell, strict=False)), "case_id": case}
        | {"score": mean(*cell) + case % 7 + noise * rng.normal()}
        for cell in cells
        for case in range(n)
    ]
    return pd.DataFrame(rows)


def test_effects_match_centred_regression_and_the_padded_contrast():
    rows = table(product((0, 1), repeat=3), lambda a, b, c: a + 2 * a * b)
    found = lab.effects(rows, factors=list("abc")).to_frame().set_index("factor")
    centred = rows.assign(**{name: rows[name] - 0.5 for name in "abc"})
    fit = smf.ols("score ~ (a + b + c) ** 2", centred).fit()
    assert list(found.effect) == pytest.approx(list(fit.params[1:]))
    assert list(found.index) == ["a", "b", "c", "a × b", "a × c", "b × c"]
    means = rows.pivot_table("score", "case_id", ["a", "b"])
    contrast, span = means[1, 1] - means[1, 0] - means[0, 1] + means[0, 0], 2 * np.ptp(rows.score)
    oracle = stats.ttest_1samp(np.r_[contrast, span, -span], 0).confidence_interval()
    assert found.loc["a × b", ["low", "high"]].tolist() == pytest.approx(list(oracle))


def test_three_levels_against_the_first_in_long_and_wide_form():
    gains = {"plain": 0, "warm": 3, "curt": -2}
    rows = table(product(gains, "xy"), lambda a, b: gains[a], noise=0)
    rows["variant"] = rows.a + rows.b
    wide = rows.pivot(index="case_id", columns="variant", values="score")
    levels = {a + b: {"a": a, "b": b} for a, b in product(gains, "xy")}
    for found in (lab.effects(rows), lab.effects(wide, variants=levels)):
        assert found.to_frame().level.tolist()[:3] == ["warm", "curt", "y"]
        assert found.to_frame().effect.tolist() == pytest.approx([3, -2, 0, 0, 0])
        assert found.readings[:3] == ("better", "worse", "cannot tell")
    assert len(found.plot("a", "b").axes[0].lines) == 2
    assert len(found.plot().axes[0].get_yticks()) == 5


def test_an_incomplete_grid_gives_an_inert_factor_nothing():
    found = lab.effects(
        table([(0, 0), (1, 0), (1, 1)], lambda a, b: a, noise=0), factors=["a", "b"]
    )
    assert found.to_frame().effect.tolist() == pytest.approx([1, 0])
    assert found.aliased == ("a × b",) and "lacks 1 cell (0 / 1)" in repr(found)


def test_confounded_factors():
    with pytest.raises(lab.PromptlabError, match="confounded"):
        lab.effects(table([(0, 0), (1, 1)], lambda a, b: a), factors=["a", "b"])
    cells = [(a, a, c) for a, c in product((0, 1), repeat=2)]
    found = lab.effects(table(cells, lambda a, b, c: 5 * a), factors=list("abc"))
    assert found.to_frame().factor.tolist() == ["c"] and {"a", "b"} <= set(found.aliased)


def run(make, base, **factors):
    def model(messages):
        text = " ".join(turn["content"] for turn in messages)
        return str(int(int(text.split()[-1]) < 30 + 40 * ("good" in text)))

    return lab.run(make(lab.Variant(base, model), **factors), numbered(100), [score], log=False)


PROMPTS = {"bad": "bad {n}", "good": "good {n}"}
SYSTEMS = {"none": None, "some": "Be brief."}


@pytest.mark.parametrize("base", ["bad {n}", "good {n}", "outside {n}"])
def test_a_grids_first_level_is_the_reference_wherever_its_base_lies(base):
    results = run(lab.grid, base, prompt=PROMPTS, system=SYSTEMS)
    for data in (results, results.to_frame()):
        found = lab.effects(data).to_frame()
        assert found.level.tolist() == ["good", "some", "good × some"]
        assert found.effect.tolist() == pytest.approx([0.4, 0, 0])


def test_an_ablation_and_one_factor_of_it():
    results = run(lab.ablate, "good {n}", prompt=PROMPTS, system=SYSTEMS)
    assert lab.effects(results).to_frame().effect.tolist() == pytest.approx([-0.4, 0])
    assert lab.effects(results, factors=["system"]).to_frame().effect.tolist() == [0]


def test_truncation_and_failures_are_named():
    rows = table(product((0, 1), repeat=2), lambda a, b: 0)
    hit = (rows.a == 1) & (rows.case_id < 30)
    rows["score"] = ~hit
    cut = lab.effects(rows.assign(stop_reason=np.where(hit, "max_tokens", "")), factors=["a", "b"])
    assert "Truncation could explain the effect of 'a'" in repr(cut)
    failed = lab.effects(rows.assign(error=np.where(hit, "timeout", "")), factors=["a", "b"])
    assert "Missing scores could explain" in repr(failed) and "worse" not in failed.readings


@pytest.mark.parametrize("n", [1, 50])
def test_constant_scores_cannot_tell(n):
    rows = table(product((0, 1), repeat=2), lambda a, b: 0, n).assign(score=0.7)
    found = lab.effects(rows, factors=["a", "b"])
    assert set(found.readings) == {"cannot tell"}
    assert (found.to_frame().eval("high - low") > 0.01).all()


def test_clear_errors():
    rows = table([(0,), (1,)], lambda a: a).assign(variant=lambda rows: rows.a, kind="x")
    for options, message in (
        ({"factors": ["aa"]}, "Unknown column"),
        ({"factors": ["kind"]}, "No factor has two levels"),
        ({"factors": ["case_id"]}, "varies within variant"),
    ):
        with pytest.raises(lab.PromptlabError, match=message):
            lab.effects(rows, "score", **options)
