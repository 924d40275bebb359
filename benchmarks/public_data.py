"""Experiments on XQuAD and Banking77 with local models: `public_data.py [xquad|retrieval|banking]`.

All three take about a quarter of an hour on one core. Set PROMPTLAB_HOME to keep the replies.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

import promptlab as lab
from promptlab.files.tables import read_records
from promptlab.scorers import contains, exact_match, recall_at_k, token_f1

DATA = Path(__file__).parents[2] / "shared" / "data"
PASSAGES = DATA / "xquad_en" / "passages.jsonl"
SMALL, BASE = "local:google/flan-t5-small", "local:google/flan-t5-base"
PROMPTS = {
    "bare": "{context}\n{question}",
    "guided": "Answer the question from the notes.\nNotes: {context}\nQuestion: {question}",
}
INTENTS = ["card_arrival", "exchange_rate", "lost_or_stolen_card", "top_up_failed"]
CHUNK = 250


def questions(count=None):
    rows = read_records(DATA / "xquad_en" / "questions.jsonl")
    return lab.read_cases(random.Random(0).sample(rows, count or len(rows)), expected="answer")


def xquad():
    """Prompt x retrieval x model."""
    retrievers = {f"top{k}": lab.BM25(PASSAGES, k=k, chunk_size=CHUNK) for k in (1, 3)}
    variants = lab.grid(
        lab.Variant(PROMPTS["bare"], SMALL, parameters={"max_tokens": 16}),
        model=[SMALL, BASE],
        prompt=PROMPTS,
        retriever={"none": None, **retrievers},
    )
    results = lab.run(variants, questions(150), [exact_match, token_f1], name="xquad")
    rows = results.to_frame().groupby(["model", "prompt", "retriever"], sort=False, observed=True)
    print(rows[["exact_match", "token_f1"]].mean().unstack().round(3))
    print(results, lab.effects(results), sep="\n\n")


def retrieval():
    """Recall on every question, and flan-t5-base's accuracy on a sample, for each retriever."""
    retrievers = {
        "BM25": lab.BM25(PASSAGES, chunk_size=CHUNK),
        "dense": lab.Dense(PASSAGES, chunk_size=CHUNK),
        "hybrid": lab.Hybrid(PASSAGES, chunk_size=CHUNK),
        "reranked": lab.Hybrid(PASSAGES, chunk_size=CHUNK, reranker=True),
    }
    reader = lab.Variant(PROMPTS["guided"], BASE, parameters={"max_tokens": 16})
    readers = [reader.replace(name=name, retriever=each) for name, each in retrievers.items()]
    # Echoing the context makes `contains` say whether the answer was retrieved.
    echo = {"prompt": "{question}\0{context}", "parameters": {}}
    echo["model"] = lambda messages: messages[-1]["content"].partition("\0")[2]
    echoes = [variant.replace(name=variant.name, **echo) for variant in readers]
    recalls = [recall_at_k(k=k, column="passage_id", name=f"recall_at_{k}") for k in (1, 3)]
    found = lab.run(echoes, questions(), [*recalls, contains], name="xquad-recall")
    rows = found.to_frame().groupby("variant", sort=False, observed=True)
    print(rows[["recall_at_1", "recall_at_3", "contains"]].mean().round(3))
    print(lab.compare(found))
    results = lab.run(readers, questions(150), [exact_match, token_f1], name="xquad-retrievers")
    print(results, lab.compare(results), sep="\n\n")


def banking():
    """Fixed and retrieved examples as chat turns, beside the nearest example's label alone."""
    rows = [r for r in read_records(DATA / "banking77" / "test.csv") if r["category"] in INTENTS]
    random.Random(0).shuffle(rows)
    cases = lab.read_cases(rows, expected="category")
    tested, examples = cases[:100], cases[100:]
    fixed = [next(case for case in examples if case.expected == intent) for intent in INTENTS]
    terse = lab.Variant(
        "{text}",
        "local:HuggingFaceTB/SmolLM2-135M-Instruct",
        name="no examples",
        system=f"Reply with the message's intent, one of: {', '.join(INTENTS)}.",
        parameters={"max_tokens": 10},
    )
    nearest = lab.Variant(
        "{text}",
        lambda messages: messages[-2]["content"],
        name="nearest label, no model",
        examples=lab.BM25(examples, k=1),
    )
    variants = [
        terse,
        terse.replace(name="4 fixed examples", examples=fixed),
        terse.replace(name="4 retrieved examples", examples=lab.BM25(examples, k=4)),
        nearest,
    ]
    results = lab.run(variants, tested, [exact_match, contains], name="banking77")
    print(results, lab.compare(results, baseline=nearest.name), sep="\n\n")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (xquad, retrieval, banking)}
    if not DATA.is_dir() or set(sys.argv[1:]) - set(jobs):
        sys.exit(f"{__doc__}\nThe data sets are read from {DATA}.")
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("PROMPTLAB_HOME", home)
        for name in sys.argv[1:] or jobs:
            jobs[name]()
