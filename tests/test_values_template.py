import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptlab as lab
from promptlab.values.extract import extractor, json_in

MODEL = "claude-haiku-5-5"


def text(variant, **inputs):
    return variant.render(**inputs)[-1]["content"]


def test_values_go_in_once_and_unchanged():
    assert text(lab.Variant("{a}/{b}", MODEL), a="{b} ${#v}", b="Z") == "{b} ${#v}/Z"
    assert text(lab.Variant("{a}", MODEL), a=r"C:\users\new\1") == r"C:\users\new\1"


@given(st.text(), st.text())
def test_any_text_survives_as_literal_or_value(literal, value):
    escaped = literal.replace("{", "{{").replace("}", "}}")
    assert text(lab.Variant(escaped + " {질문}", MODEL), 질문=value) == f"{literal} {value}"


@pytest.mark.parametrize("line", ['Reply {"a": 1}', "{a.b}", "{a[0]}", "{a:>9}", "{}", "{0}", "}"])
def test_a_brace_that_is_no_plain_name_shows_its_line_and_both_remedies(line):
    with pytest.raises(lab.PromptlabError) as error:
        lab.Variant(f"First\n{line}", MODEL)
    assert all(part in str(error.value) for part in ("Line 2", line, "{{ }}", "syntax: jinja"))


def test_doubled_braces_are_refused_only_around_an_input():
    variant = lab.Variant("{{name}} {q}", MODEL)
    assert text(variant, q="x") == "{name} x"
    with pytest.raises(lab.PromptlabError, match="syntax: jinja"):
        variant.render(q="x", name="y")


def test_jinja_is_strict_sandboxed_and_never_reparses_values():
    loop = lab.Variant("{% for x in xs %}{{ x }};{% endfor %}", MODEL, syntax="jinja")
    assert text(loop, xs=["{{ 1 + 1 }}", "b"]) == "{{ 1 + 1 }};b;"
    with pytest.raises(lab.PromptlabError, match="xs"):
        loop.render()
    with pytest.raises(lab.PromptlabError, match="unsafe"):
        lab.Variant("{{ x.__class__.__mro__ }}", MODEL, syntax="jinja").render(x="")


def test_all_missing_variables_are_named_and_context_defaults_to_empty():
    assert text(lab.Variant("{context}|{q}", MODEL), q="x") == "|x"
    with pytest.raises(lab.PromptlabError, match="'a', 'b'"):
        lab.Variant("{a} {b}", MODEL).render(c=1)


def test_schema_inputs_travel_apart_from_the_instruction_and_are_checked():
    schema = {"properties": {"body": {"type": "string"}}, "required": ["body"]}
    variant = lab.Variant("Classify.", MODEL, input_schema=schema)
    assert variant.render(body="환불", label="secret") == [
        {"role": "system", "content": "Classify."},
        {"role": "user", "content": '{"body": "환불"}'},
    ]
    with pytest.raises(lab.PromptlabError, match=r"break the input schema at \$\.body"):
        variant.render(body=3)


@pytest.mark.parametrize(
    ("rule", "output", "answer"),
    [
        ("<answer>", "Use <answer> tags. <answer>\n4 </answer>", "4"),
        ("<answer>", "<answer>3</answer> no: <answer>4</answer>", "4"),
        ("<answer>", "<answer>4", None),
        (r"answer is (\w+)", "the answer is A, or the answer is B", "B"),
        (r"\d+", "about 12", "12"),
        ("$.a.0", 'Sure:\n```json\n{"a": ["x"]}\n```', "x"),
        ("$.a", 'Here {it} is {"a": 1} ok', "1"),
        ("$.a", '{"b": {"a": 1}, ', None),
        ("$.a", "[]", None),
    ],
)
def test_extraction(rule, output, answer):
    assert extractor(rule)(output) == answer


def test_json_is_never_repaired():
    assert json_in('{"why": "saw [1, ] there"}') == {"why": "saw [1, ] there"}
