import copy
import pickle

import pytest

import promptlab as lab

MODEL = "claude-haiku-5-5"
EXAMPLES = [{"q": f"q{n}", "expected": f"a{n}"} for n in range(8)]


def test_the_hash_follows_content_and_not_labels():
    base = lab.Variant("{q}", MODEL, parameters={"effort": "low", "max_tokens": 9})
    same = lab.Variant(
        "{q}", f"anthropic:{MODEL}", name="x", parameters={"max_tokens": 9, "effort": "low"}
    )
    assert base.hash == same.hash
    changes = [{"prompt": "{q} "}, {"system": "s"}, {"extract": "<a>"}, {"parameters": {}}]
    assert len({base.hash, *(base.replace(**change).hash for change in changes)}) == 5


def test_the_order_of_schema_fields_is_content():
    one, other = (
        lab.Variant("{q}", MODEL, output_schema={"properties": dict.fromkeys(order, True)})
        for order in (["reason", "label"], ["label", "reason"])
    )
    assert one.hash != other.hash


def test_a_variant_cannot_drift_from_its_hash():
    parameters = {"stop_sequences": ["a"]}
    variant = lab.Variant("{q}", MODEL, parameters=parameters)
    parameters["stop_sequences"].append("b")
    assert variant.parameters == {"stop_sequences": ["a"]}
    with pytest.raises(lab.PromptlabError, match="frozen"):
        variant.parameters["effort"] = "low"


def test_a_variant_can_be_copied_and_sent_to_another_process():
    variant = lab.Variant("{{ q }}", MODEL, syntax="jinja", extract="<a>", examples=EXAMPLES)
    for twin in (copy.deepcopy(variant), pickle.loads(pickle.dumps(variant))):
        assert twin.render(q="x") == variant.render(q="x")


def test_an_unknown_model_is_refused():
    with pytest.raises(lab.PromptlabError, match="Unknown model 'llama'"):
        lab.Variant("{q}", "llama")


def shown(variant, q):
    return {turn["content"] for turn in variant.render(q=q)[:-1] if turn["role"] == "user"}


def test_shots_are_nested_and_never_the_case_itself():
    variants = lab.grid(lab.Variant("{q}", MODEL, examples=EXAMPLES), shots=[0, 2, 5])[1:]
    none, two, five = (shown(variant, "new") for variant in variants)
    assert (len(none), len(two), len(five)) == (0, 2, 5)
    assert two < five
    own = next(iter(two))
    assert len(shown(variants[1], f" {own.upper()}") - {own}) == 2
    with pytest.raises(lab.PromptlabError, match="has 8 examples"):
        variants[0].replace(shots=9)


def test_a_grid_has_the_base_first_and_once():
    base = lab.Variant("{q}", MODEL, parameters={"effort": "low"})
    variants = lab.grid(base, prompt={"bare": "{q}", "long": "Say: {q}"}, effort=["low", "high"])
    assert [v.name for v in variants] == [
        "baseline", "bare / effort=high", "long / effort=low", "long / effort=high",
    ]  # fmt: skip
    assert variants[0].factors == {"prompt": "bare", "effort": "low"}
    assert variants[3].parameters == {"effort": "high"}


def test_ablate_drops_sections_one_at_a_time():
    prompt = "## Role\nClerk.\n### Detail\nx\n## Task\n<tone>Be kind.</tone>\n{q}"
    variants = lab.ablate(lab.Variant(prompt, MODEL), role=[True, False], tone=[False])
    assert [v.prompt for v in variants[1:]] == [
        "## Task\n<tone>Be kind.</tone>\n{q}",
        "## Role\nClerk.\n### Detail\nx\n## Task\n{q}",
    ]
    assert variants[1].factors == {"role": "False", "tone": "base"}


def test_retriever_options_are_factors():
    base = lab.Variant("{context} {q}", MODEL, retriever=lab.BM25(["a cat", "a dog", "a cow"], k=1))
    one, two = lab.grid(base, k=[1, 2])
    assert one.render(q="cat dog")[0]["content"].count("a ") == 1
    assert two.render(q="cat dog")[0]["content"].count("a ") == 2


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"prompt": "{q}"}, "list or a dict"),
        ({"effort": []}, "from 1 to"),
        ({"k": [1, 2], "effort": ["low"]}, "no variant has one"),
        (dict.fromkeys("abcdef", range(100)), "the limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused(factors, message):
    with pytest.raises(lab.PromptlabError, match=message):
        lab.grid(lab.Variant("{q}", MODEL), **factors)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"extract": "answer"}, '"<answer>" for a tag'),
        ({"system": 3}, "system is 3. It should be text"),
        ({"tools": {"name": "a"}}, "tools is .* should be a list"),
        ({"parameters": [1]}, "parameters is .* should be a mapping"),
    ],
)
def test_a_field_of_the_wrong_kind_is_named(field, message):
    with pytest.raises(lab.PromptlabError, match=message):
        lab.Variant("{q}", MODEL, **field)
