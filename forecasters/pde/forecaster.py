"""The `pde` forecaster: it finds the flow's equation, and selects how to integrate it on validation windows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import PositiveInt

from forecasters.core.capabilities import Capabilities
from forecasters.core.interface import Forecaster, NotApplicable
from forecasters.core.periodicity import require_periodic_grid
from forecasters.core.windows import Windows
from forecasters.pde.equation import Equation
from forecasters.pde.identification import Identifier
from forecasters.pde.integrator import Integrator, Scheme
from forecasters.pde.latex import format_equations
from forecasters.pde.sampling import MIN_PAIR_COUNT, create_identifier, select_resolved_trajectories
from forecasters.pde.shooting import ShootingFitter
from forecasters.pde.trials import Assimilation, Trial, ValidationScorer, forecast_windows

MAX_VARIABLE_COUNT, MIN_AXIS_SIZE = 6, 8
MAX_REFINED_POINTS = 2**21
DEALIASING_VARIANTS = (Scheme(filters_products=False), Scheme(trim=1, filters_products=False), Scheme(trim=1))
"""The other forms of the two-thirds rule that a solver on the data's own grid may have used."""
MIN_STEP_COUNTS = (4, 16, 64)
"""The candidates for the fewest steps in one snapshot interval."""
ROUND_OFF_ERROR = 1e-5
"""The validation error, in standard deviations, below which no finer grid is tried."""
MAX_ERROR_RATIO = 0.8
"""No equation fits if its validation error exceeds this fraction of that of persistence or of the mean field."""


@dataclass
class Pde(Forecaster):
    """Sparse regression of the governing equation on a periodic grid, and its pseudo-spectral integration.

    It is given no equation and no solver setting. The only setting, `max_refinement`, limits how many times finer than
    the data's the integration's grid may be; the time of a forecast grows with its third power in two dimensions.
    """

    max_refinement: PositiveInt = 4
    capabilities = Capabilities(deterministic=True, needs_grid=True)

    def check(self, train: Windows) -> None:
        """Raise NotApplicable unless `train` is on a uniform periodic grid, with few variables and enough snapshots."""
        layout = train.layout
        require_periodic_grid(train)
        if any(
            np.ptp(np.diff(values)) > 1e-3 * np.ptp(values) / len(values) for values in layout.coordinates
        ):
            raise NotApplicable("needs evenly spaced points along every axis")
        if min(layout.space) < MIN_AXIS_SIZE:
            raise NotApplicable(f"needs at least {MIN_AXIS_SIZE} points along every axis")
        if len(layout.variables) > MAX_VARIABLE_COUNT:
            raise NotApplicable(f"takes at most {MAX_VARIABLE_COUNT} variables; choose some with --variables")
        if len(train.find_all_origins(1, 1)) < MIN_PAIR_COUNT:
            raise NotApplicable(f"needs at least {MIN_PAIR_COUNT} pairs of consecutive training snapshots")

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the factors of all pairs along their paths, and for the terms' integrals."""
        return 2**29 + 1024 * MIN_PAIR_COUNT * train.layout.valid.size

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit an equation to `train`. Raise NotApplicable if none forecasts `validation` better than a naive method."""
        identifier, noise_variances = create_identifier(train)
        scorer = ValidationScorer(train, validation, noise_variances)
        best = scorer.score_trial(identifier.improve_fit(identifier.initial_fit, Scheme()), Scheme())
        if not best.error <= MAX_ERROR_RATIO * scorer.naive_error:
            raise NotApplicable("no equation of its library fits this flow")
        if not best.fit.equation.is_diagonal:
            best = _search_data_grid(best, identifier, scorer)
            best = self._search_finer_grids(best, identifier, scorer, train)
        for assimilation in _iterate_assimilations(train.k):
            trial = scorer.score_trial(best.fit, best.scheme, assimilation)
            best = trial if trial.improves_on(best) else best
        _, fit, scheme, assimilation = best
        self.state.update(
            fit.equation.to_state(),
            p=np.array(train.p),
            scheme=np.array(scheme),
            assimilation=np.array(assimilation),
        )
        vars(self).pop("_integrator", None)
        self.summary.trials = scorer.trial_count
        self.summary.parameters = int(sum(map(np.count_nonzero, [*fit.coefficients, fit.equation.forcing])))
        self.summary.chosen.update(
            equations=format_equations(fit, identifier.blocks, train.layout.dt or 1),
            refinement=scheme.refinement,
            assimilated_snapshots=assimilation.interval_count + 1,
        )

    def _search_finer_grids(
        self, best: Trial, identifier: Identifier, scorer: ValidationScorer, train: Windows
    ) -> Trial:
        """Return `best`, or a refit on a finer grid. The grid is refined while each refinement improves on the last."""
        space = train.layout.space
        schemes = [
            Scheme(refinement, min_step_count=best.scheme.min_step_count)
            for refinement in range(2, self.max_refinement + 1)
            if refinement ** len(space) * math.prod(space) <= MAX_REFINED_POINTS
        ]
        if not schemes or best.error < ROUND_OFF_ERROR:
            return best
        fitter = ShootingFitter(
            identifier, best.fit, select_resolved_trajectories(train, identifier.grid), schemes[0]
        )
        for scheme in schemes:
            trial = scorer.score_trial(fitter.improve_fit(scheme), scheme)
            if not trial.improves_on(best):
                break
            best = trial
        return best

    @cached_property
    def _integrator(self) -> Integrator:
        return Integrator(Equation.from_state(self.state), Scheme(*self.state["scheme"].tolist()))

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the solution of the equation at each horizon, from the state that `past` gives."""
        interval_count, min_gain = self.state["assimilation"].tolist()
        return forecast_windows(
            self._integrator, Assimilation(int(interval_count), min_gain), past, int(self.state["p"])
        )


def _search_data_grid(best: Trial, identifier: Identifier, scorer: ValidationScorer) -> Trial:
    """Return `best`, or a refit with another of DEALIASING_VARIANTS or with shorter steps, on the data's own grid."""
    for scheme in DEALIASING_VARIANTS:
        trial = scorer.score_trial(identifier.improve_fit(best.fit, scheme), scheme)
        best = trial if trial.improves_on(best) else best
    for step_count in MIN_STEP_COUNTS:
        scheme = best.scheme._replace(min_step_count=step_count)
        trial = scorer.score_trial(identifier.improve_fit(best.fit, scheme), scheme)
        if not trial.improves_on(best):
            break
        best = trial
    return best


def _iterate_assimilations(k: int) -> Iterator[Assimilation]:
    """Yield the ways to use more than the last of `k` snapshots, in order of cost."""
    candidates = (Assimilation(min(k - 1, count), gain) for count, gain in ((2, 1.0), (3, 0.4), (9, 0.2)))
    return (candidate for candidate in dict.fromkeys(candidates) if candidate.interval_count)
