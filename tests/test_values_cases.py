import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptlab as lab
from promptlab.files.documents import dump_yaml, parse_yaml
from promptlab.files.text import read_text

TRICKY = ["NA", "None", "01234", "1.10"]


def test_a_csv_saved_by_excel(root):
    (root / "c.csv").write_text(
        "q,expected\r\n" + "".join(f"{t},{t}\r\n" for t in TRICKY), "utf-8-sig"
    )
    cases = lab.read_cases(root / "c.csv")
    assert [(case.inputs, case.expected) for case in cases] == [({"q": t}, t) for t in TRICKY]


def test_yaml_keeps_what_was_typed(root):
    typed = [*TRICKY, "no", "010", "12:30", "2027-01-04"]
    (root / "c.yaml").write_text("".join(f"- q: {t}\n  expected: {t}\n" for t in typed))
    assert [case.expected for case in lab.read_cases("c.yaml")] == typed


@pytest.mark.parametrize("name", ["c.csv", "c.xlsx"])
def test_a_list_survives_saving(name):
    cases = lab.read_cases([{"id": "a", "q": ["x || y", "z"], "expected": ["1", "2"]}])
    assert lab.read_cases(cases.save(name)) == cases


def test_xlsx_zero_false_and_empty(root):
    book = openpyxl.Workbook()
    for row in (["q", "expected"], ["a", 0], ["b", False], ["c", None]):
        book.active.append(row)
    book.save(root / "c.xlsx")
    assert [repr(case.expected) for case in lab.read_cases("c.xlsx")] == ["0", "False", "None"]


def test_nested_rows_tags_and_groups(root):
    row = {"id": 7, "input": {"q": "x"}, "expected": {"a": 1}, "lang": "ko", "doc": 3}
    (root / "c.jsonl").write_text(json.dumps(row) + "\n\n")
    (case,) = lab.read_cases("c.jsonl", tags="lang", group="doc")
    assert (case.id, case.inputs["q"], case.expected) == ("7", "x", {"a": 1})
    assert (case.tags, case.group) == ({"lang": "ko"}, "3")


def test_ids_and_the_hash_do_not_depend_on_order():
    frame = pd.DataFrame({"q": list("abc"), "expected": list("xyz")})
    forward, backward = lab.read_cases(frame), lab.read_cases(frame[::-1])
    assert [c.id for c in forward] == [c.id for c in backward][::-1]
    assert forward.hash == backward.hash != lab.read_cases(frame.assign(expected="x")).hash


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"id": 1, "q": "a"}, {"id": "1", "q": "b"}], {}, "Duplicate case id '1'"),
        ([{"id": 1, "q": "a"}, {"id": None, "q": "b"}], {}, "Case 2 .* has no id"),
        ([{"q": "a", "answer": "b"}], {"expected": "anwser"}, "Did you mean 'answer'"),
        ([], {}, "no rows"),
        ("absent.jsonl", {}, "Cannot read absent.jsonl"),
    ],
)
def test_bad_cases_are_refused(rows, options, message):
    with pytest.raises(lab.PromptlabError, match=message):
        lab.read_cases(rows, **options)


def test_a_split_is_stable_and_keeps_related_cases_together():
    rows = [
        {"id": n, "q": f"q{n % 900}", "group": n // 3 if n < 300 else None} for n in range(1000)
    ]
    dev, holdout = lab.read_cases(rows).split(holdout=0.3)
    assert 230 < len(holdout) < 370
    assert not {c.inputs["q"] for c in dev} & {c.inputs["q"] for c in holdout}
    assert {c.group for c in dev} & {c.group for c in holdout} == {None}
    _, earlier = lab.read_cases(rows[:500]).split(holdout=0.3)
    assert {c.id for c in earlier} == {c.id for c in holdout if int(c.id) < 500}


@given(st.recursive(st.text() | st.integers(-99, 99), lambda c: st.dictionaries(st.text(), c)))
def test_any_data_survives_yaml(data):
    assert parse_yaml(dump_yaml({"a": data}), "text") == {"a": data}


def test_valid_utf8_is_never_taken_for_something_else(root):
    for text in ("q\n «{→한→\n", "→\n,{京±b,", "é"):
        (root / "t.txt").write_bytes(text.encode())
        assert read_text(root / "t.txt") == text
