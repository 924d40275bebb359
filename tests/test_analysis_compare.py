import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scored import discordant, long, numbered, play, playing, score
from statsmodels.stats.multitest import multipletests

import promptlab as lab

NAN = float("nan")


def row(data, *args, **options):
    return lab.compare(data, *args, **options).to_frame().iloc[0]


@pytest.mark.parametrize(
    ("counts", "method", "low", "high", "p"),
    [
        ((15, 5, 100), "padded", 0.00843, 0.18764, 0.032317),
        ((6, 16, 161), "padded", -0.1201, -0.0026, 0.040854),
        ((15, 5, 100), "mcnemar", 0.00994, 0.18614, 0.041389),
        ((6, 16, 161), "mcnemar", -0.1195, -0.0032, 0.052479),
        ((0, 0, 50), "padded", -0.0551, 0.0551, 1),
    ],
)
def test_reference_values(counts, method, low, high, p):
    found = row(long(**discordant(*counts)), method=method)
    assert (found.low, found.high) == pytest.approx((low, high), abs=6e-5)
    assert found.p == pytest.approx(p, abs=1e-6)
    assert (found.wins, found.losses, found.n) == counts


def test_agrees_with_scipy_and_statsmodels_in_any_row_order():
    rng = np.random.default_rng(0)
    scores = {f"v{n}": rng.normal(50 + 2 * n, 9, 40) for n in range(5)}
    table = long(**scores).sample(frac=1, random_state=0)
    found = lab.compare(table, baseline="v0").to_frame().set_index("variant").sort_index()
    plain = lab.compare(table, baseline="v0", method="t").to_frame().set_index("variant")
    for name, got in found.iterrows():
        span, d = np.ptp([scores["v0"], scores[name]]), scores[name] - scores["v0"]
        test = stats.ttest_1samp(np.r_[d, span, -span], 0)
        assert [got.low, got.high, got.p] == pytest.approx(
            [*test.confidence_interval(), test.pvalue]
        )
        assert got["diff"] == pytest.approx(d.mean())
        assert plain.p[name] == pytest.approx(stats.ttest_rel(scores[name], scores["v0"]).pvalue)
    assert list(found.p_adjusted) == pytest.approx(multipletests(found.p, method="holm")[1])


def test_published_win_rates_and_standard_errors(data):
    published = pd.read_csv(data / "alpacaeval2/expected.csv")
    means = lab.compare(data / "alpacaeval2/scores.csv", variants=list(published.variant)).means
    assert list(means.n) == list(published.n)
    assert list(100 * means["mean"]) == pytest.approx(list(published.published_win_rate), abs=1e-3)
    assert list(100 * means.se) == pytest.approx(list(published.published_standard_error), abs=1e-3)


def test_published_accuracies_by_task(data):
    published = pd.read_csv(data / "bbh_cot_vs_direct/expected.csv").set_index("task")
    found = lab.compare(
        data / "bbh_cot_vs_direct/cases.jsonl.gz",
        variants=["direct_correct", "cot_correct"],
        by="task",
        method="mcnemar",
    )
    rows = found.to_frame().assign(reading=found.readings).set_index("task").loc[published.index]
    assert list(100 * rows.baseline_mean) == pytest.approx(list(published.published_direct))
    assert list(100 * rows["mean"]) == pytest.approx(list(published.published_cot))
    assert list(rows.p) == pytest.approx(list(published.mcnemar_exact_p))
    assert list(rows.p_adjusted) == pytest.approx(multipletests(rows.p, method="holm")[1])
    assert rows.reading["sports_understanding"] == "better"
    assert rows.reading["salient_translation_error_detection"] == "cannot tell"


def test_repeats_are_averaged_and_flaky_cases_shown():
    first, second = long(a=[1, 0, 0], b=[1, 1, 0]), long(a=[1, 0, 0], b=[1, 0, 0])
    found = lab.compare(pd.concat([first, second]))
    oracle = stats.ttest_1samp([0, 0.5, 0, 1, -1], 0)
    assert found.to_frame().loc[0, ["n", "p"]].tolist() == pytest.approx([3, oracle.pvalue])
    assert found.flaky[["variant", "case_id", "mean"]].values.tolist() == [["b", "1", 0.5]]
    assert found.means[["variance", "flaky"]].values.tolist() == [[0, 0], [pytest.approx(1 / 6), 1]]
    assert "Flaky" in repr(found)


def test_groups_use_the_jackknife():
    rng = np.random.default_rng(1)
    group = rng.integers(12, size=200)
    a, b = rng.random((2, 200)) < rng.random((2, 12))[:, group]
    d = b * 1.0 - a
    without = np.array([d[group != g].mean() for g in range(12)])
    reach = stats.t.ppf(0.975, 11) * np.sqrt(11 * without.var())
    found = lab.compare(long(a=a, b=b).assign(doc=np.tile(group, 2)), "score", group="doc")
    assert found.to_frame().loc[0, ["low", "high"]].tolist() == pytest.approx(
        d.mean() + [-reach, reach] * np.ones(2)
    )
    assert "12 groups" in repr(found)


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_a_few_groups_that_agree_prove_nothing(groups):
    table = long(a=[0] * 90, b=[1] * 90)
    assert lab.compare(table.assign(group=table.case_id % groups)).readings == ("cannot tell",)


def test_copies_of_a_case_add_no_evidence():
    copies = [{"id": f"{n}-{copy}", "n": n} for n in range(20) for copy in range(10)]
    assert lab.compare(play(copies, **discordant(4, 1, 20))).readings == ("cannot tell",)


def test_outputs_made_elsewhere_are_not_copies_for_sharing_an_answer():
    table = long(**discordant(30, 2, 100))
    table = table.assign(output=table.pop("score").map({0: "no", 1: "yes"}), expected="yes")
    verdict = lab.decide(lab.score(table, [lab.scorers.exact_match]))
    assert (verdict.outcome, verdict.tries) == ("promote", None)


def test_variants_by_index_by_value_and_with_odd_names():
    wide = pd.DataFrame(discordant(15, 5, 100))
    assert row(wide, variants=wide.columns).wins == 15
    results = play(**{"old ": wide.old, "old": wide.new, "third": wide.old})
    assert row(results, baseline=results.variants["old"]).losses == 15
    assert lab.decide(results, variants=["third", "old "]).challenger == "old "


def test_a_group_column_that_names_the_arms_is_no_cluster():
    table = long(**discordant(30, 2, 100))
    assert lab.compare(table.assign(group=table.variant)).readings == ("better",)


def test_lower_is_better():
    table = long(a=np.linspace(900, 1000, 40), b=np.linspace(500, 600, 40))
    assert lab.compare(table).readings == ("worse",)
    assert lab.compare(table, higher_is_better=False).readings == ("better",)
    assert row(table.rename(columns={"score": "latency_ms"}), "Latency ms").wins == 40
    wide = table.pivot(index="case_id", columns="variant", values="score")
    assert lab.compare(wide, "latency_ms", variants=["a", "b"]).readings == ("better",)


def test_blanks_and_absent_cases_are_left_out_and_counted():
    found = lab.compare(long(a=[1, 1, 0, 1, 1], b=[1, NAN, 1, 0]))
    assert found.to_frame().loc[0, ["n", "mean"]].tolist() == pytest.approx([3, 2 / 3])
    assert "'b' has 1 missing score and 1 absent case" in repr(found)


def test_failed_calls_stay_in_the_denominator():
    results = play(a=[1, 1, 0, 0], b=[1, 1, NAN, NAN])
    for form in (results, results.to_frame()):
        assert row(form)[["n", "mean", "diff"]].tolist() == [4, 0.5, 0]
        assert "2 failed calls" in repr(lab.compare(form))
        assert lab.decide(form).outcome == "inconclusive"


def test_an_outage_is_not_read_as_a_difference():
    found = lab.compare(play(a=[NAN] * 20 + [1] * 80, b=[1] * 100))
    assert found.readings == ("cannot tell",)
    assert "missing scores could explain" in repr(found)


def test_a_metric_called_error_marks_no_failures():
    table = long(a=[0.5, 0.25, 1], b=[0.5, 0.25, 0]).rename(columns={"score": "error"})
    assert row(table, "error")["mean"] == 0.25


def test_versions_of_a_case_set_are_compared_on_unchanged_cases():
    before, after = numbered(30, expected="x"), numbered(31, expected="x")
    after[3]["expected"] = "y"
    runs = [
        lab.run(playing(prompt, [x] * 31).replace(name="mine"), cases, [score], log=False)
        for prompt, x, cases in (("a", 0, before), ("b", 1, after))
    ]
    found = lab.compare(runs)
    assert found.to_frame().n[0] == 29
    assert "different versions" in repr(found) and "'c3', 'c30'" in repr(found)


def test_sheets_as_people_save_them(root):
    (root / "wide.csv").write_text(
        "\ufeffScores, March\n\nCase ID;Old;New\n1;0,5;1\n2;;TRUE\n3;50%;0,75\n", encoding="utf-8"
    )
    assert row("wide.csv", variants=["old", "new"])[["n", "diff"]].tolist() == [2, 0.375]
    results = play(**discordant(15, 5, 100))
    for name in ("rows.csv", "rows.xlsx"):
        assert row(results.save(root / name)).p == pytest.approx(0.032317, abs=1e-6)


def test_the_default_metric_is_not_a_factor_or_a_tag():
    table = long(**discordant(3, 1, 10))
    table.insert(2, "shots", (table.variant == "new") * 5)
    table.insert(2, "length", table.case_id * 7)
    assert lab.compare(table).metric == "score"
    ties = long(a=[1, 0, 1], b=[1, 0, 1]).assign(words=range(6))
    assert lab.compare(ties).metric == "score"


@pytest.mark.parametrize("method", ["padded", "t"])
@pytest.mark.parametrize(
    "scores",
    [
        {"a": [0], "b": [1]},
        {"a": [1, 0] * 20, "b": [1, 0] * 20},
        {"a": [0] * 40, "b": [0] * 40},
        {"a": [3.5] * 40, "b": [3.5] * 40},
        {"a": [0.3] * 40, "b": [0.1 + 0.2] * 40},
        {"a": [NAN, 0.2], "b": [0.9, 0.7]},
    ],
)
def test_degenerate_scores_cannot_tell(scores, method):
    found = lab.compare(long(**scores), method=method)
    figures = found.to_frame().iloc[0, 1:].astype(float)
    assert found.readings == ("cannot tell",)
    assert np.isfinite(figures).all() and figures.high - figures.low > 0.01
    assert lab.decide(long(**scores)).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (long(a=[1], b=[1]), {"metric": "scroe"}, "Did you mean 'score'"),
        (long(a=[1], b=[1]), {"baseline": "c"}, "Unknown variant 'c'"),
        (long(a=[1], b=[1]), {"by": "kind"}, "Unknown column 'kind'"),
        (long(a=[1], b=[0]), {"by": "score"}, "differs between the rows"),
        (long(a=[1], b=[1]), {"method": "wilcoxon"}, "Unknown method"),
        (long(a=[1], b=[1]), {"alpha": 5}, "alpha is 5"),
        (long(a=[0.5], b=[1]), {"method": "mcnemar"}, "pass/fail"),
        (long(a=[1, 0]), {}, "Add a challenger"),
        (long(a=[NAN], b=[NAN]), {}, "no scores"),
        (long(a=[NAN, 1], b=[1, NAN]), {}, "No case has"),
        (long(a=[1], b=[np.inf]), {}, "not finite"),
        (long(a=[1], b=[1]).assign(case_id=[1, None]), {}, "case_id is blank"),
        (long(a=[1, 1], b=[1, 1]).assign(score=["1", "0", "l", "1"]), {}, "not a number"),
        (pd.DataFrame({"a": [1], "b": [0]}), {}, r"variants=\["),
        (long(), {}, "no rows"),
        (long(a=[1, 1], b=[1, 1]).assign(variant=["a.", *"abb"]), {}, "'a' looks like 'a.'"),
        (None, {}, "list of rows"),
    ],
)
def test_clear_errors(table, options, message):
    with pytest.raises(lab.PromptlabError, match=message):
        lab.compare(table, **options)


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 2), min_size=1, max_size=40), st.integers(1, 9))
def test_test_and_interval_agree_and_mirror(pairs, groups):
    table = long(**dict(zip("ab", zip(*pairs, strict=True), strict=True)))
    table["group"] = table.case_id % groups
    there, back = (row(table, "score", baseline=name) for name in "ab")
    assert (there.p < 0.05) == (there.low > 0 or there.high < 0)
    assert [there.low, there.p, there.wins] == pytest.approx([-back.high, back.p, back.losses])
    assert there.low < there.high


@pytest.mark.parametrize(("n", "gain"), [(20, 0), (50, 0.1), (200, 0.05)])
def test_coverage(n, gain):
    draw = np.random.default_rng(n).random(1000 * n)
    better = draw < 0.1 + gain / 2
    wide = pd.DataFrame({"a": (draw < 0.2) & ~better, "b": better, "lot": np.arange(1000 * n) // n})
    found = lab.compare(wide, variants=["a", "b"], by="lot").to_frame()
    assert ((found.low <= gain) & (gain <= found.high)).mean() >= 0.935


def test_plots_many_variants_and_hostile_names(root):
    scores = np.random.default_rng(0).random((70, 30))
    found = lab.compare(long(**{f"$\\x$ <b>한국어 {n}": x for n, x in enumerate(scores)}))
    assert len(found.plot().axes[0].get_yticks()) == 60
    assert "<b>" not in found.save(root / "report.html").read_text()


def test_one_respelt_row_is_the_same_variant_but_twins_side_by_side_are_two(tmp_path):
    table = long(base=[0, 1] * 20, new=[1] * 40)
    table.assign(variant=["Base", *table.variant[1:]]).to_csv(path := tmp_path / "scores.csv")
    assert lab.compare(path).to_frame().equals(lab.compare(table).to_frame())
    assert lab.compare(long(A=[0] * 40, a=[1] * 40)).readings == ("better",)


@pytest.mark.parametrize("scale", [1, 5, 100])
def test_no_reading_claims_more_than_decide(scale):
    for n, reading, outcome in [(50, "cannot tell", "inconclusive"), (400, "better", "promote")]:
        old = scale * np.linspace(0.6, 0.9, n)
        table = long(old=old, new=old + scale * 0.023)
        found, span = lab.compare(table), np.ptp(table.score)
        oracle = stats.ttest_1samp([scale * 0.023] * n + [span, -span], 0).pvalue
        assert found.to_frame().p[0] == pytest.approx(oracle)
        assert oracle < 0.05
        assert found.readings == lab.effects(table, factors=["variant"]).readings == (reading,)
        assert lab.compare(table, method="t").readings == (reading,)
        assert lab.decide(table).outcome == outcome


def test_very_unequal_groups_count_as_fewer():
    sizes = np.array([2, 4, 6, 12, 26] * 2)
    group = np.repeat(np.arange(10), sizes)
    d = np.linspace(-1, 1, 10)[group]
    without = np.array([d[group != g].mean() for g in range(10)])
    reach = stats.t.ppf(0.975, 100**2 / (sizes @ sizes) - 1) * np.sqrt(9 * without.var())
    found = lab.compare(long(a=0 * d, b=d).assign(group=np.tile(group, 2)), "score")
    assert found.to_frame().high[0] == pytest.approx(d.mean() + reach)


@pytest.mark.parametrize("foot", [["Total"], ["Average"], [""], ["Total", "Average"]])
def test_totals_at_the_foot_of_a_wide_sheet_are_no_cases(foot):
    wide = pd.DataFrame({"old": [0, 1] * 20, "new": [1] * 40})
    rows = [dict(wide.agg("mean" if name == "Average" else "sum"), topic=name) for name in foot]
    found = lab.compare(pd.concat([wide, pd.DataFrame(rows)]), variants=["old", "new"])
    assert found.to_frame().equals(lab.compare(wide, variants=["old", "new"]).to_frame())
    assert "sums up" in repr(found)


def asked_ten_times(column="Question", text="What is {} and one?"):
    """Twenty questions that show no difference, and ten copies of each that would."""
    once = pd.DataFrame({column: map(text.format, range(20)), "old": [0] * 4 + [1] * 16})
    ten = once.assign(new=[1] * 19 + [0]).loc[once.index.repeat(10)].reset_index(drop=True)
    return ten.assign(output=[f"It is {n}" for n in range(200)])


@pytest.mark.parametrize(
    "sheet",
    [
        *map(
            asked_ten_times, ["Question", "질문", "ticket", "candidate question", "Sentiment text"]
        ),
        asked_ten_times("问题", "第{}个问题是什么"),
        asked_ten_times("Search term", "term{}"),
        asked_ten_times("Q#", "{}").assign(attempt=[*range(10)] * 20),
        asked_ten_times().assign(ID=range(200)),
        asked_ten_times().assign(Question=lambda f: f.Question.mask(f.index % 10 > 0)),
        asked_ten_times().assign(
            Question=lambda f: f.Question.mask(f.index % 2 > 0, f.Question.str.lower().str[:-1])
        ),
    ],
)
def test_a_sheet_that_repeats_its_questions_gains_no_confidence(sheet):
    sides = {"variants": ["old", "new"]}
    stated = lab.compare(sheet.assign(of=np.arange(200) // 10), group="of", **sides)
    found = lab.compare(sheet, **sides)
    assert found.readings == ("cannot tell",)
    assert found.to_frame().equals(stated.to_frame())
    assert f"same {sheet.columns[0]} count as copies" in repr(found)
    assert lab.decide(sheet, **sides).outcome == "inconclusive"
    assert lab.compare(sheet.assign(n=range(200)), group="n", **sides).readings == ("better",)


def test_copies_are_seen_in_a_long_table_and_under_a_merged_group():
    wide = asked_ten_times().assign(id=range(200))
    table = wide.melt(["id", "Question"], ["old", "new"], "variant", "score")
    assert lab.compare(table).readings == ("cannot tell",)
    assert row(table.drop(columns="id").rename(columns={"variant": "Prompt version"})).n == 20
    merged = wide.assign(Question=wide.Question.mask(wide.index % 10 > 0))
    found = lab.compare(merged, variants=["old", "new"], group="Question")
    assert found.to_frame().equals(lab.compare(table).to_frame())


@pytest.mark.parametrize("name", ["baseline", "Control", "Old prompt"])
def test_a_sorted_table_keeps_its_baseline(name):
    table = long(**{"A new one": [0] * 40 + [1] * 60, name: [1] * 100})
    verdict = lab.decide(table)
    assert (verdict.outcome, verdict.baseline) == ("reject", name)
    assert lab.compare(table, baseline="A new one").readings == ("better",)


def test_wide_columns_that_sound_bad_need_a_direction():
    wide = pd.DataFrame({"Errors (old)": [0] * 90 + [1] * 10, "Errors (new)": [0] * 60 + [1] * 40})
    sides = {"variants": list(wide)}
    for analysis in (lab.compare, lab.decide):
        with pytest.raises(lab.PromptlabError, match="whether less is better"):
            analysis(wide, **sides)
    assert lab.compare(wide, "errors", **sides).readings == ("worse",)
    assert lab.compare(wide, higher_is_better=True, **sides).readings == ("better",)
    assert lab.decide(wide, lab.Gate(higher_is_better=False), **sides).outcome == "reject"


@pytest.mark.parametrize(
    "columns",
    [
        {"question": "Sum this up"},
        {"question": ["Sum this up", "Translate"] * 100, "document": range(200)},
        {"question": ["One", "Two"] + [None] * 198},
        {"topic": ["a long name of a topic", "another one of the topics"] * 100},
        {"trial": range(200)},
        {"prompt": ["short", "long"] * 100},
        {"topic": [f"one of the topics {n % 20}" for n in range(200)], "user question": range(200)},
        {"expected": [f"answer {n % 20}" for n in range(200)]},
    ],
)
def test_other_columns_make_no_copies(columns):
    wide = pd.DataFrame({"old": [0] * 40 + [1] * 160, "new": [1] * 190 + [0] * 10})
    plain = lab.compare(wide, variants=["old", "new"])
    assert repr(lab.compare(wide.assign(**columns), variants=["old", "new"])) == repr(plain)


def test_repeats_of_unnamed_cases_are_refused():
    wide = pd.DataFrame({"Trial": [1, 2, 3] * 20, "old": [0, 1] * 30, "new": 1})
    with pytest.raises(lab.PromptlabError, match="Trial suggests that cases are repeated"):
        lab.compare(wide, variants=["old", "new"])


@pytest.mark.parametrize("name", ["Latency (ms)", "cost", "error_rate", "hallucinated"])
def test_more_of_a_bad_thing_is_worse(name):
    table = long(a=[0] * 40, b=[1] * 40).rename(columns={"score": name})
    assert lab.compare(table, name).readings == ("worse",)
    assert lab.compare(table, name, higher_is_better=True).readings == ("better",)


@pytest.mark.parametrize("name", ["index", "Row", "timestamp", "tokens", "Word count", "Raters"])
def test_a_counter_is_not_taken_for_the_metric(name):
    table = long(a=[1] * 40, b=[1] * 40)
    table.insert(0, name, range(80))
    assert lab.compare(table).metric == "score"
