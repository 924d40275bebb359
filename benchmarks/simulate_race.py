"""Calls saved and error rates of `race`, on simulated grids and on real score matrices.

The many races apply the racing rule directly. A sample of each kind goes through `race`
itself.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from simulate_decide import passes, rng

import promptlab as lab
from promptlab.stats.paired import padded_t
from promptlab.stats.power import Noise
from promptlab.stats.sequential import Plan, cap, spaced

DATA = Path(__file__).parents[2] / "shared" / "data"
RUNS, REAL_RUNS, REPLAYS = 10_000, 10, 1000
GRIDS = {
    "all 0": [0] * 11,
    "5, ten 0s": [5] + [0] * 10,
    "5,2,0,0,-2,-2,-5,-5,-8,-10,-15": [5, 2, 0, 0, -2, -2, -5, -5, -8, -10, -15],
    "10,7,5,3,2,0,0,-2,-3,-5,-8": [10, 7, 5, 3, 2, 0, 0, -2, -3, -5, -8],
    "10, ten 0s": [10] + [0] * 10,
    "5,4,4,3,3,2,2,1,1,0,0": [5, 4, 4, 3, 3, 2, 2, 1, 1, 0, 0],
}


def raced(scores, **options):
    """Race variants that give these scores: the winner's row, the calls, and the cases in order."""
    salt, order = rng.integers(10**9), {}

    def model(messages):
        row, case, _ = map(int, messages[-1]["content"].split())
        order.setdefault(case)
        return str(scores[row, case])

    variants = [lab.Variant(f"{n} {{case}}", model, name=str(n)) for n in range(len(scores))]
    cases = [{"case": f"{n} {salt}"} for n in range(scores.shape[1])]
    with tempfile.TemporaryDirectory() as os.environ["PROMPTLAB_HOME"]:
        scorers = [lambda output, case: float(output)]
        results = lab.race(variants, cases, scorers, log=False, concurrency=1, **options)
    seen = [*order, *(n for n in range(len(cases)) if n not in order)]
    return results.winner and int(results.winner), results.calls, seen


def fixed(scores, span=1):
    """The winner of one Bonferroni-corrected test on all these cases."""
    test = padded_t(scores[1:] - scores[0], span)
    shown = test.p_above() < 0.025 / (len(scores) - 1)
    return int(np.where(shown, test.mean, -np.inf).argmax()) + 1 if shown.any() else None


def pair(gain, cases):
    draw = rng.random(cases)
    return np.array([(draw < 0.2) & (draw >= 0.1 + gain / 2), draw < 0.1 + gain / 2], float)


def simulate(name, draw, challengers, fixed_cases, null):
    alpha = 0.05 / challengers
    size = cap(Noise(), 0.05, 0.8, alpha)
    plan, rows, agreed = Plan(spaced(size, 40), 0.05, alpha), [], 0
    for _ in range(RUNS):
        scores = draw(size)
        rows.append((*plan.replay(scores), fixed(scores[:, :fixed_cases])))
    for _ in range(REAL_RUNS):
        *outcome, order = raced(scores := draw(size), discordance=0.2)
        agreed += tuple(outcome) == plan.replay(scores[:, order])
    winners, calls, others = zip(*rows, strict=True)
    own, theirs = (np.mean([bool(w) if null else w == 1 for w in ws]) for ws in (winners, others))
    print(
        f"{name}: {'false' if null else 'best'} promoted {own:.1%} (fixed {theirs:.1%}), "
        f"{np.mean(calls):,.0f} calls, {fixed_cases * (challengers + 1) / np.mean(calls):.2f}x "
        f"fewer; race agrees with the rule in {agreed} of {REAL_RUNS}",
        flush=True,
    )


def replay(name, matrix, baseline):
    """Race the rest against a baseline. The right winner has the best mean on all the cases."""
    scores = matrix[[baseline, *matrix.columns.drop(baseline)]].dropna().to_numpy().T
    means, shuffle = scores.mean(axis=1), np.random.default_rng(0)
    plan = Plan(spaced(scores.shape[1], 40), 0.05, 0.05 / (len(scores) - 1))
    print(
        f"{name}: {len(scores)} x {scores.shape[1]}, best gain {means.max() - means[0]:+.3f}; "
        f"a full run promotes {'the best' if fixed(scores) else 'none'}"
    )
    for how, races in {
        "rule": [plan.replay(shuffle.permutation(scores, axis=1)) for _ in range(REPLAYS)],
        "race": [raced(scores)[:2] for _ in range(REAL_RUNS)],
    }.items():
        winners, calls = zip(*races, strict=True)
        wrong = [means.max() - means[w] for w in winners if w and w != means.argmax()]
        print(
            f"  {how}: best won {winners.count(means.argmax())} of {len(races)}, another "
            f"{len(wrong)} (at most {max(wrong, default=0):.3f} behind), none "
            f"{winners.count(None)}; no better than the baseline "
            f"{sum(means[w] <= means[0] for w in winners if w)}; "
            f"{scores.size / np.mean(calls):.1f}x fewer calls",
            flush=True,
        )


def real_scores():
    for name in ("alpacaeval2", "llmbar"):
        matrix = pd.read_csv(DATA / name / "scores.csv").iloc[:, 1:]
        matrix = matrix.drop(columns="NullModel", errors="ignore")  # it games the judge: too easy
        ranked = matrix.mean().sort_values().index
        replay(f"{name}, median baseline", matrix, ranked[len(ranked) // 2])
        replay(f"{name}, fifth best as baseline", matrix, ranked[-5])


if __name__ == "__main__":
    for gain in (-5, 0, 2.5, 5, 10, 15):
        simulate(f"pair, {gain:+}", lambda n, g=gain: pair(g / 100, n), 1, 625, gain <= 0)
    for name, gains in GRIDS.items():
        simulate(name, lambda n, g=gains: passes(np.divide(g, 100), n), 11, 1090, not any(gains))
    if DATA.is_dir():
        real_scores()
