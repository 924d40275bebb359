import json
import subprocess
import sys

import pandas as pd
import pytest
from jupyter import jupyterlab

import promptlab as lab

CASES = [{"id": n, "question": f"q{n}", "grade": "SECRET"} for n in range(60)]


def says(text, name):
    return lab.Variant("{question}", lambda m: f"{text} {m[-1]['content']}", name=name)


def run(old="bad", new="=good", cases=CASES):
    return lab.run([says(old, "name-old"), says(new, "name-new")], cases, [], log=False)


def mark(labels, items, score=lambda item: "good" in item.answers[0]):
    (criterion,) = labels.rubric.criteria
    labels.record({item.id: {"scores": {criterion: float(score(item))}} for item in items})


def means(labels):
    return labels.to_frame().groupby("variant").label.mean().to_dict()


def test_the_sample_ignores_the_order_of_cases_and_grows_without_changing():
    first = list(lab.label(run(), n=10).items(10))
    again = list(lab.label(run(cases=CASES[::-1]), n=20).items(20))
    assert (len(first), len(again), again[:20]) == (20, 40, first)
    asked = [int(item.inputs["question"][1:]) for item in again[::2]]
    assert asked != sorted(asked)
    assert 3 < sum("good" in item.answers[0] for item in again[::2]) < 17


def test_a_choice_is_blind_to_sides_and_maps_back_to_a_win_rate():
    labels = lab.label(run(), "pairwise")
    items = list(labels.items(50))
    assert 12 < sum("good" in item.answers[0] for item in items) < 38
    mark(labels, items)
    assert means(labels) == {"name-old": 0.5, "name-new": 1}
    assert means(lab.label(run("=good", "bad"), "pairwise")) == {"name-old": 0.5, "name-new": 0}


def test_a_label_follows_its_text_and_its_question():
    labels = lab.label(run())
    mark(labels, labels.items(50))
    assert means(lab.label(run(new="changed"))) == {"name-old": 0}
    assert means(lab.label(run("=good", "bad"))) == {"name-old": 1, "name-new": 0}
    assert lab.label(run(), criteria="The answer is polite.").to_frame().empty


def test_labels_after_a_skipped_item_are_not_called_random():
    labels = lab.label(run())
    items = list(labels.items(50))
    mark(labels, items[:10] + items[11:20])
    assert labels.to_frame().groupby("random").case_id.nunique().to_dict() == {True: 5, False: 5}


def test_labels_are_kept_outside_the_state_folder_and_a_newer_format_is_refused(root):
    labels = lab.label(run(), rater="../김 민수")
    mark(labels, labels.items(1))
    (path,) = root.glob("labels/*/*.jsonl")
    assert "name-" not in path.read_text()
    assert "../김 민수 2" in repr(labels)
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(lab.PromptlabError, match="newer"):
        labels.to_frame()


def test_kernels_that_save_at_once_lose_nothing(root):
    code = (
        "import sys, pathlib; from promptlab.labels.store import save_labels\n"
        "for n in range(40): save_labels(pathlib.Path.cwd() / 'labels/q', 'same', "
        "{f'x{n}': {'scores': {sys.argv[1]: 1}}})"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    lines = (root / "labels/q/same.jsonl").read_text().splitlines()
    assert [json.loads(line)["scores"] for line in lines] == [{"a": 1, "b": 1}] * 40


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_blind_sheet_comes_back_in_any_order_as_each_raters_labels(root, kind):
    labels = lab.label(run(), n=10)
    path = labels.export_sheet(root / f"sheet.{kind}")
    sheet = (pd.read_csv if kind == "csv" else pd.read_excel)(path)
    assert not any(word in sheet.to_csv() for word in ("name-", "SECRET"))
    good = sheet.answer.str.contains("good")
    sheet["quality (pass or fail)"] = good.map({True: "Pass", False: "fail "})
    sheet["tags"] = good.map({False: "Wrong; made up"})
    write = "to_csv" if kind == "csv" else "to_excel"
    getattr(sheet[::-1], write)(path, index=False)
    rows = labels.import_sheet(path, rater="one").import_sheet(path, rater="two").to_frame()
    assert means(labels) == {"name-old": 0, "name-new": 1}
    assert rows.rater.value_counts().to_dict() == {"one": 20, "two": 20}
    assert rows.tags[rows.label == 0].tolist() == [["wrong", "made up"]] * 20
    assert "tag: made up" in repr(labels)
    with pytest.raises(lab.PromptlabError, match="exists"):
        labels.export_sheet(path)


@pytest.mark.parametrize(
    ("ask", "good", "bad"), [("likert", "5", "6"), ("likert", "1", "so-so"), ("pairwise", "b", "1")]
)
def test_one_wrong_cell_names_its_row_and_saves_nothing(root, ask, good, bad):
    labels = lab.label(run(), ask, n=5)
    sheet = pd.read_csv(labels.export_sheet(root / "sheet.csv"), dtype=str)
    sheet.loc[:1, sheet.filter(like="(").columns[0]] = [good, bad]
    sheet.to_csv(root / "sheet.csv", index=False)
    with pytest.raises(lab.PromptlabError, match=f"row 3.*'{bad}'"):
        labels.import_sheet(root / "sheet.csv", rater="one")
    assert labels.to_frame().empty


def test_a_sheet_of_other_answers_is_refused(root):
    sheet = pd.read_csv(lab.label(run()).export_sheet(root / "sheet.csv"))
    sheet["quality (pass or fail)"] = "pass"
    with pytest.raises(lab.PromptlabError, match="not among"):
        lab.label(run(new="changed")).import_sheet(sheet, rater="one")


@pytest.mark.parametrize(
    "options", [{"ask": "stars"}, {"n": 0}, {"variants": ["new"]}, {"rater": " "}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(lab.PromptlabError):
        lab.label(run(), **options)


MARKUP = '<img src=x onerror="window.ran=1"> **bold** $x^2$ 東京'
SETUP = f"""
import promptlab as lab
def says(text, name):
    return lab.Variant("{{question}}", lambda m: text + " " + m[-1]["content"], name=name)
variants = [says("bad", "name-old"), says({MARKUP!r}, "name-new")]
results = lab.run(variants, {CASES!r}, [], log=False)
"""


def test_the_widget_in_jupyterlab(root):
    from playwright.sync_api import expect

    def saved(ask):
        return lab.label(run(new=MARKUP), ask, n=3).to_frame()

    def then(box, text):
        expect(box).to_contain_text(text, timeout=30_000)
        expect(box).not_to_contain_text("Saving", timeout=30_000)

    kinds = ["pairwise", "likert", "rubric"]
    with jupyterlab(root) as jupyter:
        cells = [f"lab.label(results, {ask!r}, n=3, rater='tester').widget()" for ask in kinds]
        page = jupyter.run([SETUP, *cells])
        pairwise, likert, rubric = (page.locator(".promptlab").nth(n) for n in range(3))

        for number in (1, 2, 3):
            then(pairwise, f"Item {number} of 3")
            texts = pairwise.locator(".answer .text").all_inner_texts()
            (side,) = [n for n, text in enumerate(texts) if text.startswith(MARKUP)]
            if number == 1:
                pairwise.get_by_role("button", name=f"{'AB'[side]} is better").click()
            else:
                page.keyboard.press("12"[side])
        then(pairwise, "All labelled")
        assert saved("pairwise").query("variant == 'name-new'").label.tolist() == [1, 1, 1]
        assert not any(word in pairwise.inner_html() for word in ("name-", "SECRET", "<img"))
        assert page.evaluate("window.ran") is None

        likert.get_by_role("button", name="made up").click()
        expect(likert.get_by_role("button", pressed=True)).to_have_count(1, timeout=30_000)
        likert.get_by_role("textbox").press_sequentially("5 메모")
        likert.get_by_role("button", name="2", exact=True).click()
        then(likert, "Item 2 of 6")
        assert saved("likert")[["label", "tags", "note"]].values.tolist() == [
            [2, ["made up"], "5 메모"]
        ]
        page.keyboard.press("ArrowLeft")
        then(likert, "Item 1 of 6")
        page.keyboard.press("4")
        expect(likert.get_by_role("button", name="4", pressed=True)).to_be_visible(timeout=30_000)
        assert saved("likert").label.tolist() == [4]

        rubric.locator(".answer").click()
        for number, key in enumerate("t08", 1):
            page.keyboard.press(key)
            expect(rubric.get_by_role("button", pressed=True)).to_have_count(number, timeout=30_000)
        assert saved("rubric").empty
        page.keyboard.press("2")
        then(rubric, "Item 2 of 6")
        assert saved("rubric").filter(like="label").values.tolist() == [[5, 10, 0, 8, 2]]
        assert page.locator(".jp-MarkdownCell").count() == 0  # digits did not reach the notebook

        jupyter.run_all(page)
        then(likert, "Item 2 of 6")
        (next(root.glob("labels/likert-*")) / "tester.jsonl").write_text("broken")
        likert.get_by_role("button", name="3", exact=True).click()
        then(likert, "Not saved")
