import gzip
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest
from release_labs import make_lab, python, write

from promptlab import PromptlabError, ab
from promptlab.files import streams

ROWS = [
    {
        "user_id": f"사용자{n // 2}",
        "prompt_release": "1.10" if n % 8 < 2 else "1.9",
        "success": n % 3 > 0,
    }
    | {"tokens_out": 40 + n % 7}
    for n in range(400)
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@given(st.text(min_size=1) | st.integers(), st.text(), st.integers(0, 99))
def test_assignment_follows_the_published_rule(key, experiment, share):
    place = int(hashlib.md5(f"{key}:{experiment}".encode()).hexdigest(), 16) % 100
    for s in (share, share + 1):
        assert ab.assign(key, experiment, {"z": s, "a": 100 - s}) == ("z" if place < s else "a")


@pytest.mark.parametrize(
    "split", [{"a": 0.2, "b": 0.8}, {"a": 20, "b": 70}, {"a": 120, "b": -20}, [50]]
)
def test_a_bad_split_is_refused(split):
    with pytest.raises(PromptlabError, match="100 in all"):
        ab.assign("u", "e", split)


@pytest.mark.parametrize("key", [None, "", 7.0, b"u"])
def test_a_key_must_identify_someone(key):
    with pytest.raises(PromptlabError, match="identifies no user"):
        ab.assign(key, "e", {"a": 100})


def test_serving_is_light():
    make_lab()
    code = (
        "import sys, promptlab as lab; lab.ab.assign('u', 'e', {'a': 100});"
        "lab.ab.Logger(keep_text=True).log(lab.ab.choose('qa', 'u'), 'u', outcome='x', output='y');"
        "print({'numpy', 'pandas', 'scipy', 'mlflow', 'torch'} & set(sys.modules))"
    )
    assert python(code).communicate()[0] == "set()\n"


def test_no_user_text_unless_asked_and_then_redacted():
    release, text = make_lab(), "Mail kim@example.com\n4111 1111 1111 1111 about Zanzibar"
    for keep in (False, True):
        logger = ab.Logger(f"{keep}.jsonl", keep_text=keep)
        said = logger.log(release, "lee@example.com", inputs={"q": [text]}, output=text)
        logger.feedback(said, comment=text, liked=False)
        stored = logger.path.read_text()
        assert ("Zanzibar" in stored) == keep
        assert "example.com" not in stored
        assert "4111 1111" not in stored
    with pytest.raises(PromptlabError, match="tags="):
        logger.log(release, "u", question=text)


def test_threads_and_processes_share_a_log():
    release, logger = make_lab(), ab.Logger()
    code = (
        "import random, promptlab as lab; random.seed(0); r, l = lab.load('qa'), lab.ab.Logger()\n"
        "for n in range(2000): l.log(r, n)"
    )
    others = [python(code) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: logger.log(release, n), range(2000)))
    assert [other.communicate()[0] for other in others] == ["", ""]
    log = ab.read_log(logger.path)
    assert (log.request_id.nunique(), log.unit.nunique()) == (6000, 2000)
    assert set(log.prompt_hash) == {release.hash}


def test_feedback_joins_and_the_last_counts():
    release, logger = make_lab(), ab.Logger()
    ids = [logger.log(release, n, override=False, latency_ms=np.float32(2)) for n in range(3)]
    logger.feedback(ids[0], stars=1, override=np.True_)
    logger.feedback(ids[0], stars=4)
    log = ab.read_log(logger.path, feedback=[{"request_id": ids[2], "stars": 2}])
    assert list(log.override) == [True, False, False]
    assert list(log.stars.fillna(0)) == [4, 0, 2]


def test_a_full_disk_does_not_fail_the_request(monkeypatch):
    release, logger = make_lab(), ab.Logger()
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="not being logged"):
        patch.setattr(os, "write", lambda file, line: 0)
        assert logger.log(release, "u")
    logger.log(release, "u")
    assert (logger.dropped, len(ab.read_log(logger.path))) == (1, 1)


def test_counters_have_few_labels():
    registry, release = CollectorRegistry(), make_lab()
    for n in range(20):
        ab.Logger(prometheus=registry).log(release, f"who{n}", outcome=f"odd{n}", latency_ms=5)
    lines = generate_latest(registry).decode().splitlines()
    (total,) = [line for line in lines if line.startswith("promptlab_requests_total")]
    assert 'outcome="other"' in total
    assert total.endswith(" 20.0")


def test_trial_traffic_is_kept_apart():
    assert ab.Logger(traffic="trial").path != ab.Logger().path
    log = pd.DataFrame(ROWS).assign(traffic="production")
    mixed = pd.concat([log, log.assign(traffic="trial", success=False)])
    assert ab.test(mixed, "success").diff == ab.test(log, "success").diff


def test_pruning_deletes_only_old_daily_logs():
    folder = ab.Logger().path
    old, other = write(folder / "2020-01-01.jsonl", "{}"), write(folder / "2020-notes.jsonl", "{}")
    assert ab.prune(30, replies=True) == {"logs": 1, "replies": 0}
    assert (old.exists(), other.exists(), len(list(folder.iterdir()))) == (False, True, 2)


SAVED = {
    "a.jsonl": lambda path, frame: path.write_bytes(LINES.encode("utf-8-sig")),
    "b.jsonl": lambda path, frame: path.write_bytes(LINES.encode("utf-16")),
    "c.jsonl.gz": lambda path, frame: path.write_bytes(gzip.compress(LINES.encode())),
    "d.csv": lambda path, frame: frame.to_csv(path, sep=";", encoding="cp949", index=False),
    "e.csv": lambda path, frame: path.write_text("Log\n\n" + frame.to_csv(index=False) + "\n,,,\n"),
    "f.parquet": lambda path, frame: frame.to_parquet(path),
    "g.xlsx": lambda path, frame: frame.rename(columns=str.upper).to_excel(path, index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_table(root, monkeypatch, name):
    monkeypatch.setattr(streams, "_BLOCK", 4000)
    SAVED[name](root / name, pd.DataFrame(ROWS))
    found, want = ab.test(name, "success"), ab.test(pd.DataFrame(ROWS), "success")
    pd.testing.assert_frame_equal(found.to_frame(), want.to_frame())
    assert found.notes == want.notes


@pytest.mark.parametrize(
    ("name", "whole", "line"),
    [("a.jsonl", LINES, 401), ("a.csv", pd.DataFrame(ROWS).to_csv(index=False), 402)],
)
def test_a_torn_last_line_costs_nothing_else(root, name, whole, line):
    last = whole.splitlines()[-1].encode()
    (root / name).write_bytes(whole.encode() + last[: last.index("용".encode()) + 1])
    found = ab.test(name, "success")
    assert found.p == ab.test(ROWS, "success").p
    assert f"torn line {line}" in repr(found)


@pytest.mark.parametrize("name", ["a.jsonl", "c.jsonl.gz", "e.csv"])
def test_plain_files_are_never_held_whole(root, monkeypatch, name):
    SAVED[name](root / name, pd.DataFrame(ROWS))
    for whole in ("read_text", "read_table"):
        monkeypatch.setattr(streams, whole, None)
    assert len(ab.read_log(name)) == 400


def test_a_row_written_after_a_torn_one_survives():
    write("log.jsonl", '{"format":1,"time":"20')
    ab.Logger("log.jsonl").log(make_lab(), "u")
    with pytest.warns(UserWarning, match="torn line 1"):
        assert len(ab.read_log("log.jsonl")) == 1


def test_types_may_change_from_block_to_block(monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK", 100)
    cells = [None] * 20 + [True] * 20 + [0] * 20 + ["yes"] * 20
    rows = [
        {"arm": "ab"[n % 2], "ok": ok, "usage": {"output_tokens": 3}} for n, ok in enumerate(cells)
    ]
    write("log.jsonl", "\n".join(map(json.dumps, rows)))
    assert "20 of 30" in repr(ab.test("log.jsonl", "ok"))
    assert ab.read_log("log.jsonl").output_tokens.sum() == 240


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"format": 2, "prompt_hash": "x"}\n', "newer promptlab"),
        ("a.jsonl", "not\na\nlog\n", "not JSON objects"),
        ("a.jsonl", ('{"a":' * 100_000 + "1" + "}" * 100_000 + "\n") * 2, "not JSON objects"),
        ("a.jsonl", "", "no rows"),
        ("a.csv", 'arm,ok\na,1\nb,"1\na,0\nb,1\n', "close every quote"),
        ("a.csv", "arm,ok\na,1\nb,maybe\n", "row 3: ok is 'maybe'"),
        ("a.csv", "arm,ok,prompt_name\na,1,x\nb,1,y\n", "prompt="),
        ("a.parquet", "arm,ok\n", "Cannot read"),
    ],
    ids=range(8),
)
def test_a_bad_log_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(PromptlabError, match=cause):
        ab.test(write(name, text), "ok")
