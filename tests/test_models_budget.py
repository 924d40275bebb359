import asyncio
import itertools
import random

import pytest
from loopback import failure, last_text, message

import promptlab as lab
from promptlab.models import batches
from promptlab.scorers.base import Job

OPUS = lab.Variant("a {q}", "claude-opus-5-6", parameters={"max_tokens": 100})
PAIR = lab.grid(OPUS, prompt=["b {q}"])
CASES = [{"id": n, "q": f"q{n}", "expected": f"a q{n}"} for n in range(60)]
FULL = (12 * 4 + 100 * 20) / 1e6


def charging(server, seed):
    """Replies of random length, some of them lost after they were charged. Gives the bill."""
    rng, bill = random.Random(seed), []

    async def reply(body):
        usage = {"input_tokens": 12, "output_tokens": rng.randint(1, body["max_tokens"])}
        bill.append((12 * 4 + usage["output_tokens"] * 20) / 1e6)
        await asyncio.sleep(rng.random() / 200)
        return None if seed % 2 and rng.random() < 0.1 else message(body, "ok", usage=usage)

    server.reply = reply
    return bill


@pytest.mark.parametrize("seed", range(12))
def test_the_bill_never_passes_the_cap(server, seed):
    bill, rng = charging(server, seed), random.Random(seed)
    cap = rng.uniform(0, 0.08)
    results = lab.run(PAIR, CASES, budget_usd=cap, concurrency=rng.choice([1, 8, 64]), log=False)
    assert results.spent_usd <= sum(bill) + 1e-12 <= cap
    assert "stopped this run" in repr(results)
    if seed % 2 == 0:
        assert sum(bill) > cap - 1.5 * FULL
        counts = results.to_frame().groupby("variant")["output"].count()
        assert counts.max() - counts.min() <= 1
        assert lab.estimate(PAIR, CASES).cached == len(bill) == results.calls


def test_judges_share_the_cap_and_what_was_run_is_judged(server):
    bill = charging(server, 0)

    class Judge(lab.scorers.Scorer):
        name, judges = "judged", [OPUS.replace(prompt="Judge {q} {who}")]

        def score_all(self, answers, ask):
            inputs = [{"q": a.case.id, "who": a.variant_name} for a in answers]
            replies = ask([Job(self.judges[0], each) for each in inputs])
            return [lab.scorers.Score(1) if r.output else ValueError(r.error) for r in replies]

    assert lab.estimate(PAIR, CASES, [Judge()]).calls == 240
    results = lab.run(PAIR, CASES, [Judge()], budget_usd=0.1, log=False)
    rows = results.to_frame()
    assert 0.09 < results.spent_usd == pytest.approx(sum(bill))
    assert sum(bill) <= 0.1
    assert rows["judged"].count() >= rows["output"].count() - 2 > 30


def test_a_dear_run_needs_a_cap_and_a_cap_needs_a_price(server):
    long = [{"q": f"{n} " + "word " * 20_000} for n in range(100)]
    with pytest.raises(lab.PromptlabError, match=r"estimated at \$11.*budget_usd="):
        lab.run(OPUS, long)
    with pytest.raises(lab.PromptlabError, match="price of mine is unknown"):
        lab.run(OPUS.replace(model="anthropic:mine"), CASES, budget_usd=1)
    assert not server.requests


def test_the_estimate_learns_reply_length_from_the_cache(server):
    lab.run(OPUS, CASES[:10], log=False)
    estimate = lab.estimate(OPUS, CASES)
    assert (estimate.calls, estimate.cached, estimate.total("output_tokens")) == (60, 10, 250)
    assert estimate.cost_usd < estimate.total("most_usd")
    assert "10 of them already cached" in repr(estimate)


def batch(cases=CASES, **options):
    return lab.run(OPUS, cases, [lab.scorers.exact_match], batch=True, log=False, **options)


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS", 25), ("MAX_BYTES", 5000)])
def test_batches_are_split_matched_by_id_and_half_price(server, monkeypatch, limit, value):
    monkeypatch.setattr(batches, limit, value)
    results = batch()
    assert len(server.batches) == 3
    assert results.spent_usd == pytest.approx(60 * (10 * 4 + 5 * 20) / 2e6)
    for rows in (results.to_frame(), lab.run(OPUS, CASES, log=False).to_frame()):
        assert rows["output"].tolist() == [case["expected"] for case in CASES]
        assert rows["latency_ms"].isna().all()
    assert not server.requests


def test_only_failed_and_expired_items_are_sent_again(server):
    ends = {
        "a q1": iter(["expired", "succeeded"]),
        "a q2": iter(["overloaded_error", "succeeded"]),
        "a q3": iter(["invalid_request_error"]),
        "a q4": itertools.repeat("expired"),
    }
    server.outcome = lambda item: next(ends.get(last_text(item["params"]), iter(["succeeded"])))
    rows = batch().to_frame()
    assert [len(items) for items in server.batches.values()] == [60, 3, 1]
    assert rows["case_id"][rows["error"].notna()].tolist() == ["3", "4"]


def test_a_batch_whose_id_was_lost_is_found_and_not_paid_for_twice(server):
    server.lose_batch_id = True
    with pytest.raises(lab.PromptlabError, match="not submitted twice"):
        batch()
    with pytest.raises(lab.PromptlabError, match="already paid for"):
        lab.run(OPUS, CASES)
    assert batch(CASES[:5]).to_frame()["exact_match"].sum() == 5
    assert batch().to_frame()["cached"].all()
    assert len(server.batches) == 1


def test_batches_stay_within_the_cap(server):
    bill = []

    def reply(body):
        bill.append((10 * 4 + 5 * 20) / 2e6)
        return "ok"

    server.reply = reply
    results = batch(budget_usd=0.004)
    assert 0.002 < results.spent_usd == pytest.approx(sum(bill))
    assert sum(bill) <= 0.004
    assert (results.to_frame()["stop_reason"] == "not_run").any()


def test_a_dead_service_ends_the_run_with_marked_rows(server, monkeypatch):
    monkeypatch.setattr("promptlab.models.dispatch.MAX_WAIT", 0)
    server.reply = lambda body: failure(500)
    rows = lab.run(OPUS, [{"q": n} for n in range(1000)], concurrency=8, log=False).to_frame()
    assert rows["error"].notna().all()
    assert (rows["stop_reason"] == "not_run").sum() > 880
