import json

import pytest

from promptlab import Case, PromptlabError
from promptlab.scorers import Answer, bertscore, semantic

bert_score = pytest.importorskip("bert_score")
MODEL = "distilbert-base-uncased"
small = bertscore(model=MODEL)


def scores(scorer, outputs, references):
    pairs = enumerate(zip(outputs, references, strict=True))
    return scorer.score_all([Answer(text, Case(n, {}, one)) for n, (text, one) in pairs], None)


def values(*arguments):
    return [score.value for score in scores(*arguments)]


def lines(path, most):
    return [json.loads(line) for line in path.read_text().splitlines()[:most]]


@pytest.mark.parametrize("rescale", [False, True])
def test_it_equals_bert_score(data, rescale):
    outputs = [row["summary"] for row in lines(data / "realsumm/summaries.jsonl", 8)]
    texts = [row["reference"] for row in lines(data / "realsumm/references.jsonl", 9)]
    references = [texts[n : n + 2] for n in range(8)]
    peer = bert_score.score(
        outputs, references, model_type=MODEL, lang="en", rescale_with_baseline=rescale
    )
    ours = values(small(rescale=rescale), outputs, references)
    assert ours == pytest.approx(peer[2].tolist(), abs=1e-5)


def test_korean(data):
    rows = lines(data / "klue/sts_dev.jsonl", 16)
    outputs, references = ([row[key] for row in rows] for key in ("sentence1", "sentence2"))
    peer = bert_score.score(outputs, references, lang="ko")[2].tolist()
    assert values(bertscore(lang="ko"), outputs, references) == pytest.approx(peer, abs=1e-5)


def test_an_empty_output_scores_zero_and_changes_no_other():
    alone = values(small, ["a cat", "the dog"], ["a kitten"] * 2)
    mixed = values(small, ["a cat", "", " \n", "the dog"], ["a kitten"] * 4)
    assert mixed == pytest.approx([alone[0], 0, 0, alone[1]], abs=1e-6)


def test_text_past_the_window_counts():
    start = "The meeting went on. " * 110
    same, other = scores(small, [start + "Yes.", start + "Bananas fly " * 30], [start + "Yes."] * 2)
    assert same.value == pytest.approx(1, abs=1e-5)
    assert other.value < 0.99
    assert "windows of 512" in other.reason
    assert isinstance(scores(small, ["word " * 10_001], ["word"])[0], PromptlabError)


def test_each_distinct_text_is_embedded_once(monkeypatch):
    seen, embed = [], semantic.Encoder.embed
    monkeypatch.setattr(semantic, "_HELD_CHARACTERS", 5)
    monkeypatch.setattr(semantic.Encoder, "embed", lambda e, t: seen.extend(t) or embed(e, t))
    found = values(small, ["one", "two", "one", "six"] * 2, ["one"] * 4 + ["ten"] * 4)
    assert sorted(seen) == ["one", "six", "ten", "two"]
    assert found[0] == found[2] > found[1]


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (bertscore(lang="ko", rescale=True), "no baseline"),
        (bertscore(model="./absent"), "Give layer="),
        (bertscore(model="./absent", layer=2), "Cannot find"),
        (small(layer=7), "has 6 layers"),
        (bertscore, 'lang="ko"'),
    ],
)
def test_a_wrong_setting_is_refused_beforehand(scorer, message):
    with pytest.raises(PromptlabError, match=message):
        scorer.check([Case("1", {}, "환불이 가능합니다")], [])
