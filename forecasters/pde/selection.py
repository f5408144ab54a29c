"""Stepwise selection of a few terms from the normal equations of many."""

import numpy as np

MIN_GAIN, MIN_GAIN_SAMPLES = 0.005, 30
"""A term must explain this fraction of the residual, and as much as this many samples hold, to be selected."""
ROUND_OFF_FRACTION = 1e-12
"""The fraction of the target's energy that is added to the residual, so that no term is selected to fit round-off."""
MIN_INDEPENDENT_FRACTION = 1e-9
"""The fraction of a term's energy that the selected terms must leave unexplained for it to be a candidate."""
MAX_TERM_COUNT = 16


def fit_sparse_coefficients(gram: np.ndarray, sample_count: int, min_gain: float = MIN_GAIN) -> np.ndarray:
    """Return a coefficient for each term, most of them zero, from the `gram` of the terms and then the target.

    Terms are added, exchanged and removed, one at a time, while that lowers the logarithm of the residual plus a
    constant penalty for each term. `sample_count` is the number of real values behind `gram`; see
    MIN_GAIN for `min_gain`.
    """
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = np.inf
    correlations = gram / np.outer(norms, norms)
    penalty = np.log1p(max(min_gain, MIN_GAIN_SAMPLES / sample_count))

    def find_best_change(selected: list[int]) -> tuple[float, list[int]]:
        """Return the lowest cost of `selected` with or without one more term, and those terms."""
        cross = correlations[selected]
        remainder = correlations - cross.T @ np.linalg.solve(cross[:, selected], cross)
        energies, residual = np.diag(remainder)[:-1], max(0, remainder[-1, -1])
        gains = remainder[-1, :-1] ** 2 / np.where(energies > MIN_INDEPENDENT_FRACTION, energies, np.inf)
        options = [(residual, selected)]
        if len(selected) < MAX_TERM_COUNT:
            # Of two equivalent terms, the earlier in the library is the simpler.
            best = int(np.argmax(gains >= (1 - 1e-13) * gains.max()))
            options.append((max(0, residual - gains[best]), [*selected, best]))
        return min(
            (np.log(value + ROUND_OFF_FRACTION) + penalty * len(terms), terms) for value, terms in options
        )

    cost, selected = find_best_change([])
    while True:
        subsets = [selected, *([term for term in selected if term != omitted] for omitted in selected)]
        new_cost, new_selection = min(map(find_best_change, subsets))
        if new_cost > cost - penalty / 10:
            break
        cost, selected = new_cost, new_selection
    coefficients = np.zeros(len(gram) - 1)
    if selected:
        solution = np.linalg.solve(correlations[np.ix_(selected, selected)], correlations[selected, -1])
        coefficients[selected] = solution * norms[-1] / norms[selected]
    return coefficients
