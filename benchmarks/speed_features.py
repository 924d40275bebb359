"""The other features at a usual size and at ten times that, and a lab with a long history."""

import itertools
import json
import random
import subprocess
import sys
from statistics import median

from harness import empty_lab, seconds, served

import promptlab as lab

EXACT = [lab.scorers.exact_match]
rng = random.Random(0)
WORDS = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(3, 9))) for _ in range(20_000)]


def text(words):
    return " ".join(rng.choices(WORDS, k=words))


def rows(count):
    return [
        {"id": n, "q": (q := text(12)), "expected": q, "tags": {"kind": n % 5}}
        for n in range(count)
    ]


def variants(count):
    return lab.grid(
        lab.Variant("x {q}", "claude-haiku-5-5"), prompt=["{q}" + "." * n for n in range(count - 1)]
    )


def features(root, scale):
    """Each feature's name and work. The usual size is 5 variants on 1,000 cases."""
    cases = lab.read_cases(rows(1000 * scale))
    (root / "c.jsonl").write_text("\n".join(json.dumps(case.record()) for case in cases))
    for path in (root / "c.jsonl", cases.save(root / "c.csv"), cases.save(root / "c.xlsx")):
        yield f"read_cases, {path.suffix}", lambda path=path: lab.read_cases(path)
    yield "split, shown", lambda: repr(cases.split())
    yield "grid of 100", lambda: variants(100 * scale)
    passages = [text(80) for _ in range(2000 * scale)]
    yield "BM25, 2,000 passages", lambda: lab.BM25(passages).search([text(8)] * 100)
    yield "estimate", lambda: lab.estimate(variants(5), cases)
    results = lab.run(variants(5), cases, EXACT, concurrency=64, budget_usd=100)
    yield "reopen", lambda: lab.reopen(results.run_id)
    yield "score", lambda: lab.score(results, [lab.scorers.token_f1], log=False)
    yield "leaderboard as HTML", results._repr_html_
    yield "side by side as HTML", lambda: results.side_by_side()._repr_html_()
    yield "failures by tag", lambda: repr(results.failures(by="kind"))
    yield "plot", lambda: results.plot()._repr_png_()
    for kind in ("html", "csv", "xlsx"):
        yield f"save as {kind}", lambda kind=kind: results.save(root / f"r.{kind}")
    yield "decide", lambda: lab.decide(results)
    verdict = lab.decide(results)
    yield "export", lambda: lab.export(verdict, name="p0")
    for n in range(1, 5 * scale):
        lab.export(lab.Variant(text(300) + "{q}", "claude-haiku-5-5"), name=f"p{n}")
    check = [sys.executable, "-m", "promptlab", "check"]
    yield "check, 5 prompts", lambda: subprocess.run(check, capture_output=True)
    code = [
        {"output": f"def f(): return {n}", "tests": f"assert f() == {n}"} for n in range(20 * scale)
    ]
    yield "sandbox, 20 programs", lambda: lab.score(code, [lab.scorers.python_tests])


def growth():
    times = {}
    for scale in (1, 1, 10):  # the first round warms the imports
        with empty_lab() as root:
            for name, work in features(root, scale):
                times.setdefault(name, []).append(seconds(work))
    for name, (_, usual, large) in times.items():
        print(f"{name:24} {usual:6.2f} s {large:6.2f} s at 10x")


def first_cell():
    cell = "import promptlab as lab; lab.run(lab.Variant('{q}', 'claude-haiku-5-5'), [{'q': 1}])"
    with empty_lab():
        for state in ("a fresh lab", "a new kernel"):
            taken = seconds(lambda: subprocess.run([sys.executable, "-c", cell], check=True))
            print(f"First cell of {state}: {taken:.1f} s")


def history():
    cases, numbers = lab.read_cases(rows(200)), itertools.count()

    def experiment():
        base = lab.Variant("{q}", "claude-haiku-5-5")
        return lab.run(lab.grid(base, prompt=[f"{next(numbers)} {{q}}"]), cases, EXACT)

    def timed():
        results = experiment()
        return [
            median(seconds(work) for _ in range(9))
            for work in (experiment, lambda: lab.decide(results), lambda: lab.load("p0@1.0.0"))
        ]

    def release(n):
        lab.export(lab.Variant(f"{n} {{q}}", "claude-haiku-5-5"), name=f"p{n % 20}")

    with empty_lab():
        release(0)
        before = timed()
        for n in range(1, 500):
            experiment()
            if n < 200:
                release(n)
        for name, empty, full in zip(("run", "decide", "load"), before, timed(), strict=True):
            print(
                f"{name} after 500 experiments and 200 releases: {full / empty:.2f}x ({full:.4f} s)"
            )


if __name__ == "__main__":
    with served():
        for part in (growth, first_cell, history):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
