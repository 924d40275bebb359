"""Coverage and error rates of `compare` and `effects`, on simulated and resampled scores."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

import promptlab as lab

DATA = Path(__file__).parents[2] / "shared" / "data"
RUNS = 4000
rng = np.random.default_rng(0)


def intervals(a, b, groups=None, **options):
    """Each run's interval. Arrays are runs by cases (by repeats); a run is one slice of a table."""
    found = []
    for start in range(0, len(a), 100):
        sides = np.stack([a[start : start + 100], b[start : start + 100]])
        side, run, case = np.indices(sides.shape)[:3].reshape(3, -1)
        rows = pd.DataFrame({"variant": side, "case_id": run * a.shape[1] + case, "run": run})
        rows["score"] = sides.ravel().astype(float)
        if groups is not None:
            rows["group"] = groups[case] + run * a.shape[1]
        found.append(lab.compare(rows, "score", by="run", **options).to_frame())
    return pd.concat(found)


def covers(found, truth):
    return ((found["low"] <= truth) & (truth <= found["high"])).mean()


def pass_fail():
    settings = product((20, 50, 200, 1000), (0.05, 0.2, 0.5), (0, 0.5, 0.9))
    results = {}
    for n, discordance, share in settings:
        draw, gain = rng.random((RUNS, n)), discordance * share
        better = draw < (discordance + gain) / 2
        results[n, discordance, gain] = covers(
            intervals((draw < discordance) & ~better, better), gain
        )
    null = min(coverage for (_, _, gain), coverage in results.items() if gain == 0)
    print(f"pass/fail, {len(results)} settings: worst coverage {min(results.values()):.1%}, "
          f"worst two-sided error {1 - null:.1%}")  # fmt: skip


def collapses():
    """A steady small gain that is cancelled by a collapse to zero in 3% of cases."""
    for (least, most), n in product(((0.05, 0.95), (0.6, 0.9)), (50, 200)):
        a = rng.uniform(least, most, (RUNS, n))
        b = np.where(rng.random(a.shape) < 0.03, 0, a + (least + most) / 2 * 0.03 / 0.97)
        padded, plain = (intervals(a, b, method=method) for method in ("padded", "t"))
        tables = [pd.DataFrame({"a": x, "b": y}) for x, y in zip(a, b, strict=True)]
        better = np.mean(
            [lab.compare(t, variants=["a", "b"]).readings == ("better",) for t in tables]
        )
        promoted = np.mean(
            [lab.decide(t, variants=["a", "b"]).outcome == "promote" for t in tables]
        )
        print(
            f"3% collapses, scores from {least} to {most}, n={n}: false wins by plain t "
            f"{(plain['low'] > 0).mean():.1%}, padded t {(padded['low'] > 0).mean():.1%}, "
            f"compare's reading {better:.1%}, decide {promoted:.1%}"
        )


def repeats_and_groups():
    for repeats in (5, 10):
        a, b = rng.random((2, RUNS, 50, repeats)) < rng.beta(0.5, 0.5, (2, RUNS, 50, 1))
        print(f"{repeats} repeats: two-sided error {1 - covers(intervals(a, b), 0):.1%}")
    for count, sizes in product((10, 30), ([4, 7, 10, 13, 16], [2, 4, 6, 12, 26])):
        groups = np.repeat(np.arange(count), np.resize(sizes, count))
        rates = rng.beta(3, 2, (2, RUNS, count))[..., groups]
        a, b = rng.random(rates.shape) < rates
        right, wrong = (1 - covers(intervals(a, b, g), 0) for g in (groups, None))
        print(
            f"{count} groups of {sizes}: two-sided error {right:.1%} (groups ignored {wrong:.1%})"
        )


def factorial():
    for name, cells in {
        "full 2x2x2 grid": list(product((0, 1), repeat=3)),
        "incomplete grid": [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 1)],
    }.items():
        design = pd.DataFrame(np.repeat(cells, 100, axis=0), columns=["a", "b", "c"])
        design["case_id"] = np.tile(np.arange(100), len(cells))
        found = []
        for _ in range(RUNS):
            shared = 0.7**0.5 * rng.normal(size=100)[design["case_id"]]
            score = shared + 0.3**0.5 * rng.normal(size=len(design)) < ndtri(
                0.7 + 0.1 * design["a"]
            )
            effects = lab.effects(design.assign(score=score), "score", factors=["a", "b", "c"])
            found.append(effects.to_frame())
        real, inert = (pd.concat(found).query("factor == @factor") for factor in "ab")
        print(f"{name}: coverage of a real effect {covers(real, 0.1):.1%}; an inert factor has "
              f"bias {100 * inert['effect'].mean():+.2f} points and is found in "
              f"{(inert['p_adjusted'] < 0.05).mean():.1%}")  # fmt: skip


def real_scores():
    for name in ("alpacaeval2", "llmbar"):
        matrix = pd.read_csv(DATA / name / "scores.csv").iloc[:, 1:].dropna().to_numpy().T
        pairs = [matrix[rng.choice(len(matrix), 2, replace=False)] for _ in range(20)]
        for n in (30, 100, 400):
            worst = min(
                covers(intervals(*pair[:, rng.integers(pair.shape[1], size=(1000, n))]), truth)
                for pair in pairs
                for truth in [(pair[1] - pair[0]).mean()]
            )
            print(f"{name}, n={n}: worst coverage of 20 pairs {worst:.1%}")


if __name__ == "__main__":
    pass_fail()
    collapses()
    repeats_and_groups()
    factorial()
    if DATA.is_dir():
        real_scores()
