"""ROUGE and BERTScore beside rouge-score and bert-score: alone, and through `score` and `run`.

Usage: python benchmarks/speed_scorers.py [rouge] [bertscore]

Times are seconds in a warm process. The time through `run` is what the scorer adds to a run
with no scorer. Every variant's output is distinct, so no work is saved on repeated outputs.
"""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd

import promptlab as lab
from promptlab.scorers import Answer

DATA = Path(__file__).parents[2] / "shared" / "data"
VARIANTS = 8
MODEL = "bert-base-uncased"


def lines(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


def news(cases, words=None):
    """References, and each variant's summaries of the same articles, at `words` words if given."""
    summaries = defaultdict(dict)
    for row in lines("realsumm/summaries.jsonl"):
        summaries[row["doc_id"]][row["summary"]] = None
    references = {row["doc_id"]: row["reference"] for row in lines("realsumm/references.jsonl")}
    documents = [[text, *summaries[key]][: VARIANTS + 1] for key, text in references.items()]

    def text(case, column):
        if words is None:
            return documents[case][column]
        step = 1 + case // len(documents)
        own = " ".join(documents[(case + n * step) % len(documents)][column] for n in range(30))
        return " ".join([f"item{case}", *own.split()][:words])

    return [[text(case, column) for case in range(cases)] for column in range(VARIANTS + 1)]


def korean(cases):
    rows = lines("klue/nli_dev.jsonl")[: cases * VARIANTS]
    outputs = [[row["hypothesis"] for row in rows[n::VARIANTS]] for n in range(VARIANTS)]
    return [[row["premise"] for row in rows[::VARIANTS]], *outputs]


def seconds(work, repeats=1):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def measure(title, scorer, peer, texts, repeats):
    references, *outputs = texts
    cases = [lab.Case(n, {"n": n}, reference) for n, reference in enumerate(references)]
    answers = [Answer(t, case) for own in outputs for t, case in zip(own, cases, strict=True)]
    table = pd.DataFrame(
        {"variant": f"v{v}", "case_id": case.id, "output": text, "expected": case.expected}
        for v, own in enumerate(outputs)
        for text, case in zip(own, cases, strict=True)
    )

    def replay(messages):
        variant, case = map(int, messages[-1]["content"].split())
        return outputs[variant][case]

    variants = [lab.Variant(f"{v} {{n}}", replay, name=f"v{v}") for v in range(VARIANTS)]
    stored = lab.run(variants, cases, [], log=False)
    scorer.check(cases, [])
    scorer.score_all(answers[:8], None)
    peer(outputs[0][:4], references[:4])
    bare = seconds(lambda: lab.run(variants, cases, [], log=False), repeats)
    ours = {
        "alone": seconds(lambda: scorer.score_all(answers, None), repeats),
        "score(results)": seconds(lambda: lab.score(stored, [scorer]), repeats),
        "score(table)": seconds(lambda: lab.score(table, [scorer]), repeats),
        "run": seconds(lambda: lab.run(variants, cases, [scorer], log=False), repeats) - bare,
    }
    theirs = seconds(lambda: [peer(own, references) for own in outputs])
    for way, taken in ours.items():
        print(
            f"{title:24}{len(answers):6,} pairs  {way:15}promptlab {taken:7.3f} s  "
            f"peer {theirs:7.2f} s  {theirs / taken:6.1f}x",
            flush=True,
        )


def rouge():
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])

    def peer(outputs, references):
        return list(map(scorer.score, references, outputs, strict=True))

    measure("ROUGE, 60 words", lab.scorers.rouge, peer, news(500, 60), 5)
    measure("ROUGE, 400 words", lab.scorers.rouge, peer, news(60, 400), 5)


def bertscore():
    import bert_score
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for title, scorer, options, texts in [
        ("BERTScore, news", lab.scorers.bertscore(model=MODEL), {"model_type": MODEL}, news(20)),
        ("BERTScore, Korean", lab.scorers.bertscore(lang="ko"), {"lang": "ko"}, korean(40)),
    ]:
        measure(title, scorer, lambda *pair, o=options: bert_score.score(*pair, **o), texts, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["PROMPTLAB_HOME"] = home
        for name in sys.argv[1:] or ["rouge", "bertscore"]:
            {"rouge": rouge, "bertscore": bertscore}[name]()
