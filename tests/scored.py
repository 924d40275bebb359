"""Tables and runs whose scores are given in advance."""

import numpy as np
import pandas as pd

import promptlab as lab


def long(**variants):
    """A long table from each variant's scores, case by case."""
    rows = [(name, n, x) for name, scores in variants.items() for n, x in enumerate(scores)]
    return pd.DataFrame(rows, columns=["variant", "case_id", "score"]).astype({"score": float})


def discordant(wins, losses, n):
    """Old and new pass/fail scores that disagree this often."""
    rest = [1] * (n - wins - losses)
    return {"old": [0] * wins + [1] * losses + rest, "new": [1] * wins + [0] * losses + rest}


def score(output, case):
    return float(output)


def playing(name, scores, version=None):
    """A variant that answers case n with `scores[n]`, and fails where that is NaN."""

    def model(messages):
        value = scores[int(messages[-1]["content"].split()[-1])]
        if np.isnan(value):
            raise RuntimeError("overloaded")
        return str(float(value))

    return lab.Variant(
        name + " {n}", lab.versioned(f"{name}.{version}")(model) if version else model, name=name
    )


def numbered(numbers, **more):
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    return [{"id": f"c{n}", "n": n, **more} for n in numbers]


def play(cases=None, scorers=(score,), **variants):
    """Run variants that give these scores."""
    cases = cases or numbered(len(next(iter(variants.values()))))
    return lab.run([playing(*pair) for pair in variants.items()], cases, scorers, log=False)
