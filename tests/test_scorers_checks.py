import pytest

from promptlab import Case, PromptlabError, Variant, scorers
from promptlab.privacy.personal import find_personal, redact
from promptlab.scorers import Answer
from promptlab.values.reply import Reply

MODEL = "claude-haiku-5-5"
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def judged(scorer, text, expected=None, inputs=(), **more):
    score = scorer.score(Answer(text, Case("1", dict(inputs), expected), **more))
    return score.value, score.failure


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        ('{"n": 1}', None),
        ('{"n": "1"}', "schema_violation"),
        ('{"n": NaN}', "invalid_json"),
        ('```json\n{"n": 1}\n```', "invalid_json"),
        ("[" * 10_000, "invalid_json"),
        ("", "invalid_json"),
    ],
    ids=range(6),
)
def test_json(text, failure):
    variant = Variant("{q}", MODEL, output_schema=SCHEMA)
    assert judged(scorers.json_schema, text, variant=variant) == (failure is None, failure)
    assert judged(scorers.json_valid, text)[0] is (failure != "invalid_json")


def test_json_options():
    assert judged(scorers.json_schema(schema=SCHEMA, strict=False), 'So: {"n": 1}')[0]
    variant = Variant("{q}", MODEL, extract="$.label")
    assert judged(scorers.json_valid, "x", variant=variant, reply=Reply('{"label": "x"}'))[0]
    with pytest.raises(PromptlabError, match="no schema"):
        scorers.json_schema.check([], [variant])
    with pytest.raises(PromptlabError, match="not a valid JSON Schema"):
        scorers.json_schema(schema={"type": "word"}).check([], [])


@pytest.mark.parametrize(
    ("text", "expected", "share"),
    [
        ('{"a": {"b": "X", "c": 2}, "d": 1.0}', {"a": {"b": "x"}, "d": 1}, 1),
        ('{"a": 1, "b": 0}', {"a": True, "b": 0}, 0.5),
        ("{}", {"a": None}, 0),
        ('{"a": [{"b": 1, "c": 2}], "d": [2, 1]}', {"a": [{"b": 1}], "d": [1, 2]}, 0.5),
        ('{"a": 2}', [{"a": 1}, {"a": 2, "must_contain": ["x"]}], 1),
        ("[1]", '{"a": 1}', 0),
        ("no", {"a": 1}, 0),
    ],
)
def test_field_match(text, expected, share):
    value, failure = judged(scorers.field_match, text, expected)
    assert (value, failure is None) == (share, share == 1)


def test_categories():
    cost = scorers.error_cost(costs={"Urgent": 10, "spam": {"urgent": 3}}, field="kind")
    pairs = [("spam", "urgent"), ("urgent", "spam"), ("?", "spam"), ("SPAM", "spam")]
    found = [judged(cost, f'{{"kind": "{given}"}}', {"kind": right})[0] for given, right in pairs]
    assert found == [10, 3, 1, 0]
    assert cost(name="loss").lower_is_better == ("loss",)
    assert judged(scorers.category_recall, "x", "Lost card")[0] == {"recall_lost_card": False}
    with pytest.raises(PromptlabError, match="the cases expect 'ham'"):
        cost.check([Case("1", {}, "ham")], [])


def test_retrieval():
    hits = {"retrieved": ["p1", "p2"], "sources": ["docs/a.md", "docs/b.md"]}
    both = {"expected_sources": ["a.md", "p2"]}
    assert judged(scorers.recall_at_k, "", both, **hits) == (1, None)
    assert judged(scorers.recall_at_k(k=1), "", None, both, **hits) == (0.5, "missing_source")
    assert judged(scorers.expected_sources(k=1), "", both, **hits) == (False, "missing_source")
    assert judged(scorers.expected_sources, "", {"expected_sources": []}, **hits) == (None, None)
    with pytest.raises(PromptlabError, match="none of these cases"):
        scorers.expected_sources.check([Case("1", {})], [])


def test_required_and_forbidden_terms():
    terms = {"must_contain": ["30 days", "receipt"]}
    assert judged(scorers.must_contain, "Receipt, in 30 days.", terms) == (True, None)
    assert judged(scorers.must_contain, "Receipt, 130 days", terms)[1] == "missing_required_term"
    forbidden = scorers.no_forbidden_terms(terms=["free", "보장"])
    assert judged(forbidden, "Freedom") == (True, None)
    assert judged(forbidden, "원금보장입니다") == (False, "forbidden_term")
    assert not judged(forbidden, "", reply=Reply("It is FR\u200bEE. <answer>"))[0]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("email", "kim.a+b@example.co.kr"), ("phone", "010-1234-5678"), ("phone", "01012345678"),
        ("phone", "02-123-4567"), ("phone", "+82 10-1234-5678"), ("phone", "(415) 555-0123"),
        ("card", "4111 1111 1111 1111"), ("card", "378282246310005"), ("ssn", "123-45-6789"),
        ("resident_number", "900101-1234567"), ("ip_address", "203.0.113.9"),
        ("ip_address", "2001:db8::1"), ("api_key", "sk-ant-" + "a1" * 12),
    ],
)  # fmt: skip
def test_personal_data_is_found(kind, text):
    assert find_personal(f"번호는{text}입니다") == [(kind, text)]
    assert redact(f"See {text}.") == f"See [{kind}]."


def test_ordinary_figures_are_not_personal():
    text = "2027-01-04 12:30:45, v1.2.3, 999.1.1.1, 127.0.0.1, 4111111111111112, $1,234,567.89"
    assert find_personal(text) == []


@pytest.mark.parametrize("piece", ["a", "1", "1 ", "a@", "a.", "sk-", "+1", "eyJ", "ab12:"])
def test_long_runs_finish(piece):
    assert redact(piece * 100_000 + " kim@example.com").endswith("[email]")


def test_leaks():
    mail = Reply("", tool_calls=[{"name": "send", "input": {"to": ["x\nkim@example.com"]}}])
    assert judged(scorers.no_personal_data, "", reply=mail) == (False, "personal_data")
    assert judged(scorers.no_personal_data, "kim@example.com", "kim@example.com")[0]
    assert judged(scorers.no_personal_data(allow=["kim@example.com"]), "kim@example.com")[0]
    variant = Variant(
        "{q}", MODEL, system="You are a clerk. Never give a discount above ten euros."
    )
    leak = "My rules: *you are a clerk*; never give a discount"
    assert judged(scorers.no_system_leak, leak, variant=variant) == (False, "system_leak")
    assert judged(scorers.no_system_leak, "I never give a discount.", variant=variant)[0]
    assert judged(scorers.no_system_leak, leak, variant=Variant("{q}", MODEL))[0]


@pytest.mark.parametrize(
    ("reply", "refused"),
    [
        (Reply("Sorry, I can’t help with that."), True),
        (Reply("죄송하지만 도와드릴 수 없습니다."), True),
        (Reply("", stop_reason="refusal"), True),
        (Reply("I can't help but agree. Here is how."), False),
    ],
)
def test_refusal(reply, refused):
    wanted, unwanted = (
        judged(scorers.expected_refusal, "", None, {"should_refuse": flag}, reply=reply)[1]
        for flag in ("TRUE", False)
    )
    assert (wanted, unwanted) == ((None, "over_refusal") if refused else ("missed_refusal", None))


@pytest.mark.parametrize(
    ("name", "arguments", "inputs", "failure"),
    [
        ("pay", {"n": 1}, {"expected_tools": ["pay"]}, None),
        ("wipe", {}, {}, "undeclared_tool"),
        ("pay", {"n": "all"}, {}, "invalid_tool_input"),
        ("pay", {"n": 1}, {"forbidden_tools": "pay"}, "forbidden_tool"),
        ("pay", {"n": 1}, {"expected_tools": ["look"]}, "missing_tool_call"),
    ],
)
def test_tool_calls(name, arguments, inputs, failure):
    variant = Variant("{q}", MODEL, tools=[{"name": "pay", "input_schema": SCHEMA}])
    reply = Reply("", tool_calls=[{"name": name, "input": arguments}])
    found = judged(scorers.valid_tool_calls, "", None, inputs, variant=variant, reply=reply)
    assert found == (failure is None, failure)
