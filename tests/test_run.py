import asyncio
import itertools
import re
import signal
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING

import pytest

import promptlab as lab

if TYPE_CHECKING:
    from promptlab import Case

CASES = [{"id": n, "q": f"q{n}", "expected": f"q{n}"} for n in range(10)]
EXACT = [lab.scorers.exact_match]


def echo(messages):
    return messages[-1]["content"]


def run(model, cases=CASES, scorers=EXACT, **options):
    return lab.run(lab.Variant("{q}", model), cases, scorers, log=False, **options)


def counting():
    numbers = itertools.count(1)
    return lambda messages: str(next(numbers))


def test_repeats_are_drawn_afresh_and_then_replayed():
    model = lab.versioned("1")(counting())
    first, again = (run(model, CASES[:1], repeats=3, concurrency=1).to_frame() for _ in range(2))
    assert first["output"].tolist() == again["output"].tolist() == ["1", "2", "3"]
    assert again["cached"].all()
    assert run(model, CASES[:1], fresh=True).to_frame()["output"][0] == "4"


def test_a_function_with_no_version_or_with_edited_code_is_called_again():
    model = counting()
    assert [run(model, CASES[:1]).to_frame()["output"][0] for _ in range(2)] == ["1", "2"]
    models = [lab.versioned("1")(f) for f in (lambda messages: "old", lambda messages: "new")]
    assert [run(model).to_frame()["output"][0] for model in models] == ["old", "new"]


def test_changing_extract_calls_no_model_and_a_miss_is_marked(server):
    server.reply = lambda body: "<a>q0</a>"
    variants = lab.grid(lab.Variant("{q}", "claude-haiku-5-5"), extract=["<a>", "<b>"])
    rows = lab.run(variants, CASES[:1], EXACT, log=False).to_frame()
    assert len(server.requests) == 1
    assert rows["output"].tolist() == ["<a>q0</a>"] * 3
    assert rows["exact_match"].tolist() == [0, 1, 0]
    assert rows["failure"][2] == "no_answer"


def test_only_named_inputs_are_sent(server):
    run("claude-haiku-5-5", [{"q": "x", "label": "SECRET", "expected": "SECRET"}])
    assert "SECRET" not in str(server.requests)


def test_it_runs_inside_an_event_loop_and_takes_async_functions():
    async def model(messages):
        await asyncio.sleep(0)
        return echo(messages)

    async def cell():
        return run(model), await lab.Variant("{q}", model).acall(q="x")

    results, answer = asyncio.run(cell())
    assert (results.to_frame()["exact_match"].sum(), answer) == (10, "x")


def test_calls_overlap():
    barrier = threading.Barrier(5, timeout=20)
    rows = run(lambda messages: str(barrier.wait()), concurrency=5).to_frame()
    assert rows["error"].isna().all()


def test_an_interrupt_keeps_finished_replies_and_a_rerun_resumes(server):
    script = (
        "import signal, promptlab as lab; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"lab.run(lab.Variant('{{q}}', 'claude-haiku-5-5'), {CASES}, concurrency=1, log=False)"
    )

    async def reply(body):
        if len(server.requests) == 8:
            process.send_signal(signal.SIGINT)
            await asyncio.sleep(30)
        return "ok"

    server.reply = reply
    process = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    rows = run("claude-haiku-5-5").to_frame()
    assert (rows["cached"].sum(), len(server.requests)) == (7, 8 + 3)
    assert rows["output_tokens"].sum() == 50


def test_an_interrupt_raised_inside_a_function_model_gets_through():
    @lab.versioned("1")
    def model(messages):
        if echo(messages) in stop:
            raise KeyboardInterrupt
        return "ok"

    stop = ["q7"]
    with pytest.raises(KeyboardInterrupt):
        run(model, concurrency=1)
    stop.clear()
    assert run(model).to_frame()["cached"].sum() == 7


def test_failed_calls_stay_in_the_denominator_and_never_win():
    def a(messages):
        return echo(messages) if echo(messages) < "q2" else "wrong"

    def b(messages):
        return echo(messages) if echo(messages) < "q2" else 1 / 0

    variants = [lab.Variant("{q}", model, name=model.__name__) for model in (a, b)]
    results = lab.run(variants, CASES[:4], EXACT, log=False)
    failed = results.to_frame().dropna(subset="error")
    assert len(failed) == 2
    assert failed[["output", "exact_match"]].isna().all(axis=None)
    board = results.leaderboard().to_frame().set_index("variant")
    assert board.loc["b", ["mean", "n", "failed"]].tolist() == [0.5, 4, 2]
    assert "2 of 8 calls failed" in repr(results)
    assert lab.decide(results).outcome != "promote"


@pytest.mark.parametrize("bad", [lambda o, c: 1 / 0, lambda o, c: "1", lambda o, c: float("nan")])
def test_a_scorer_that_fails_loses_no_reply_and_stays_the_first_metric(bad):
    results = run(echo, scorers=[bad, *EXACT])
    rows = results.to_frame()
    assert rows[["output", "score_error", "exact_match"]].notna().all(axis=None)
    assert results.metrics == ("score", "exact_match")
    assert rows["score"].isna().all()
    assert "A scorer failed on 10 replies" in repr(results)


def test_scorers_give_dicts_and_failure_types_and_never_overwrite_a_column():
    def shape(output, case):
        return {"length": len(output), "output": 1}, "too_short"

    rows = run(echo, scorers=[shape, *EXACT, *EXACT]).to_frame()
    assert rows.loc[0, ["length", "output", "output_2", "exact_match_2", "failure"]].tolist() == [
        2, "q0", 1, 1, "too_short",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("variant", "cases", "options", "message"),
    [
        ({"prompt": "{question}"}, CASES, {}, "needs 'question', but case '0' has only 'q'"),
        ({}, [*CASES, {"id": 99, "expected": "x"}], {}, "case '99'"),
        ({}, [{"q": "a", "answer": "b"}], {}, "needs an expected answer"),
        ({}, CASES * 2, {}, "Duplicate case id"),
        ({"parameters": {"max_token": 5}}, CASES, {}, "Did you mean 'max_tokens'"),
        ({"parameters": {"temperature": 0}}, CASES, {}, "does not take temperature"),
        ({"model": echo, "parameters": {"effort": "low"}}, CASES, {}, "cannot be called"),
        ({"system": "Key: loopback-anthropic-key"}, CASES, {}, "holds a key"),
        ({}, CASES, {"repeats": 0}, "repeats is 0"),
        ({}, CASES, {"repeats": 10**9}, "from 1 to 2,000,000"),
    ],
)
def test_mistakes_are_caught_before_spending(server, variant, cases, options, message):
    good = lab.Variant("Hello", "claude-haiku-5-5")
    with pytest.raises(lab.PromptlabError, match=message):
        lab.run([good, good.replace(**{"prompt": "{q}"} | variant)], cases, EXACT, **options)
    assert not server.requests


def test_a_missing_key_or_extra_is_caught_before_spending(server, monkeypatch):
    variants = lab.grid(lab.Variant("{q}", "gpt-4o-mini"), model=["claude-haiku-5-5"])
    with monkeypatch.context() as patch:
        patch.delenv("ANTHROPIC_API_KEY")
        with pytest.raises(lab.PromptlabError, match="Set ANTHROPIC_API_KEY"):
            lab.run(variants, CASES)
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(lab.PromptlabError, match=r"pip install .*\[openai\]"):
        lab.run(variants[::-1], CASES)
    assert not server.requests


def test_score_adds_metrics_with_no_new_call(server):
    results = run("claude-haiku-5-5")
    again = lab.score(results, [lambda output, case: len(output)])
    assert len(server.requests) == 10
    assert again.metrics == ("score", "exact_match")
    assert again.to_frame()[["score", "exact_match"]].mean().tolist() == [2, 1]


def test_score_takes_a_spreadsheet_made_elsewhere(root):
    (root / "o.csv").write_text(
        "Variant;Case ID;Output;Expected;Topic\na;1;x;x;t\na;2;;y;t\nb;1;x;x;t\nb;2;y;y;t\n"
    )
    results = lab.score("o.csv", EXACT)
    assert results.to_frame()["exact_match"].tolist() == [1, 0, 1, 1]
    assert lab.compare(results).to_frame().loc[0, ["n", "wins"]].tolist() == [2, 1]


def test_the_bar_shows_time_left_and_spend(server, capsys):
    server.reply = lambda body: time.sleep(0.1) or "ok"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.stderr, "isatty", lambda: True)
        run("claude-haiku-5-5", concurrency=1)
    bar = capsys.readouterr().err
    assert "<00:0" in bar
    assert re.search(r"\$0\.0000\d+ spent", bar)


def test_a_rerun_asks_again_for_unreadable_verdicts_alone():
    replies = iter(["pass", "hmm", "fail"])
    judge = lab.scorers.PassFailJudge(lab.versioned("1")(lambda messages: next(replies)))
    first, again = (run(echo, CASES[:2], [judge], concurrency=1).to_frame() for _ in range(2))
    assert first["score_error"].notna().tolist() == [False, True]
    assert again["judge"].tolist() == [1, 0]


def test_rescoring_drops_the_columns_that_a_scorer_no_longer_gives():
    results = run(echo, scorers=[lambda output, case: {"a": 1, "b": 2}, *EXACT])
    again = lab.score(results, [lambda output, case: {"a": 3}])
    assert again.metrics == ("a", "exact_match")
    assert "b" not in again.to_frame()


def test_the_release_of_a_nested_function_can_be_called_where_it_was_made():
    model = lab.versioned("1")(counting())
    lab.export(lab.Variant("{q}", model), name="count")
    assert lab.load("count@1.0.0")(q="x") == "1"


def test_a_scorer_that_sounds_bad_never_promotes_more_of_it_by_default():
    def hallucinated(output, case):
        return output != case.expected

    variants = lab.grid(lab.Variant("{q}", echo), prompt={"worse": "no {q}"})
    cases = [{"q": n, "expected": str(n)} for n in range(50)]
    results = lab.run(variants, cases, [hallucinated], log=False)
    assert lab.decide(results).outcome == "inconclusive"
    assert lab.decide(results, lab.Gate(higher_is_better=True)).outcome == "promote"
    hallucinated.lower_is_better = True
    assert lab.decide(lab.run(variants, cases, [hallucinated], log=False)).outcome == "reject"


def test_functions_may_be_annotated_with_types_imported_only_for_type_checking():
    def model(messages) -> str | Case:
        return "q0"

    def agrees(output: str, case: Case) -> bool:
        return output == case.expected

    assert run(model, CASES[:2], [agrees]).to_frame()["agrees"].tolist() == [1, 0]
