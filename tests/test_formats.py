"""What format 1 stored must open in every later version. Add to these; never edit them."""

import json
import sqlite3
from contextlib import closing

import pytest

import promptlab as lab

KEY = "3fbf37e5ceb9239e6b220064a17cf58cdab76b1a18eabab467638920af3427c0"
REPLY = [
    "답",
    None,
    "end_turn",
    812.5,
    10,
    5,
    3.5e-06,
    "claude-haiku-5-5",
    "2027-01-04T12:00:00+00:00",
    None,
    0,
    0,
    False,
    False,
]


def stored_cache(root, version):
    (root / ".promptlab").mkdir()
    with closing(sqlite3.connect(root / ".promptlab" / "cache.db")) as db, db:
        db.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, stored REAL, reply TEXT)")
        db.execute("CREATE TABLE batches (service TEXT, begun REAL, keys TEXT, id TEXT)")
        db.execute("INSERT INTO replies VALUES (?, 0, ?)", (KEY, json.dumps(REPLY)))
        db.execute(f"PRAGMA user_version = {version}")


def run():
    return lab.run(lab.Variant("{q}", "claude-haiku-5-5"), [{"q": "질문"}], log=False)


def test_a_paid_reply_is_still_found(root):
    stored_cache(root, 1)
    row = run().to_frame().iloc[0]
    assert row[["output", "latency_ms", "output_tokens", "cached"]].tolist() == [
        "답",
        812.5,
        5,
        True,
    ]


def test_a_cache_from_a_later_version_is_refused(root):
    stored_cache(root, 2)
    with pytest.raises(lab.PromptlabError, match="newer promptlab"):
        run()


def test_cases_keep_their_ids_and_their_side_of_a_split():
    _, holdout = lab.read_cases([{"q": n} for n in range(6)]).split()
    assert [case.id for case in holdout] == ["6612a97f9e90199e"]
