"""`compare` and `effects` beside a pivot with a SciPy loop, and `decide` in a crowded lab."""

import os
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp, ttest_rel

import promptlab as lab

SIDE, CASES = 10, 10_000  # a grid of 100 variants


def best(work, times=7):
    """The least CPU time of several goes, in seconds."""
    spent = []
    for _ in range(times):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return min(spent)


def table():
    cell = np.repeat(np.arange(SIDE**2), CASES)
    return pd.DataFrame({
        "variant": [f"variant {n}" for n in cell],
        "case_id": [f"case {n}" for n in range(CASES)] * SIDE**2,
        "prompt": [f"prompt {n}" for n in cell // SIDE],
        "model": [f"model {n}" for n in cell % SIDE],
        "score": (np.random.default_rng(0).random(len(cell)) < 0.7).astype(float),
    })  # fmt: skip


def loop_compare(rows):
    wide = rows.pivot(index="case_id", columns="variant", values="score")
    tests = [ttest_rel(wide[name], wide["variant 0"]) for name in wide if name != "variant 0"]
    return [(test.pvalue, test.confidence_interval()) for test in tests]


def loop_effects(rows):
    wide = rows.pivot(index="case_id", columns=["prompt", "model"], values="score")
    grid = wide.to_numpy().reshape(CASES, SIDE, SIDE)
    rest = range(1, SIDE)
    tests = [ttest_rel(m[:, n], m[:, 0]) for m in (grid.mean(2), grid.mean(1)) for n in rest]
    tests += [
        ttest_1samp(grid[:, i, j] - grid[:, i, 0] - grid[:, 0, j] + grid[:, 0, 0], 0)
        for i in rest
        for j in rest
    ]
    return [(test.pvalue, test.confidence_interval()) for test in tests]


def experiment(number, size):
    """One run of a tweak; a fifth of them are on the same growing set of cases."""
    prefix = "shared" if number % 5 == 0 else number
    cases = [{"q": f"{prefix} {n}", "expected": "yes"} for n in range(size + number // 5)]
    variants = [lab.Variant(f"{tweak} {{q}}", lambda _: "yes") for tweak in ("base", number)]
    return lab.run(variants, cases, [lab.scorers.exact_match], log=False)


def main():
    rows = table()
    for name, ours, theirs in (
        ("compare", partial(lab.compare, rows, "score"), loop_compare),
        ("effects", partial(lab.effects, rows, "score", factors=["prompt", "model"]), loop_effects),
    ):
        own, peer = best(ours), best(partial(theirs, rows))
        print(
            f"{name}, 100 variants x {CASES:,} cases: promptlab {own:.3f} s, "
            f"pivot and SciPy loop {peer:.3f} s, {peer / own:.1f}x faster"
        )
    spent = []
    for past in (0, 500):
        with tempfile.TemporaryDirectory() as os.environ["PROMPTLAB_HOME"]:
            for number in range(1, past + 1):
                experiment(number, 100)
            spent.append(best(partial(lab.decide, experiment(0, 1000)), 25))
    print(
        f"decide, 1,000 cases: empty lab {spent[0] * 1000:.1f} ms, "
        f"500 past experiments {spent[1] * 1000:.1f} ms, {spent[1] / spent[0]:.2f}x the time"
    )


if __name__ == "__main__":
    main()
