"""What format 1 stored must open in every later version. Add to these; never edit them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from release_labs import answer, rows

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


@pytest.fixture
def results(root):
    """A whole lab as format 1 wrote it, and the results of its one experiment."""
    shutil.copytree(Path(__file__).with_name("format_1"), root, dirs_exist_ok=True)
    (waiting := root / ".promptlab" / "unlogged" / "1").mkdir(parents=True)
    shutil.move(root / "results.json", waiting)
    with closing(sqlite3.connect(root / ".promptlab" / "tries.db")) as db:
        db.executescript((root / "tries.sql").read_text())
    return lab.reopen(lab.experiments().to_frame()["run_id"].item())


def test_results_reopen_whole(results):
    stored = json.loads(Path(__file__).with_name("format_1").joinpath("results.json").read_bytes())
    frame = results.to_frame().astype(object)
    assert frame.where(frame.notna(), None).to_dict("list") == stored["rows"]
    assert list(results.variants.values()) == [lab.load("qa"), lab.load("qa@1.1.0")]
    assert results.cases.hash == lab.load("qa@1.1.0").evidence[0]["cases_hash"]
    assert results.scorers == {"exact_match": lab.scorers.exact_match.version}


def test_tries_still_count(results, server):
    server.reply, old = answer, lab.load("qa")

    def tries(prompt):
        variants = [old, old.replace(prompt=prompt, name="new")]
        return lab.decide(lab.run(variants, rows(n=24), lab.scorers.exact_match, log=False)).tries

    assert [tries("very good {q}"), tries("good {q}")] == [2, 2]


def test_labels_find_their_answers(results):
    frame = lab.label(results, n=2, rater="another").to_frame()
    assert frame[["case_id", "rater", "label"]].drop_duplicates().to_numpy().tolist() == [
        ["c23", "simulated", 1],
        ["c11", "simulated", 1],
    ]


def test_a_rollout_goes_on_and_its_log_keeps_its_users(results):
    logger = lab.ab.Logger("log.jsonl")
    for key in range(4):
        logger.log(lab.ab.choose("qa", key), key)
    log = lab.ab.read_log("log.jsonl")
    then, now = (part[["unit", "prompt_hash", "stage"]].to_numpy() for part in (log[:4], log[4:]))
    assert then.tolist() == now.tolist()
    assert log["resolved"][:4].tolist() == (log["cohort"][:4] == "challenger").tolist()
    assert lab.ab.watch("qa", "log.jsonl").outcome == "hold"
    assert lab.promote("qa@1.1.0").status == "production"
