import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptlab as lab
from promptlab.results.failures import constant_answers
from promptlab.scorers import exact_match, must_contain, rouge

metrics = pytest.importorskip("sklearn.metrics")
CASES = [
    {"id": n, "q": q, "expected": q, "must_contain": q, "tags": {"kind": "short"} if n else {}}
    for n, q in enumerate(["yes", "no", "yes", "no", "no", "later"])
]


def echo(messages):
    return messages[-1]["content"]


def flaky(messages):
    if echo(messages) == "later":
        raise ValueError("down")
    return "No."


@pytest.fixture
def results():
    variants = [lab.Variant("{q}", model, name=model.__name__) for model in (echo, flaky)]
    return lab.run(variants, CASES, [exact_match, must_contain, rouge], log=False)


def test_failures_by_variant_and_tag(results):
    frame = results.failures().to_frame().set_index(["variant", "failure"])
    assert frame.loc["echo", "count"].sum() == 0
    assert frame.loc[("flaky", "wrong_answer")].tolist() == ["generation", 2, 6, 2 / 6]
    assert frame.loc[("flaky", "call_failed"), "count"] == 1
    by_kind = results.failures("Kind")
    assert by_kind.counts.loc["flaky", "any"].to_dict() == {"(none)": 1, "short": 2}
    assert "Generation: " in repr(by_kind)
    assert by_kind.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(lab.PromptlabError, match="Did you mean 'kind'"):
        results.failures("kinds")


def test_no_failures():
    failures = lab.score([{"output": "a", "expected": "a"}], [exact_match]).failures()
    assert "None of the 1" in repr(failures)
    assert failures.to_frame().empty
    assert failures.plot()._repr_png_()


def test_a_failed_call_counts_against_recall(results):
    confusion = results.confusion("flaky")
    assert confusion.matrix.loc["later", "(call failed)"] == 1
    assert confusion.to_frame()["recall"].tolist() == [0, 1, 0]
    assert "3 of 6 right" in repr(confusion)
    assert confusion.plot()._repr_png_()


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 17)), min_size=1, max_size=60))
def test_precision_and_recall_equal_scikit_learn(pairs):
    expected, given = ([f"c{n}" for n in side] for side in zip(*pairs, strict=True))
    outputs = [f'{{"kind": "{one.upper()}"}}' for one in given]
    table = pd.DataFrame({"output": outputs, "expected": [{"kind": one} for one in expected]})
    confusion = lab.score(table, [lab.scorers.json_valid]).confusion(field="kind")
    ours = confusion.to_frame().fillna(0)
    theirs = metrics.precision_recall_fscore_support(
        expected, given, labels=list(ours["category"]), average=None, zero_division=0
    )
    for column, values in zip(["precision", "recall", "f1", "n"], theirs, strict=True):
        assert ours[column].tolist() == pytest.approx(values.tolist())
    assert "macro F1" in repr(confusion)


def test_one_answer_to_everything_is_pointed_out(results):
    (sentence,) = constant_answers(results)
    assert sentence.startswith("flaky gives the same answer, 'No.', in 5 of 5")
    assert sentence in repr(results)
    alike = [{"id": n, "output": "no", "expected": "no"} for n in range(9)]
    assert constant_answers(lab.score(alike, [exact_match])) == []


def test_failed_calls_do_not_win():
    def fails_on_hard_ones(messages):
        return "yes" if echo(messages) in "01" else 1 / 0

    variants = [
        lab.Variant("{q}", lambda messages: "yes" if echo(messages) in "01" else "no", name="A"),
        lab.Variant("{q}", fails_on_hard_ones, name="B"),
    ]
    cases = [{"q": str(n), "expected": "yes"} for n in range(4)]
    results = lab.run(variants, cases, [exact_match], log=False)
    assert results.failures().counts.loc["B", ["call_failed", "n"]].tolist() == [2, 4]
    assert lab.decide(results).outcome != "promote"
