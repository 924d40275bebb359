import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest

import promptlab as lab
from promptlab.tracking.client import connect

TRICKY = ["NA", "None", "01234", "1.10", "Zürich 東京"]
CASES = [{"id": t, "q": t, "expected": t, "tags": {"kind": t}} for t in TRICKY]
EXACT = [lab.scorers.exact_match]


def echo(messages):
    return messages[-1]["content"]


def test_an_experiment_is_logged_once_over_and_reopens_in_a_new_process(root, monkeypatch):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "m"], check=True)
    (root / "prompts").mkdir()
    (root / "notebooks").mkdir()
    monkeypatch.chdir(root / "notebooks")
    monkeypatch.delenv("PROMPTLAB_HOME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "the user's own")
    before = dict(os.environ)
    variants = lab.grid(lab.Variant("{q}", echo), prompt={"loud": "x {q}"})
    _, results = (lab.run(variants, CASES, EXACT, name="질문 (v1)") for _ in range(2))

    import mlflow

    assert mlflow.active_run() is None
    assert {k: v for k, v in os.environ.items() if "MLFLOW" in k or k in before} == before
    assert not list((root / "notebooks").iterdir())
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=root)
    with connect(root) as client:
        parent = client.get_run(results.run_id)
        found = f"tags.`mlflow.parentRunId` = '{results.run_id}'"
        children = {
            r.info.run_name: r for r in client.search_runs([parent.info.experiment_id], found)
        }
        (link,) = json.loads(children["loud"].data.tags["mlflow.linkedPrompts"])
        assert client.get_prompt_version(link["name"], link["version"]).template == "x {q}"
        assert len(client.search_prompt_versions(link["name"])) == 2
    assert len(parent.data.tags["mlflow.source.git.commit"]) == 40
    assert parent.data.params["cases_hash"] == results.cases.hash
    assert children["baseline"].data.metrics["exact_match"] == 1
    assert children["loud"].data.params["factor.prompt"] == "loud"
    assert lab.experiments().to_frame()["run_id"].tolist()[0] == results.run_id

    script = f"""
import promptlab as lab
results = lab.reopen({results.run_id!r})
results.to_frame().to_pickle("rows.pkl")
print(results.best().hash, results.cases.hash)
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.split() == [variants[1].hash, results.cases.hash]
    pd.testing.assert_frame_equal(pd.read_pickle("rows.pkl"), results.to_frame())


def test_prompts_too_long_for_the_registry_read_back_exactly():
    turns = [{"role": "user", "content": "가" * 17_000 + "{q}"}]
    variants = [lab.Variant("x" * 99_998 + "{q}", echo), lab.Variant(turns, echo)]
    results = lab.run(variants, CASES[:1], [lambda output, case: {"f1@k (%)": 1}])
    assert [v.prompt for v in lab.reopen(results.run_id).variants.values()] == [
        v.prompt for v in variants
    ]
    with pytest.raises(lab.PromptlabError, match="not found"):
        lab.reopen("0" * 32)


def test_results_wait_for_a_server_that_is_down(root, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        results = lab.run(lab.Variant("{q}", echo), CASES, EXACT)
    assert results.run_id is None
    assert "Not logged yet" in repr(results)
    assert "hunter2" not in repr(results)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    (run_id,) = lab.experiments().to_frame()["run_id"]
    pd.testing.assert_frame_equal(lab.reopen(run_id).to_frame(), results.to_frame())
    assert len(lab.experiments().to_frame()) == 1


def test_a_run_on_a_corpus_outside_the_lab_is_logged_and_reopens(tmp_path_factory):
    (corpus := tmp_path_factory.mktemp("elsewhere")).joinpath("a.md").write_text("None of it.")
    results = lab.run(lab.Variant("{context} {q}", echo, retriever=lab.BM25(corpus)), CASES)
    assert lab.reopen(results.run_id).variants == results.variants


def test_a_rescored_run_stays_in_its_experiment_and_its_page_ranks_the_variants(root):
    variants = [lab.Variant("x {q}", echo), lab.Variant("{q}", echo, name="a\n\n![b](c)")]
    first = lab.run(variants, CASES, name="mine")
    scored = lab.score(lab.reopen(first.run_id), EXACT)
    assert lab.experiments().to_frame()["name"].tolist() == ["mine", "mine"]
    with connect(root) as client:
        lines = client.get_run(scored.run_id).data.tags["mlflow.note.content"].splitlines()
    assert lines[1].split()[:3] == ["a", "![b](c)", "1.000"]
    assert all(line.startswith("    ") for line in lines)


def test_an_interrupt_while_the_store_is_set_up_leaves_a_lab_that_works(monkeypatch):
    from alembic import op

    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(op, "create_index", interrupted)
        lab.run(lab.Variant("{q}", echo), CASES)
    assert lab.run(lab.Variant("{q}", echo), CASES).run_id
