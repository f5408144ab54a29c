"""Refitting an equation on a refined grid, by Gauss-Newton iteration on forecasts of several snapshots.

A flow that needs a finer grid moves its small scales by many wavelengths between snapshots. A term's integral along the
path then says little about its effect, and the regression takes the missing scales for damping. So the effects are
measured by finite differences, from the snapshots that the data's grid resolves best.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from forecasters.pde.identification import Fit, Identifier
from forecasters.pde.integrator import Integrator, Scheme
from forecasters.pde.selection import fit_sparse_coefficients

MAX_ITERATION_COUNT, MIN_IMPROVEMENT = 5, 0.05
"""Iteration stops once it lowers the error by less than this fraction."""
MIN_TERM_GAIN = 0.1
"""The fraction by which the error must rise without a term, for that term to be kept."""
RELATIVE_STEP = 1e-3
"""The finite difference, relative to a coefficient or, for a damping term, to a rate of 1 at the data's cut-off."""
MIN_SHELL_ENERGY = 1e-3
"""The floor on the error energy per mode at one scale, relative to the largest, in the weights of the scales."""


class ShootingFitter:
    """Refits `fit`, which `identifier` gave, to `trajectories`, (windows, times, c, *space), from their first times.

    The parameters are the coefficients of all blocks, and a factor on the forcing. The effects of those that matter,
    and of the damping terms, are measured once under `scheme`, and serve for finer grids too.
    """

    def __init__(self, identifier: Identifier, fit: Fit, trajectories: Tensor, scheme: Scheme):
        self.identifier, self.trajectories, self.forcing = identifier, trajectories, fit.equation.forcing
        self.parameters = np.concatenate([*fit.coefficients, [self.forcing.any()]])
        self._weights = np.ones(())
        residuals = self._prune_terms(scheme)
        self._weights = self._compute_weights(residuals)
        self._effects = {}
        for index, step in self._iterate_steps():
            parameters = self.parameters.copy()
            parameters[index] += step
            effect = (residuals * self._weights - self._compute_residuals(parameters, scheme)) / step
            if np.isfinite(effect).all():
                self._effects[index] = effect.ravel().view(float)

    def improve_fit(self, scheme: Scheme) -> Fit:
        """Return the best of the iterates under `scheme`, which start from the previous call's result."""
        indices, jacobian = list(self._effects), np.array(list(self._effects.values()))
        residuals = self._compute_residuals(self.parameters, scheme).ravel().view(float)
        for _ in range(MAX_ITERATION_COUNT if indices and np.isfinite(residuals).all() else 0):
            parameters = self.parameters.copy()
            matrix = np.vstack([jacobian, residuals + parameters[indices] @ jacobian])
            parameters[indices] = fit_sparse_coefficients(matrix @ matrix.T, len(residuals), MIN_TERM_GAIN)
            new_residuals = self._compute_residuals(parameters, scheme).ravel().view(float)
            ratio = np.linalg.norm(new_residuals) / np.linalg.norm(residuals)
            if ratio < 1 + MIN_IMPROVEMENT:
                self.parameters, residuals = parameters, new_residuals
            if not ratio < 1 - MIN_IMPROVEMENT:
                break
        return self._create_fit(self.parameters)

    def _create_fit(self, parameters: np.ndarray) -> Fit:
        block_ends = np.cumsum([len(block.terms) for block in self.identifier.blocks])
        *coefficients, forcing_factor = np.split(parameters, block_ends)
        return self.identifier.create_fit(coefficients, forcing_factor * self.forcing)

    def _compute_residuals(self, parameters: np.ndarray, scheme: Scheme) -> np.ndarray:
        """Return the weighted errors of the forecasts in the regression's modes, (times, windows, c, modes)."""
        integrator = Integrator(self._create_fit(parameters).equation, scheme)
        states = integrator.assimilate_history(self.trajectories[:, :1])
        residuals = []
        for truth in self.trajectories[:, 1:].unbind(1):
            states = integrator.advance_states(states)
            errors = truth - integrator.grid.sample_fields(states)
            residuals.append(self.identifier.select_modes(self.identifier.grid.to_spectra(errors)))
        return np.array(residuals) * self._weights

    def _prune_terms(self, scheme: Scheme) -> np.ndarray:
        """Set to zero each coefficient that gains less than MIN_TERM_GAIN, and return the residuals after that."""
        residuals = self._compute_residuals(self.parameters, scheme)
        for index in np.flatnonzero(self.parameters[:-1])[::-1]:
            parameters = np.where(np.arange(len(self.parameters)) == index, 0, self.parameters)
            new_residuals = self._compute_residuals(parameters, scheme)
            if np.linalg.norm(new_residuals) < (1 + MIN_TERM_GAIN) * np.linalg.norm(residuals):
                self.parameters, residuals = parameters, new_residuals
        return residuals

    def _compute_weights(self, residuals: np.ndarray) -> np.ndarray:
        """Return one over the RMS of `residuals` for each variable and half-octave of wavenumbers, (c, modes)."""
        fractions = self.identifier.grid.cutoff_fractions.ravel()[self.identifier.modes]
        shells = np.unique(np.round(2 * np.log2(fractions + 1e-9)), return_inverse=True)[1]
        mode_energies = np.square(abs(residuals)).mean((0, 1))
        energies = np.array([np.bincount(shells, row) for row in mode_energies]) / np.bincount(shells)
        return (energies + MIN_SHELL_ENERGY * energies.max(1, keepdims=True) + 1e-300)[:, shells] ** -0.5

    def _iterate_steps(self) -> Iterator[tuple[int, float]]:
        """Yield the index and the finite difference of each parameter that is refitted."""
        terms = [term for block in self.identifier.blocks for term in block.terms]
        max_wavenumber = self.identifier.grid.max_wavenumbers.max()
        for index, value in enumerate(self.parameters):
            if index < len(terms) and (sign := terms[index].damping_sign):
                unit = max_wavenumber ** -len(terms[index].monomials[0].axes)
                yield index, sign * RELATIVE_STEP * max(unit, abs(value))
            elif value:
                yield index, RELATIVE_STEP * value
