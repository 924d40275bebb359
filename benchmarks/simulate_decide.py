"""How often `decide` promotes a challenger that is no better, for careful and for eager users."""

import os
import tempfile

import numpy as np
import pandas as pd
from scipy.special import ndtri

import promptlab as lab
from promptlab.stats.paired import padded_t
from promptlab.store.tries import Tries

RUNS, USERS, REAL_USERS = 10_000, 40_000, 40
rng = np.random.default_rng(0)


def passes(gains, cases, *runs):
    """Scores by variant and case: a baseline at 74.2%, and about 20% discordance."""
    shared = rng.standard_normal((*runs, 1, cases), "f")
    own = rng.standard_normal((*runs, len(gains) + 1, cases), "f")
    return (0.7**0.5 * shared + 0.3**0.5 * own < ndtri(0.742 + np.r_[0, gains])[:, None]) * 1.0


def table(scores):
    variant, case = np.indices(scores.shape).reshape(2, -1)
    return pd.DataFrame({"variant": variant, "case_id": case, "score": scores.ravel()})


def failing():
    rows = table(passes([0], 200))
    failed = (rows["variant"] == 0) & (rng.random(len(rows)) < 0.1)
    return rows.assign(score=rows["score"].mask(failed), error=np.where(failed, "timeout", None))


def one_decision():
    for name, rows, gate in (
        ("one challenger", lambda: table(passes([0], 200)), None),
        ("20 challengers", lambda: table(passes([0] * 20, 200)), None),
        ("10% of the baseline's calls fail", failing, None),
        ("worse by just the margin", lambda: table(passes([-0.03], 400)), lab.Gate(margin=0.03)),
    ):
        promoted = np.mean([lab.decide(rows(), gate).outcome == "promote" for _ in range(RUNS)])
        print(f"{name}: {promoted:.2%} promoted", flush=True)


def p_values(scores, steps):
    """The two-sided p-value for a win at each step, which is a challenger and a number of cases."""
    differences = (scores[..., row, :cases] - scores[..., 0, :cases] for row, cases in steps)
    return np.stack([2 * padded_t(each).p_above() for each in differences], axis=-1)


def in_a_lab(scores, steps):
    """The same user, through `run` and `decide` in a new lab: each step's adjusted p-value."""

    def model(messages):
        row, case = map(int, messages[-1]["content"].split())
        return str(int(scores[row, case]))

    with tempfile.TemporaryDirectory() as os.environ["PROMPTLAB_HOME"]:
        for row, size in steps:
            variants = [lab.Variant(f"{n} {{case}}", model) for n in (0, row)]
            cases = [{"case": n, "expected": "1"} for n in range(size)]
            yield lab.decide(lab.run(variants, cases, [lab.scorers.exact_match], log=False))


def eager_users():
    for name, steps in {
        "tweaks and decides 40 times on 200 cases": [(n, 200) for n in range(1, 41)],
        "adds 25 cases at a time, from 50 to 1,025": [(1, n) for n in range(50, 1026, 25)],
        "adds 100 cases at a time, from 400 to 2,000": [(1, n) for n in range(400, 2001, 100)],
    }.items():
        rivals, cases = steps[-1]
        p = np.concatenate(
            [p_values(passes([0] * rivals, cases, 1000), steps) for _ in range(USERS // 1000)]
        )
        count = np.arange(1, len(steps) + 1)
        ours = np.array([Tries(n, n).divisor for n in count])
        rates = [(p * divisor < 0.05).any(axis=1).mean() for divisor in (ours, count, 1)]
        agreed = []
        for scores in passes(rng.uniform(0, 0.2, rivals), cases, REAL_USERS):
            promoted = [verdict.outcome == "promote" for verdict in in_a_lab(scores, steps)]
            agreed += list(promoted == (p_values(scores, steps) * ours < 0.05))
        print(
            f"{name}: {rates[0]:.2%} ever promoted (first try {(p[:, 0] < 0.05).mean():.2%}; "
            f"alpha over the count {rates[1]:.1%}; uncorrected {rates[2]:.1%}). "
            f"run and decide agree with the rule on {sum(agreed):,} of {len(agreed):,} verdicts",
            flush=True,
        )


def price():
    for count in (1, 2, 5, 40):
        plan = lab.sample_size(gain=0.05, discordance=0.2, challengers=Tries(count, count).divisor)
        print(f"try {count}: {plan.cases:,} cases for 80% power at five points")


if __name__ == "__main__":
    one_decision()
    eager_users()
    price()
