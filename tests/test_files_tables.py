import numpy as np
import pandas as pd
import pytest

from promptlab import PromptlabError
from promptlab.files.columns import coded, dates, identities, numbers
from promptlab.files.streams import read_stream
from promptlab.files.tables import read_table

CLEAN = 'id,text,score\n007,"café, NA",0.5\nb,"two\nlines",1\nc,NA,\n'
SAVED = {
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "title": f"Scores\nExported today\n\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\nb", "\n,,\n\nb").encode(),
    "semicolons": 'id;text;score\n007;café, NA;0,5\nb;"two\nlines";1\nc;NA;\n'.encode(),
    "spaces": 'id, text, score\n007, "café, NA", 0.5\nb, "two\nlines", 1\nc, NA,\n'.encode(),
    "fence": f"```csv\n{CLEAN}```\n".encode(),
}


def column(*cells):
    return pd.DataFrame({"x": list(cells)})


@pytest.mark.parametrize("read", [read_table, read_stream])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(root, read, form):
    (root / "a.csv").write_bytes(SAVED[form])
    frame = read("a.csv", expect=["id"])
    assert list(frame["id"]) == ["007", "b", "c"]
    assert list(frame["text"]) == ["café, NA", "two\nlines", "NA"]
    np.testing.assert_array_equal(numbers(frame, "score"), [0.5, 1, np.nan])


@pytest.mark.parametrize(
    ("cells", "want"),
    [
        (["TRUE", "no", " Yes ", "n/a"], [1, 0, 1, np.nan]),
        (["1.234,5", "2,5"], [1234.5, 2.5]),
        (["$1,234.50", "(2)", "1 000", "1'000", "−３"], [1234.5, -2, 1000, 1000, -3]),
        (["50%", "7 %", "1e-3"], [0.5, 0.07, 0.001]),
    ],
)
def test_numbers(cells, want):
    np.testing.assert_allclose(numbers(column(*cells), "x"), want)


@pytest.mark.parametrize("cell", ["1,234", "4 5", "many", "inf"])
def test_doubtful_numbers_are_refused(cell):
    with pytest.raises(PromptlabError, match=f"row 1: x is '{cell}'"):
        numbers(column("1", cell), "x")


def test_a_point_among_whole_numbers_is_doubted_only_in_text():
    with pytest.raises(PromptlabError, match="for thousands"):
        numbers(column(974, "1.157"), "x")
    assert list(numbers(column(974, 1.157, "0,5", None), "x"))[:3] == [974, 1.157, 0.5]


def test_labels_ignore_how_a_number_was_stored():
    codes, names = coded(column(7, 7.0, " 7", None, "", "1.10", "A", "a"), "x")
    assert (list(codes), list(names)) == ([0, 0, 0, -1, -1, 1, 2, 2], ["7", "1.10", "A"])
    assert list(coded(column("A", "a", " a"), "x", exact=True)[0]) == [0, 1, 1]


def test_a_long_column_of_ids_is_grouped_exactly():
    rng = np.random.default_rng(0)
    stems = ["u", "U", " u", "사용자-", "a-rather-long-prefix-that-all-of-these-share-"]
    ids = [f"{stems[s]}{n}" for s, n in rng.integers(0, (5, 20_000), (150_000, 2))]
    frame = column(None, "", " ", *ids)
    fast, slow = identities(frame, "x"), coded(frame, "x", exact=True)[0]
    assert list(fast[:3]) == [-1, -1, -1]
    np.testing.assert_array_equal(pd.factorize(fast)[0], pd.factorize(slow)[0])


@pytest.mark.parametrize(
    "cell",
    [
        "2027-01-31T15:30:00Z", "2027-02-01T00:30:00+09:00", "2027-01-31 15:30", "31/01/2027 15:30",
        "1/31/27 3:30 PM", "31.01.2027 15:30:00", "2027/1/31 15:30", "Jan 31, 2027 3:30 PM",
        "2027년 1월 31일 오후 3:30", "2027. 1. 31. 오후 3:30:00", "Sun, 31 Jan 2027 15:30:00 GMT",
        "Feb 1 2027 00:30:00 GMT+0900", "31-Jan-27 15:30", 1801409400, "1801409400000",
        46418 + 15.5 / 24, pd.Timestamp("2027-01-31 15:30"),
    ],
)  # fmt: skip
def test_dates(cell):
    found = dates(column(cell, None), "x")
    assert found[0] == pd.Timestamp("2027-01-31 15:30", tz="UTC")
    assert pd.isna(found[1])


def test_one_cell_settles_the_order_of_day_and_month():
    assert dates(column("01/02/2027", "13/02/2027"), "x")[0].month == 2
    assert dates(column("01/02/2027", "01/13/2027"), "x")[0].month == 1


@pytest.mark.parametrize(
    "cells", [["01/02/2027"], ["13/01/2027", "01/13/2027"], ["15:30"], ["2027-02-30"], [12]]
)
def test_doubtful_dates_are_refused(cells):
    with pytest.raises(PromptlabError, match="2027-01-31"):
        dates(column(*cells), "x")


def test_a_long_sorted_column_gets_the_same_labels_as_a_shuffled_one():
    frame = pd.DataFrame({"v": ["a"] * 60_000 + [None] * 3 + ["b", "A "] + ["a"] * 60_000})
    for rows in (frame, frame.iloc[59_990:]):
        codes, names = coded(rows, "v")
        assert names.tolist() == ["a", "b"]
        assert codes[-60_006:-59_999].tolist() == [0, -1, -1, -1, 1, 0, 0]
