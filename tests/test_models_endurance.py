import asyncio
import subprocess
import sys
import time
from collections import Counter

import pytest
from loopback import RateLimited, failure, flaky, last_text

import promptlab as lab

VARIANT = lab.Variant("{q}", "claude-haiku-5-5")


def cases(count):
    return [{"id": n, "q": f"q{n}", "expected": f"q{n}"} for n in range(count)]


def kernel(count, options="log=False", before=""):
    """The same run in another process."""
    script = f"""
import promptlab as lab, promptlab.running.run
{before}
cases = [{{"id": n, "q": f"q{{n}}"}} for n in range({count})]
results = lab.run(lab.Variant("{{q}}", "claude-haiku-5-5"), cases, {options})
print(results.to_frame()["output"].count(), results.run_id)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], **pipes)


def test_ten_thousand_calls_through_every_fault_end_right_or_marked(server, monkeypatch):
    monkeypatch.setattr("promptlab.models.dispatch.MAX_WAIT", 0.05)
    server.reply = flaky(seed=1)
    rows = lab.run(VARIANT, cases(10_000), timeout=1, concurrency=128, log=False).to_frame()
    right = rows["output"] == "q" + rows["case_id"]
    assert (right ^ rows["error"].notna()).all()
    assert right.sum() >= 9_990
    assert len(server.requests) > 12_000


def test_after_a_kill_only_calls_in_flight_are_paid_twice(server):
    async def reply(body):
        if len(server.requests) == 300:
            process.kill()
        await asyncio.sleep(0.005)
        return last_text(body)

    server.reply = reply
    process = kernel(600, "concurrency=16, log=False")
    process.communicate(timeout=120)
    assert process.returncode == -9
    assert lab.run(VARIANT, cases(600), log=False).to_frame()["output"].count() == 600
    paid = Counter(map(last_text, server.requests))
    assert sum(times - 1 for times in paid.values()) <= 16


def test_a_batch_is_resumed_after_a_kill(server):
    server.hold_batches = True
    process = kernel(30, "batch=True, log=False")
    while not server.batches and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.communicate()
    server.hold_batches = False
    assert lab.run(VARIANT, cases(30), batch=True, log=False).to_frame()["output"].count() == 30
    assert len(server.batches) == 1


def test_two_kernels_share_a_fresh_lab(server):
    said = [process.communicate(timeout=200) for process in [kernel(400, "") for _ in range(2)]]
    counts, run_ids = zip(*(out.split() for out, _ in said), strict=True)
    assert counts == ("400", "400")
    assert set(lab.experiments().to_frame()["run_id"]) == set(run_ids)


def test_a_full_disk_is_a_clear_error_and_the_cache_still_opens(server):
    limit = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))"
    )
    _, error = kernel(2000, "concurrency=4, log=False", limit).communicate(timeout=120)
    assert "PromptlabError: Cannot use" in error
    assert "disk has room" in error
    assert lab.estimate(VARIANT, cases(2000)).cached >= len(server.requests) - 4 > 0


def test_no_key_is_stored_even_when_it_is_quoted_back(server, root):
    key = server.environment["ANTHROPIC_API_KEY"]
    server.reply = lambda body: failure(400, key) if last_text(body) == "q0" else f"It is {key}"

    def leaky(messages):
        raise ValueError(key)

    results = lab.run(lab.grid(VARIANT, model=[leaky]), cases(3), [lambda o, c: leaky(o)])
    assert results.run_id
    stored = [path.read_bytes() for path in root.rglob("*") if path.is_file()]
    assert any(b"It is [key]" in content for content in stored)
    assert not any(key.encode() in content for content in stored)


@pytest.mark.parametrize(("headers", "count"), [(True, 300), (False, 900)])
def test_few_requests_are_rejected_by_a_rate_limit(server, headers, count):
    server.reply = limited = RateLimited(80, headers=headers)
    assert lab.run(VARIANT, cases(count), log=False).to_frame()["output"].count() == count
    assert limited.refused / len(server.requests) < 0.05


def test_a_run_can_be_held_to_a_share_of_the_limit(server):
    server.reply = limited = RateLimited(100)
    lab.run(VARIANT, cases(60), rate_share=0.25, log=False)
    assert 60 / (limited.served[-1] - limited.served[0]) < 27


def test_a_share_of_an_unstated_limit_is_refused_and_the_first_reply_kept(server):
    with pytest.raises(lab.PromptlabError, match="states no rate limit"):
        lab.run(VARIANT, cases(60), rate_share=0.25, log=False)
    assert len(server.requests) == lab.estimate(VARIANT, cases(60)).cached == 1
