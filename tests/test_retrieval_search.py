import json
import math
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptlab as lab
from promptlab.retrieval import BM25, Dense, Hybrid, corpus, from_function, from_profile, index
from promptlab.retrieval import retrievers as built_in

HANDBOOK = Path(__file__).parent.parent / "prompts" / "handbook-qa" / "handbook"
NOTES = {
    "leave": "Staff receive twenty-five days of paid vacation.",
    "laptop": "Computers are replaced every three years.",
    "food": "The canteen serves lunch at noon.",
}


def ids(retriever, query):
    return [hit.id for hit in retriever.search([query])[0]]


@pytest.fixture
def folder(root):
    (root / "notes").mkdir()
    for name, text in NOTES.items():
        (root / "notes" / f"{name}.md").write_text(text)
    return root / "notes"


@pytest.fixture
def neural(monkeypatch):
    pytest.importorskip("sentence_transformers")
    monkeypatch.setattr(built_in, "_indexes", {})


def test_scores_follow_the_bm25_formula():
    texts = ["cat cat dog", "dog", "bird cat fish fish", "fish"]
    docs = [text.split() for text in texts]

    def weight(term, doc):
        holding = sum(term in other for other in docs)
        idf = math.log(1 + (4 - holding + 0.5) / (holding + 0.5))
        return idf * doc.count(term) / (doc.count(term) + 1.2 * (0.25 + 0.75 * len(doc) / 2.25))

    (scores,) = index.Index(corpus.documents(texts, "")).by_words(["Cats, fish?"])
    assert scores == pytest.approx([weight("cat", d) + weight("fish", d) for d in docs], rel=1e-5)


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=30), st.integers(1, 35))
def test_ties_go_to_the_earlier_passage(scores, count):
    expected = sorted(range(len(scores)), key=lambda n: -scores[n])[:count]
    assert index.best(np.array(scores, "f4"), count) == expected


def test_fusion_adds_reciprocal_ranks_of_what_was_found():
    total = index.fused(np.array([0, 5, 2], "f4"), np.array([0.9, 0.1, 0.5], "f4"))
    assert total == pytest.approx([1 / 61, 1 / 61 + 1 / 63, 2 / 62])


def test_the_handbook_is_searched_by_paragraph():
    (hit,) = BM25(HANDBOOK, k=1).search(["When does a carried-over day expire?"])[0]
    assert (hit.id, hit.source) == ("leave.md#2", "leave.md")
    assert hit.text.startswith("Up to 5 days") and hit.text.endswith("31 March.")


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("휴가를 며칠 쓰나요", 1),
        (unicodedata.normalize("NFD", "노트북을"), 2),
        ("밥을", 3),
        ("VPN을", 4),
        ("年假有几天", 5),
        ("パソコンの交換", 6),
        ("छुट्टी", 7),
    ],
)
def test_other_scripts(query, wanted):
    texts = ["회의는 월요일이다", "연차휴가는 25일입니다", "노트북은 3년마다 바꾼다", "밥은 무료다"]
    texts += [
        "vpn은 필수다",
        "员工每年有二十五天年假",
        "パソコンは三年ごとに交換します",
        "छुट्टी पच्चीस दिन",
    ]
    assert BM25(texts, k=1).search([query])[0][0].text == texts[wanted]


def test_korean_paraphrases_find_each_other(data):
    rows = map(json.loads, (data / "klue" / "sts_dev.jsonl").read_text().splitlines())
    pairs = [(row["sentence1"], row["sentence2"]) for row in rows if row["score"] >= 3]
    hits = BM25([second for _, second in pairs]).search([first for first, _ in pairs])
    found = [
        second in [hit.text for hit in row] for (_, second), row in zip(pairs, hits, strict=True)
    ]
    assert np.mean(found) > 0.9


def test_a_query_that_matches_nothing_gets_nothing():
    assert BM25(NOTES).search(["", "?!", "zebra", "\ud800"]) == [[], [], [], []]
    assert ids(BM25(["..."]), "a") == []
    assert ids(BM25(NOTES, k=50), "lunch") == ["food", "leave", "laptop"]


@given(st.text("ab #:\n가.", max_size=300), st.sampled_from([None, 1, 7, 50]))
def test_chunks_lose_no_text(text, size):
    docs = [doc for doc in corpus.documents([text], "") if doc.text]
    chunks = corpus.passages(docs, size, 0)
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
    assert all(len(chunk.text) <= (size or corpus.LONGEST) for chunk in chunks)
    assert len({chunk.id for chunk in chunks}) == len(chunks)


def test_retriever_options_are_factors():
    text = " ".join(f"word{n}" for n in range(60))
    base = lab.Variant("{context}|{q}", "claude-haiku-5-5", retriever=BM25([text], k=2))
    variants = lab.grid(base, chunk_size=[30, 60], overlap=[0, 15])
    assert len({variant.render(q="word20")[0]["content"] for variant in variants}) == 5


def test_saved_forms_of_a_folder_hash_alike(root):
    text = "# 휴가\n\n연차 휴가는 매년 25일이며, 남은 휴가는 다음 해로 넘길 수 있습니다.\n"
    hashes = set()
    for encoding, end in [
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r"),
        ("cp949", "\r\n"),
    ]:
        (root / encoding).mkdir()
        (root / encoding / "a.md").write_bytes(text.replace("\n", end).encode(encoding))
        (root / encoding / f"._{encoding}.md").write_bytes(b"\0\1")
        hashes.add(BM25(encoding).profile["corpus_hash"])
    assert len(hashes) == 1


def test_tables_and_lists_are_the_same_corpus(root):
    rows = [{"passage_id": key, "text": text} for key, text in NOTES.items()]
    (root / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (root / "a.csv").write_text("ID;Text\n" + "\n".join(map(";".join, NOTES.items())))
    made = [BM25(source, k=1) for source in ("a.jsonl", root / "a.csv", rows, NOTES)]
    assert len({each.profile["corpus_hash"] for each in made}) == 1
    assert [ids(each, "lunch") for each in made] == [["food"]] * 4


def test_unread_documents_are_named(folder):
    (folder / "policy.pdf").write_bytes(b"%PDF")
    with pytest.warns(UserWarning, match="policy.pdf"):
        BM25(folder)


def test_a_path_is_found_from_here_then_from_the_root(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert BM25("notes").profile["corpus"] == BM25(".").profile["corpus"] == "notes"
    assert ids(BM25("food.md"), "lunch") == ["food.md"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing", {}, "no corpus at 'missing'"),
        ([], {}, "no text"),
        (None, {}, "list of rows"),
        ([{"question": "a"}], {}, "Name that column 'text'"),
        ([{"id": 1, "text": "a"}, {"id": 1, "text": "b"}], {}, "Duplicate id '1'"),
        (["a"], {"k": -1}, "k is -1"),
        (["a"], {"chunk_size": 10, "overlap": 10}, "overlap is 10"),
        (["a"], {"reranker": 3}, "reranker=3"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(lab.PromptlabError, match=message):
        BM25(source, **options)


def test_a_corpus_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_CORPUS_BYTES", 50)
    with pytest.raises(lab.PromptlabError, match="over the limit"):
        BM25(folder)


def test_an_example_is_never_the_case_under_test():
    rows = [
        {"id": n, "q": "Lost card", "to": "bank", "note": n, "expected": "own"} for n in range(9)
    ]
    rows += [{"id": q, "q": q, "to": "shop", "expected": q} for q in ("lost", "card", "rates")]
    retriever = BM25(lab.read_cases(rows), k=3)
    for prompt in ("{q}", "{to}: {q}"):
        variant = lab.Variant(prompt, "claude-haiku-5-5", examples=retriever)
        turns = variant.render(q="lost  CARD", to="bank")
        answers = [turn["content"] for turn in turns if turn["role"] == "assistant"]
        assert sorted(answers) == ["card", "lost", "rates"]


def test_profiles_round_trip(root, folder):
    cases = lab.read_cases([{"q": "lunch", "expected": "a"}, {"q": "tea", "expected": "b"}])
    sourced = [{"source": "wiki", "text": "lunch"}, {"source": "wiki", "text": "tea"}]
    for source in (folder, list(NOTES.values()), sourced, cases):
        made = BM25(source, k=2, chunk_size=20, overlap=5)
        back = from_profile(json.loads(json.dumps(made.profile)), root)
        assert back.profile == made.profile and not back.corpus_changed()
        assert back.search(["lunch time"]) == made.search(["lunch time"]) != [[]]


def test_a_stored_hash_stays_until_replace(root, folder):
    made = BM25(folder, k=1)
    (folder / "zoo.md").write_text("Zebras.")
    loaded = from_profile(made.profile, root)
    assert loaded.profile == made.profile and loaded.corpus_changed()
    assert ids(made, "zebra") == []
    with pytest.warns(UserWarning, match="has changed"):
        assert ids(loaded, "zebra") == ["zoo.md"]
    assert loaded.replace().profile == BM25(folder, k=1).profile != made.profile


def test_loading_a_profile_reads_and_imports_nothing():
    script = (
        "import sys, pathlib; from promptlab.retrieval import from_profile as f;"
        "r = f({'kind': 'hybrid', 'corpus': 'absent', 'corpus_hash': 'x'}, pathlib.Path());"
        "print(r.profile['k'], {'numpy', 'pandas', 'torch', 'bm25s'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"3", b"set()"]


def test_a_stored_profile_cannot_read_outside_the_lab(root, folder, monkeypatch):
    home = root / "lab"
    (home / "docs").mkdir(parents=True)
    (home / "link").symlink_to(folder)
    (home / "docs" / "a.md").symlink_to(folder / "food.md")
    monkeypatch.setenv("PROMPTLAB_HOME", str(home))
    own = BM25(folder, k=1)
    assert ids(own, "lunch") == ["food.md"]
    record = from_profile(own.profile, home, usable=False)
    assert record.profile == own.profile
    with pytest.raises(lab.PromptlabError, match="outside the lab"):
        record.search(["lunch"])
    with pytest.raises(lab.PromptlabError, match="outside the lab"):
        from_profile(own.profile, home)
    for path in (own.profile["corpus"], str(folder), "link", "docs", ".promptlab"):
        with pytest.raises(lab.PromptlabError, match="Copy the documents into the lab"):
            from_profile(own.profile | {"corpus": path}, home).replace(k=2).search(["lunch"])


@lab.versioned("2")
def look_up(query):
    return [{"id": "faq", "text": query.upper()}]


def test_a_function_retrieves(root):
    back = from_profile(from_function(look_up).profile, root)
    assert [(hit.id, hit.text) for hit in back.search(["a"])[0]] == [("faq", "A")]
    for function in (lambda q: "one\n\ntwo", lambda q: ["one", "two"]):
        variant = lab.Variant("{context}|{q}", "claude-haiku-5-5", retriever=function)
        assert variant.render(q="x")[0]["content"] == "one\n\ntwo|x"
    for broken in (lambda q: None, lambda q: [3], lambda q: 1 / 0):
        with pytest.raises(lab.PromptlabError, match="failed on 'x'"):
            from_function(broken).search(["x"])
    with pytest.raises(lab.PromptlabError, match="not a retriever"):
        from_function("handbook/")


def test_meaning_finds_what_words_miss(neural):
    query = "When do I get a new notebook PC?"
    assert ids(BM25(NOTES), query) == []
    assert ids(Dense(NOTES, k=1), query) == ids(Hybrid(NOTES, k=1), query) == ["laptop"]
    assert Hybrid(NOTES, reranker=True).search(["", " "]) == [[], []]


def test_a_reranker_puts_the_answer_first(neural):
    texts = {
        "echo": "Do not ask how many people live in Oslo.",
        "fact": "Oslo has 700,000 residents.",
    }
    query = "How many people live in Oslo?"
    assert ids(BM25(texts, k=1), query) == ["echo"]
    assert ids(BM25(texts, k=1, reranker=True), query) == ["fact"]
    with pytest.raises(lab.PromptlabError, match="not a cross-encoder"):
        ids(BM25(texts, reranker=built_in.EMBEDDER), query)


def test_a_second_search_loads_no_model(neural, monkeypatch):
    queries = ["holiday allowance", "meals"]
    first = Hybrid(NOTES, reranker=True).search(queries)
    monkeypatch.setattr(built_in, "_indexes", {})
    monkeypatch.setattr(index, "_encoder", None)
    assert Hybrid(NOTES, k=1, reranker=True).search(queries) == [row[:1] for row in first]


def test_dense_search_needs_nowhere_to_write(root, neural):
    (root / ".promptlab").write_text("a file, so nothing can be stored here")
    assert ids(Dense(NOTES, k=1), "meals") == ["food"]


def test_passages_too_long_to_embed_are_counted(neural):
    with pytest.warns(UserWarning, match="1 of 2 passages"):
        Dense(["word " * 400, "short"], chunk_size=5000).search(["word"])
