"""Local grids through `run` against a one-at-a-time transformers loop, and retrieval as it grows.

Both sides are warm and in fp32. promptlab's time includes retrieval, its cache, scoring and MLflow.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

import promptlab as lab

EXAMPLE = Path(__file__).parents[1] / "prompts" / "handbook-qa"
SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def loop(name, conversations):
    """Seconds and outputs of the plain way to do it."""
    kind = "AutoModelForSeq2SeqLM" if name == T5 else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def answer(turns):
        if name == T5:
            inputs = tokenizer("\n\n".join(turn["content"] for turn in turns), return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, return_tensors="pt"
            )
        tokens = model.generate(**inputs, max_new_tokens=16, do_sample=False)[0]
        new = tokens[1 if name == T5 else inputs["input_ids"].shape[1] :]
        return tokenizer.decode(new, skip_special_tokens=True)

    answer(conversations[0])
    began = clock()
    outputs = [answer(turns) for turns in conversations]
    return clock() - began, outputs


def grid(label, name, cases, **factors):
    base = lab.Variant("{context}\n{question}", f"local:{name}", parameters={"max_tokens": 16})
    variants = lab.grid(base, **factors)[1:]
    lab.run(variants, cases[:1], [lab.scorers.exact_match], fresh=True)
    began = clock()
    results = lab.run(variants, cases, [lab.scorers.exact_match], fresh=True)
    ours = clock() - began
    rows = results.to_frame().set_index(["variant", "case_id"])["output"]
    calls = [(variant, case) for variant in variants for case in cases]
    theirs, outputs = loop(name, [variant.render(**case.inputs) for variant, case in calls])
    same = sum(rows[v.name, c.id] == text for (v, c), text in zip(calls, outputs, strict=True))
    print(
        f"{label:<42} promptlab {ours:6.1f} s   transformers {theirs:6.1f} s   "
        f"{theirs / ours:4.1f}x   same outputs {same}/{len(calls)}",
        flush=True,
    )


def indexing(kind, sizes):
    """A corpus of 100-word passages with a Zipf vocabulary, then one ten times the size."""
    draw = random.Random(0)
    common = " ".join(path.read_text() for path in sorted(EXAMPLE.glob("handbook/*"))).split()
    words = [*dict.fromkeys(common), *map(str, range(50_000))]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    kind(["warm up"]).search(["warm"])
    for size in sizes:
        drawn = draw.choices(words, weights, k=size * 100)
        texts = [" ".join(drawn[n : n + 100]) for n in range(0, len(drawn), 100)]
        began = clock()
        retriever = kind(texts)
        retriever.search(["leave"])
        built = clock()
        retriever.search([text[:60] for text in texts[:100]])
        print(
            f"{kind.__name__} over {size:>7,} passages: index {built - began:6.2f} s "
            f"({(built - began) / size * 1000:.3f} ms each), "
            f"a query {(clock() - built) * 10:.2f} ms",
            flush=True,
        )


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases = lab.read_cases(EXAMPLE / "evals" / "golden.v1.jsonl")
    system = {"brief": "Answer in a few words.", "careful": "Answer from the company's handbook."}
    notes = {"top3": lab.BM25(EXAMPLE / "handbook", k=3)}
    shown = [cases[100:108]]
    grid(
        "SmolLM2-135M, shared examples",
        SMOL,
        cases[:24],
        system=system,
        examples=shown,
        shots=[4, 8],
    )
    grid("SmolLM2-135M, passages differ by case", SMOL, cases[:24], system=system, retriever=notes)
    grid(
        "flan-t5-small, which can share no prefix", T5, cases[:100], system=system, retriever=notes
    )
    indexing(lab.BM25, [10_000, 100_000])
    indexing(lab.Dense, [200, 2_000])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["PROMPTLAB_HOME"] = home
        main()
