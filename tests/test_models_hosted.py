import asyncio
import time

import anthropic
import pytest
from loopback import Server, completion, failure, last_text, message

import promptlab as lab

HAIKU = "claude-haiku-5-5"
CASES = [{"id": n, "q": f"q{n}", "expected": f"q{n}"} for n in range(40)]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
TOOL = {"name": "find", "description": "Finds.", "input_schema": SCHEMA, "rights": ["read"]}


def row(variant, **options):
    variant = lab.Variant("{q}", variant) if isinstance(variant, str) else variant
    return lab.run(variant, CASES[:1], log=False, **options).to_frame().iloc[0]


def test_a_reply_that_starts_with_thinking(server):
    found = row(HAIKU)
    assert found[["output", "stop_reason", "served_model"]].tolist() == ["q0", "end_turn", HAIKU]
    assert found["cost_usd"] == pytest.approx((10 * 0.10 + 5 * 0.50) / 1e6)
    assert server.requests[0]["max_tokens"] >= 4096
    assert server.headers[0]["content-type"] == "application/json"


def test_variants_that_differ_only_in_effort_make_two_calls(server):
    base = lab.Variant("{q}", HAIKU, parameters={"effort": "low"})
    lab.run(lab.grid(base, effort=["high"]), CASES[:1], log=False)
    assert sorted(r["output_config"]["effort"] for r in server.requests) == ["high", "low"]


def test_calling_running_and_the_sdk_all_send_the_same_request(server):
    variant = lab.Variant(
        "{q}", "claude-sonnet-4-6", system="Be brief.", tools=[TOOL], output_schema=SCHEMA,
        parameters={"effort": "low", "temperature": 0.3, "thinking": {"type": "adaptive"}},
    )  # fmt: skip
    row(variant)
    assert variant(q="q0") == "q0"
    anthropic.Anthropic().messages.create(**variant.request(q="q0"))
    first = server.requests[0]
    assert server.requests == [first] * 3
    assert first["output_config"]["format"] == {"type": "json_schema", "schema": SCHEMA}
    assert (first["system"], first["temperature"]) == ("Be brief.", 0.3)
    assert "rights" not in first["tools"][0]


@pytest.mark.parametrize(("stop", "mark"), [("max_tokens", "truncated"), ("refusal", "refused")])
def test_truncation_and_refusal_are_marked(server, stop, mark):
    server.reply = lambda body: message(body, "", stop_reason=stop)
    assert row(HAIKU)[["stop_reason", "failure"]].tolist() == [stop, mark]


def test_only_a_refusal_that_was_asked_for_is_no_failure(server):
    server.reply = lambda body: message(body, "", stop_reason="refusal")
    cases = [{"q": "a", "should_refuse": True}, {"q": "b", "should_refuse": None}]
    results = lab.run([lab.Variant("{q}", HAIKU)], cases, [lab.scorers.expected_refusal], log=False)
    assert results.to_frame()["failure"].fillna("").tolist() == ["", "refused"]


def test_tool_calls_are_kept(server):
    block = {"type": "tool_use", "id": "t", "name": "find", "input": {"a": "x"}}
    server.reply = lambda body: message(body, "", content=[block], stop_reason="tool_use")
    for _ in ("fresh", "cached"):
        assert row(HAIKU)["tool_calls"] == [{"name": "find", "input": {"a": "x"}}]


def test_cost_counts_cached_tokens_and_an_unknown_price_is_unknown(server):
    usage = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
    server.reply = lambda body: message(body, "ok", usage=usage)
    results = lab.run(lab.Variant("{q}", "anthropic:mine"), CASES[:1], log=False)
    assert results.spent_usd is None
    assert results.to_frame()["cost_usd"].isna().all()
    found = row("anthropic:mine", prices={"mine": {"input": 2, "cache_read": 0.5, "output": 8}})
    assert (found["cost_usd"], found["input_tokens"]) == (pytest.approx(0.0016), 1000)


@pytest.mark.parametrize("fresh", [7, 99_000, 99_001, 300_000])
def test_listed_prices_agree_with_the_library_at_every_tier(server, fresh):
    import genai_prices

    usage = {"input_tokens": fresh, "output_tokens": 33}
    usage |= {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 100}
    server.reply = lambda body: message(body, "ok", usage=usage)
    oracle = genai_prices.extract_usage({"model": HAIKU, "usage": usage}, provider_id="anthropic")
    assert row(HAIKU)["cost_usd"] == pytest.approx(float(oracle.calc_price().total_price))


def test_a_cached_rerun_spends_nothing_and_needs_no_key(server, monkeypatch):
    first = lab.run(lab.Variant("{q}", HAIKU), CASES, log=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    again = lab.run(lab.Variant("{q}", HAIKU), CASES, log=False)
    assert again.spent_usd == 0
    assert first.spent_usd == pytest.approx(again.to_frame()["cost_usd"].sum())
    assert again.to_frame()["latency_ms"].equals(first.to_frame()["latency_ms"])


def test_a_long_shared_opening_is_marked_for_the_prompt_cache(server):
    rules = "Follow the rules.\n" * 300
    row(lab.Variant(rules + "Question: {q}", HAIKU))
    row(lab.Variant("{q}", HAIKU, system=rules))
    shared, own = server.requests[0]["messages"][0]["content"]
    assert shared == {"type": "text", "text": rules, "cache_control": {"type": "ephemeral"}}
    assert own == {"type": "text", "text": "Question: q0"}
    assert server.requests[1]["system"] == [shared]


def test_a_long_reply_is_streamed(server):
    assert row(lab.Variant("{q}", HAIKU, parameters={"max_tokens": 64_000}))["output"] == "q0"
    assert server.requests[0]["stream"]


def test_retry_after_is_obeyed_and_is_not_latency(server):
    times = []

    def reply(body):
        times.append(time.monotonic())
        return failure(429, headers={"retry-after": "1"}) if len(times) == 1 else "ok"

    server.reply = reply
    found = row(HAIKU)
    assert found["output"] == "ok"
    assert times[1] - times[0] >= 1 > found["latency_ms"] / 1000


def test_waits_are_bounded_retries_finite_and_errors_never_cached(server, monkeypatch):
    monkeypatch.setattr("promptlab.models.dispatch.MAX_WAIT", 0.01)
    server.reply = lambda body: failure(429, headers={"retry-after": "86400"})
    assert "Failed after 6 attempts" in row(HAIKU)["error"]
    server.reply = lambda body: failure(400, "prompt is too long")
    assert "prompt is too long" in row(HAIKU)["error"]
    assert len(server.requests) == 7
    server.reply = last_text
    assert row(HAIKU)["output"] == "q0"


@pytest.mark.parametrize(
    ("status", "error", "said"),
    [
        (401, {"said": "bad key loopback-anthropic-key"}, "Check ANTHROPIC_API_KEY"),
        (404, {}, "Unknown model"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "quota"),
        (400, {"said": "Your credit balance is too low"}, "quota"),
        (400, {"said": "This model does not support the effort parameter"}, "settings"),
    ],
)
def test_a_hopeless_run_stops_at_once(server, status, error, said):
    server.reply = lambda body: failure(status, **error)
    with pytest.raises(lab.PromptlabError, match=said) as raised:
        lab.run(lab.Variant("{q}", HAIKU), CASES, log=False)
    assert len(server.requests) <= 4
    assert "loopback-anthropic-key" not in str(raised.value)


def test_a_misspelt_model_costs_nothing_on_the_others(server):
    server.reply = lambda body: "ok" if body["model"] == HAIKU else failure(404)
    with pytest.raises(lab.PromptlabError, match="Unknown model 'claude-hiaku'"):
        lab.run(lab.grid(lab.Variant("{q}", HAIKU), model=["claude-hiaku"]), CASES, log=False)
    assert [request["model"] for request in server.requests] == ["claude-hiaku"]


def test_replies_in_flight_are_kept_when_the_quota_runs_out(server):
    async def reply(body):
        if last_text(body) == "q3":
            return failure(402)
        await asyncio.sleep(0.3)
        return "ok"

    server.reply = reply
    with pytest.raises(lab.PromptlabError, match="quota"):
        lab.run(lab.Variant("{q}", HAIKU), CASES, concurrency=4, log=False)
    assert lab.estimate(lab.Variant("{q}", HAIKU), CASES).cached == len(server.requests) - 1 >= 3


def test_variants_are_interleaved(server):
    variants = lab.grid(lab.Variant("a{q}", HAIKU), prompt=["b{q}"])
    lab.run(variants, CASES[:3], concurrency=1, log=False)
    assert [last_text(r)[0] for r in server.requests] == list("ababab")


def test_openai_requests_and_replies(server):
    def reply(body):
        found = completion(body, None)
        call = {"function": {"name": "find", "arguments": '{"a": "x"}'}}
        found["choices"][0] |= {"finish_reason": "length", "message": {"tool_calls": [call]}}
        return found

    server.reply = reply
    parameters = {"effort": "low", "max_tokens": 9}
    found = row(lab.Variant("{q}", "gpt-4o-mini", tools=[TOOL], parameters=parameters))
    assert found[["stop_reason", "output"]].tolist() == ["max_tokens", ""]
    assert found["tool_calls"] == [{"name": "find", "input": {"a": "x"}}]
    sent = server.requests[0]
    assert (sent["reasoning_effort"], sent["max_completion_tokens"]) == ("low", 9)
    assert sent["tools"][0]["function"]["parameters"] == SCHEMA
    assert server.headers[0]["authorization"] == "Bearer loopback-openai-key"


@pytest.mark.parametrize(("model", "path"), [(HAIKU, ""), ("gpt-4o-mini", "/v1")])
def test_a_key_goes_only_to_its_own_endpoint(server, monkeypatch, root, model, path):
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: loopback-gateway")
    monkeypatch.setenv("OPENAI_ORG_ID", "loopback-organisation")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "loopback-token")
    with Server() as other:
        (root / "prompts/theirs").mkdir(parents=True)
        (root / "prompts/theirs/v1.0.0.yaml").write_text(
            f'version: "1.0.0"\nname: theirs\nstatus: production\nmodel: {model}\n'
            f'endpoint: {other.url}{path}\ntemplate: "{{q}}"\n'
        )
        assert lab.load("theirs")(q="x") == "x"
        assert "loopback-" not in str(dict(other.headers[0]))
        monkeypatch.setenv("PROMPTLAB_KEYS", f"{other.url}{path}/=paired {other.url}0=wrong")
        lab.load("theirs")(q="x")
        assert other.headers[1]["authorization"] == "Bearer paired"
    assert not server.requests


def test_an_endpoint_cannot_carry_a_secret():
    with pytest.raises(lab.PromptlabError, match="no password") as error:
        lab.Variant("{q}", "openai:m", endpoint="http://me:hunter2@127.0.0.1/v1")
    assert "hunter2" not in str(error.value)


def test_an_application_can_have_many_async_calls_in_flight(server):
    async def reply(body):
        while len(server.requests) < 40:
            await asyncio.sleep(0.01)
        return last_text(body)

    async def application():
        calls = (lab.Variant("{q}", HAIKU).acall(q=n) for n in range(40))
        return await asyncio.wait_for(asyncio.gather(*calls), 60)

    server.reply = reply
    assert asyncio.run(application()) == [str(n) for n in range(40)]
