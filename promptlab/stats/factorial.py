"""The weights that turn a grid's cells into main effects and two-way interactions."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from promptlab.stats.paired import Array

MAX_TERMS = 1000  # interactions are left out of a design that would have more
Term = tuple[tuple[int, int], ...]
"""One `(factor, level)` for a main effect, or two for an interaction."""


@dataclass(frozen=True)
class Contrasts:
    """What a design can estimate.

    Attributes:
        weights: For each of `terms`, a weight for each cell.
        aliased: The terms that the design cannot tell apart from others.
    """

    terms: list[Term]
    weights: Array
    aliased: list[Term]


def contrasts(cells: Array) -> Contrasts:
    """Least-squares weights for cells given as rows of level numbers, each factor's first being 0.

    Factors are centred, so a main effect is a level against the first, averaged over the other
    factors, and an interaction is a difference of such differences. Interactions that an
    incomplete grid cannot estimate are taken to be zero.

    >>> contrasts(np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).weights.round(1).tolist()
    [[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1.0, -1.0, -1.0, 1.0]]
    """
    sizes = cells.max(axis=0).astype(int) + 1
    levels = [[(f, level) for level in range(1, size)] for f, size in enumerate(sizes)]
    mains: list[Term] = [(pair,) for each in levels for pair in each]

    def fit(terms: list[Term]) -> dict[Term, Array]:
        columns = [
            np.prod([(cells[:, f] == level) - 1 / sizes[f] for f, level in term], axis=0)
            for term in terms
        ]
        design = np.column_stack([np.ones(len(cells)), *columns])
        inverse = np.linalg.pinv(design, rtol=1e-9)
        estimable = np.isclose(np.einsum("ij,ji->i", inverse, design), 1, rtol=0, atol=1e-8)
        return {term: inverse[n] for n, term in enumerate(terms, 1) if estimable[n]}

    found = fit(mains)
    blocks: list[list[Term]] = [list(product(*two)) for two in combinations(levels, 2)]
    crossed = [term for block in blocks for term in block]
    if len(crossed) <= MAX_TERMS:
        fuller = fit(mains + crossed)
        if not fuller.keys() >= found.keys():  # keep those that cost no main effect, if any
            whole = [b for b in blocks if fit(mains + b).keys() >= {*found, *b}]
            fuller = fit(mains + [term for block in whole for term in block])
        found = fuller if fuller.keys() >= found.keys() else found
    weights = np.array(list(found.values())).reshape(len(found), len(cells))
    weights[abs(weights) < 1e-12] = 0
    return Contrasts(list(found), weights, [t for t in mains + crossed if t not in found])
