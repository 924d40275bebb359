import csv
from html.parser import HTMLParser
from itertools import pairwise

import openpyxl
import pytest
from statsmodels.stats.proportion import proportion_confint

import promptlab as lab

NASTY = ["<script>alert(1)</script>", "$x^$ \\(y\\)", "\x1b[2J\x07", "=1+1", "@SUM(A1)", "**b**"]


def echo(messages):
    return messages[-1]["content"]


@pytest.fixture
def results():
    cases = [{"id": text, "q": text, "expected": text} for text in NASTY]
    variants = [lab.Variant("{q}", echo), lab.Variant("no {q}", echo, name="".join(NASTY) + "한글")]
    return lab.run(variants, cases, [lambda output, case: output == case.expected], log=False)


def tags(page):
    found = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.add(tag)
    parser.feed(page)
    return found


def test_text_is_inert_on_pages_in_terminals_and_in_plots(results):
    for shown in (results, results.side_by_side(), results.failures(), lab.decide(results)):
        page = shown.save("report.html").read_text()
        assert "script" not in tags(page) | tags(shown._repr_html_())
        assert "$x^$" not in shown._repr_html_()
        assert "\x1b" not in repr(shown) + page
    assert "data:image/png" in results.save("report.html").read_text()


def test_text_is_inert_in_spreadsheets(results):
    with results.save("rows.csv").open(encoding="utf-8-sig") as file:
        outputs = [row["output"] for row in csv.DictReader(file)]
    assert outputs[3:5] == ["'=1+1", "'@SUM(A1)"]
    sheet = openpyxl.load_workbook(results.save("rows.xlsx")).active
    assert (sheet["D5"].value, sheet["D5"].data_type) == ("=1+1", "s")
    assert sheet.column_dimensions["D"].width > len(NASTY[0])


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
def test_saved_rows_can_be_analysed_again(results, name):
    again = lab.compare(results.save(name), "score").to_frame()
    assert again["p"].tolist() == lab.compare(results).to_frame()["p"].tolist()


@pytest.mark.parametrize("right", [0, 37, 100])
def test_the_leaderboard_interval_is_close_to_agresti_coull(right):
    table = [
        {"case_id": n, "output": "a", "expected": "a" if n < right else "b"} for n in range(100)
    ]
    row = lab.score(table, [lab.scorers.exact_match]).leaderboard().to_frame().iloc[0]
    oracle = proportion_confint(right, 100, method="agresti_coull")
    assert (row["low"], row["high"]) == pytest.approx(oracle, abs=0.002)


def test_related_cases_widen_the_leaderboard_interval():
    def width(size):
        table = [
            {"case_id": n, "group": n // size, "output": "a", "expected": "ab"[n // 10 % 2]}
            for n in range(200)
        ]
        row = lab.score(table, [lab.scorers.exact_match]).leaderboard().to_frame().iloc[0]
        return row["high"] - row["low"]

    assert width(10) > 3 * width(1)


def test_regressions_come_first_side_by_side():
    table = [
        {"variant": variant, "case_id": n, "output": output, "expected": "y"}
        for variant, outputs in (("old", "yny"), ("new", "yyn"))
        for n, output in enumerate(outputs)
    ]
    pairs = lab.score(table, [lab.scorers.exact_match]).side_by_side().to_frame()
    assert pairs[["case_id", "change"]].to_numpy().tolist() == [
        ["2", "worse"], ["1", "better"], ["0", "same"],
    ]  # fmt: skip


def test_views_take_a_variant_or_its_name(results):
    name = list(results.variants)[1]
    assert repr(results.side_by_side(results.best())) == repr(results.side_by_side(name))
    assert results.confusion(results.best()).variant == name


@pytest.mark.parametrize(
    ("view", "given", "said"),
    [
        ("side_by_side", ["baseline"], "type list names no variant"),
        ("side_by_side", 0, "type int names no variant"),
        ("side_by_side", "baseline", "is the baseline"),
        ("side_by_side", lab.Variant("other {q}", echo, name="x"), "'x' is not in these results"),
        ("confusion", "basline", "Did you mean 'baseline'"),
        ("failures", ["kind"], "takes one name"),
        ("failures", "output", "Unknown tag 'output'"),
    ],
)
def test_views_refuse_anything_else(results, view, given, said):
    with pytest.raises(lab.PromptlabError, match=said):
        getattr(results, view)(given)


def test_a_page_says_what_was_tested_and_what_its_columns_mean():
    variants = lab.grid(lab.Variant("old {q}", echo), prompt={"good": "{q}", "bad": "lost {q}"})
    cases = [{"q": f"word{n}", "expected": f"word{n}"} for n in range(30)]
    results = lab.run(variants, cases, [lab.scorers.exact_match], log=False)
    verdict = lab.decide(results).save("verdict.html").read_text()
    assert all(text in verdict for text in ("old {q}", "30 cases", "p_adjusted: how often"))
    assert "lost {q}" not in verdict
    page = results.save("results.html").read_text()
    assert all(text in page for text in ("lost {q}", "old word0", "15 more rows."))
    assert "to_frame" not in page + verdict


@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_long_names_are_whole_and_apart_in_plots(count):
    names = [
        f"고객 상담용 아주 길고 자세한 지시문 / {n} / {'a long name ' * 4}end" for n in range(count)
    ]
    table = [{"variant": name, "case_id": 1, "output": "a", "expected": "b"} for name in names]
    results = lab.score(table, [lab.scorers.exact_match])
    for plot in (results.plot(), results.failures().plot()):
        plot.draw_without_rendering()
        labels = plot.axes[0].get_yticklabels()
        boxes = [label.get_window_extent() for label in labels]
        assert " ".join(labels[-1].get_text().split()).startswith(names[-1])
        assert all(above.y0 > below.y1 for above, below in pairwise(boxes))
        assert min(box.x0 for box in boxes) >= 0
