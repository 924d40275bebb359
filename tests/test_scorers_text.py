import json
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

from promptlab import Case, PromptlabError
from promptlab.scorers import Answer, contains, exact_match, numeric_match, rouge, token_f1
from promptlab.scorers.overlap import tokens

KINDS = ["rouge1", "rouge2", "rougeL"]


def case(expected):
    return Case("1", {}, expected)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (" The Eiffel Tower.\n", "eiffel tower"),
        ("**Paris**", "“Paris”"),
        ("(A)", "A"),
        ("U.S.", "US"),
        ("1,000", 1000),
        ("25", 25.0),
        ("true", True),
        ("card arrival", "card_arrival"),
        ("two", ["2", "two"]),
        ("two", {"answer": "two", "expected_sources": ["a.md"]}),
        (unicodedata.normalize("NFD", "서울 Zürich"), "서울 zürich"),
        ("−２５", "-25"),
    ],
)
def test_exact_match_forgives_form(output, expected):
    assert exact_match(output, case(expected)) is True
    assert token_f1(output, case(expected)) == 1
    assert contains(output, case(expected)) is True


@pytest.mark.parametrize(
    "pair",
    [
        ("-25", "25"), ("1.5", "15"), (".5", "5"), ("C++", "C"), ("C#", "C"), ("", "A"),
        ("the", "a"), ("vitamin A", "vitamin"), ("O-", "O"), ("1/2", "12"), ("2²", "22"),
        ("$5", "€5"), ("-$5", "$5"), ("a*b", "a/b"), ("x != y", "x = y"), ("] )", ") ]"),
        ("", "?"), ("答案是-25", "答案是25"), ("A B C", "B C"), ("A and B", "B"), ("5%", "5"),
    ],
)  # fmt: skip
def test_exact_match_never_forgives_meaning(pair):
    for output, expected in (pair, pair[::-1]):
        assert exact_match(output, case(expected)) is False


@pytest.mark.parametrize(
    ("output", "expected", "found"),
    [
        ("It takes 25 days.", "25", True),
        ("125 or -25 or 25.5", "25", False),
        ("I do not know", "no", False),
        ("It is a dog", "A", False),
        ("수도는 서울입니다", "서울", True),
        ("총25일입니다", "25일", True),
        ("환불이 불가능합니다", "가능", False),
        ("首都是东京。", "东京", True),
        ("anything", "", False),
    ],
)
def test_contains_whole_words(output, expected, found):
    assert contains(output, case(expected)) is found


def test_token_f1():
    assert token_f1("the cat sat down", case(["dog", "a cat sat"])) == pytest.approx(0.8)
    assert token_f1.score(Answer("", case("cat"))).failure == "wrong_answer"


@pytest.mark.parametrize(
    ("output", "expected", "right"),
    [
        ("125", "25", False), ("-25", "25", False), ("25.0", "25", True),
        ("20 + 5 = 25.", 25, True), ("25 - 3 = 22", 25, False), ("$1,234.50", 1234.5, True),
        ("1/4", "0.25", True), ("2.5e1", "25 days", True), ("1,5", 5, False), ("-$5", -5, True),
        ("10000000000000001", 10**16, False), ("답은-3입니다", -3, True), ("none", 0, False),
        ("약.5", 5, False), ("2 1/2", 0.5, False), ("2 1/2", 2.5, True), ("3:25", 25, False),
    ],
)  # fmt: skip
def test_numeric_match(output, expected, right):
    assert numeric_match(output, case(expected)) is right


@given(st.text(), st.text(min_size=1))
def test_any_text_can_be_scored(output, expected):
    assert exact_match(expected, case(expected))
    assert contains(expected, case(expected))
    assert 0 <= token_f1(output, case(expected)) <= 1
    assert numeric_match(output, case(7)) in (True, False)
    assert all(0 <= value <= 1 for value in rouge(output, case(expected)).values())


def test_options_give_a_copy_with_its_own_version():
    near = numeric_match(tolerance=0.1, name="near")
    assert (near("3.1", case(3)), numeric_match("3.1", case(3))) == (True, False)
    assert near.name == "near"
    assert near.version != numeric_match.version
    assert not exact_match(strict=True)("paris", case("Paris"))
    with pytest.raises(PromptlabError, match="Did you mean 'stem'"):
        rouge(stemm=True)
    with pytest.raises(PromptlabError, match="options by name"):
        rouge(True)


@pytest.mark.parametrize(
    ("scorer", "expected"), [(numeric_match, "many"), (exact_match, None), (rouge, {"a": 1})]
)
def test_a_case_that_cannot_be_scored_is_refused_beforehand(scorer, expected):
    with pytest.raises(PromptlabError, match="'1'"):
        scorer.check([case(expected)], [])


def test_importing_the_scorers_loads_nothing_heavy():
    heavy = "{'numpy', 'pandas', 'torch', 'jsonschema', 'nltk'}"
    code = f"import sys, promptlab.scorers; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("output", "reference", "column", "value"),
    [
        ("кот спит дома", "кот спит", "rouge_1", 0.8),
        (
            "회의는 2027년 봄에 부산에서 열린다",
            "예산은 2027년 가을까지 모두 삭감된다",
            "rouge_l",
            0.2,
        ),
        ("我爱北京。", "我爱上海", "rouge_2", 1 / 3),
        ("ねこがねる", "ねこ", "rouge_1", 4 / 7),
        ("बिल्ली सो रही", "बिल्ली", "rouge_1", 0.5),
        (unicodedata.normalize("NFD", "CAFÉ 한글 ＡＢ"), "café 한글 ab", "rouge_2", 1),
        ("", "text", "rouge_l", 0),
    ],
)
def test_rouge_in_every_script(output, reference, column, value):
    assert rouge(output, case(reference))[column] == pytest.approx(value)


ENGLISH = st.lists(st.sampled_from(["the", "Cats", "cat", "ran,", "it's", "a_b", "3.5", "\n", "?"]))


@given(ENGLISH, st.lists(ENGLISH, min_size=1, max_size=3), st.booleans())
def test_rouge_equals_rouge_score_with_several_references(output, references, stem):
    output, references = " ".join(output), [" ".join(one) for one in references]
    peer = RougeScorer(KINDS, use_stemmer=stem).score_multi(references, output)
    ours = rouge(stem=stem)(output, case(references))
    assert list(ours.values()) == [peer[kind].fmeasure for kind in KINDS]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_agree(scorer, peer, pairs):
    answers = [Answer(text, Case(n, {}, wanted)) for n, (text, wanted) in enumerate(pairs)]
    for (text, wanted), score in zip(pairs, scorer.score_all(answers, None), strict=True):
        theirs = peer.score(wanted, text)
        assert list(score.value.values()) == [theirs[kind].fmeasure for kind in KINDS], text


@pytest.mark.parametrize("stem", [False, True])
def test_rouge_equals_rouge_score_on_realsumm(data, stem):
    wanted = {row["doc_id"]: row["reference"] for row in lines(data / "realsumm/references.jsonl")}
    pairs = [(r["summary"], wanted[r["doc_id"]]) for r in lines(data / "realsumm/summaries.jsonl")]
    assert len(pairs) == 2500
    peer = RougeScorer(KINDS, use_stemmer=stem)
    # rouge-score reads "fiancée" as "fianc" and "e". Only its own tokenizer repeats that.
    accented = [pair for pair in pairs if {"é", "è"} & set("".join(pair))]
    assert len(accented) == 26
    assert_agree(rouge(stem=stem), peer, [pair for pair in pairs if pair not in accented])
    assert_agree(rouge(tokenizer=DefaultTokenizer(stem).tokenize), peer, accented)


@pytest.mark.parametrize("split", [None, str.split])
def test_rouge_on_korean_pairs(data, split):
    pairs = [(row["sentence1"], row["sentence2"]) for row in lines(data / "klue/sts_dev.jsonl")]
    tokenizer = type("Words", (), {"tokenize": staticmethod(split or tokens)})
    assert_agree(rouge(tokenizer=split), RougeScorer(KINDS, tokenizer=tokenizer), pairs)


def test_a_text_over_the_limit_spoils_only_its_own_row():
    first, second = rouge.score_all([Answer(t, case("a")) for t in ("a " * 200_001, "a")], None)
    assert isinstance(first, PromptlabError)
    assert second.value["rouge_1"] == 1
