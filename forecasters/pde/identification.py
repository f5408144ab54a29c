"""Fitting an equation to pairs of consecutive snapshots, in the spirit of PDE-FIND (Rudy and others, 2017).

Snapshots may be too far apart for a finite difference in time. So each iteration integrates the current equation from
the first snapshot of each pair, accumulates every candidate term along that path, and regresses the remaining error on
those integrals.
"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forecasters.pde.equation import Equation
from forecasters.pde.grid import SpectralGrid
from forecasters.pde.integrator import Integrator, Scheme, compute_phi_functions
from forecasters.pde.library import Block, Factor, Monomial
from forecasters.pde.selection import fit_sparse_coefficients

QUADRATURE_WEIGHTS = np.array([1, 4, 2, 4, 1]) / 12
"""Simpson's rule at evenly spaced times of one snapshot interval."""
MAX_MODE_COUNT = 2048
"""The limit on the modes in the regression, which are those that change most."""
MAX_ITERATION_COUNT, MAX_STALLED_COUNT, MIN_IMPROVEMENT = 16, 2, 0.03
"""Iteration stops once this many in a row have not lowered the error by this fraction."""
FORCING_SIGNIFICANCE = 1e-3
"""The probability that the forcing gets any mode by chance."""
ENERGETIC_FRACTION = 1e-4
"""The fraction of the strongest mode's energy above which a mode's fitted growth rate is trusted."""


class Fit(NamedTuple):
    """An equation, and the coefficient that gave it for each term of each block."""

    equation: Equation
    coefficients: list[np.ndarray]


class Identifier:
    """Fits the terms of `blocks` to the change from the fields `starts` to `ends`, each (pairs, c, *space).

    `template` is an equation without terms, which gives the geometry and the invariants.
    """

    def __init__(self, template: Equation, blocks: list[Block], starts: Tensor, ends: Tensor):
        self.template, self.blocks = template, blocks
        self.grid = SpectralGrid(template.space, template.lengths, trim=None, dtype=torch.float64)
        self._signal_mask = torch.from_numpy(template.signal_mask)
        self.starts, self.ends = (
            self.grid.to_spectra(fields) * self._signal_mask for fields in (starts, ends)
        )
        changes = (self.ends - self.starts).abs().square().mean(0).flatten(1)
        self._change_energies = changes.sum(1) + 1e-300
        importance = (changes / self._change_energies[:, None]).sum(0)
        resolved_modes = np.flatnonzero(self.grid.dealias_mask & template.signal_mask.any(0))
        self.modes = resolved_modes[
            np.argsort(-importance.numpy()[resolved_modes], kind="stable")[:MAX_MODE_COUNT]
        ]
        energies = self.starts.abs().square().mean(0).flatten(1).numpy()
        self._is_energetic = energies >= ENERGETIC_FRACTION * energies[:, 1:].max(1, keepdims=True)
        self.initial_fit = Fit(template, [np.zeros(len(block.terms)) for block in blocks])

    def improve_fit(self, fit: Fit, scheme: Scheme) -> Fit:
        """Return the fit with the lowest error under `scheme`, among the iterates that start from `fit`."""
        best_fit, best_error, stalled_count = fit, math.inf, 0
        for _ in range(MAX_ITERATION_COUNT):
            integrator = Integrator(fit.equation, scheme)
            path, residuals = self._integrate_pairs(integrator)
            pair_errors = (residuals.abs().square().flatten(2).sum(2) / self._change_energies).sum(1).numpy()
            pair_errors = np.nan_to_num(pair_errors, nan=np.inf) + 1e-300
            error = float(np.exp(np.log(pair_errors.clip(max=1e6)).mean() / 2))
            stalled_count = 0 if error < (1 - MIN_IMPROVEMENT) * best_error else stalled_count + 1
            if (
                error < (1 + MIN_IMPROVEMENT) * best_error
            ):  # of two similar iterates, the later is less biased
                best_fit, best_error = fit, min(error, best_error)
            if stalled_count > MAX_STALLED_COUNT - (error < 1e-4):
                break
            is_finite = np.isfinite(pair_errors)
            if is_finite.sum() < 3:
                fit = self._average_fits(fit, best_fit)
                continue
            # The pairs that the equation already explains best are those for which its linearisation holds.
            weights = 1 / np.maximum(pair_errors[is_finite], np.quantile(pair_errors[is_finite], 0.25))
            fit = self._regress_residuals(
                fit, integrator, path[:, is_finite], residuals[is_finite], weights / weights.sum()
            )
        return best_fit

    def _integrate_pairs(self, integrator: Integrator) -> tuple[Tensor, Tensor]:
        """Return the spectra at the quadrature's times, (times, pairs, c, *modes), and the error at the end.

        The error is spread along the path, which then joins both snapshots. Their noise then hardly biases the fit.
        """
        grid, interval_count = integrator.grid, len(QUADRATURE_WEIGHTS) - 1
        states = grid.refine_spectra(self.starts.to(grid.dtype.to_complex()))
        path = [self.starts]
        for _ in range(interval_count):
            states = integrator.advance_states(states, 1 / interval_count)
            path.append(grid.coarsen_spectra(states).to(self.starts.dtype))
        residuals = self.ends - grid.to_spectra(grid.sample_fields(states).double()) * self._signal_mask
        return torch.stack(
            [node + index / interval_count * residuals for index, node in enumerate(path)]
        ), residuals

    def _regress_residuals(
        self, fit: Fit, integrator: Integrator, path: Tensor, residuals: Tensor, pair_weights: np.ndarray
    ) -> Fit:
        """Return `fit` after one weighted regression of `residuals` on the terms' integrals along `path`."""
        rates = self.select_modes(integrator.grid.coarsen_spectra(torch.from_numpy(integrator.linear_rates)))
        is_free = self.select_modes(
            integrator.grid.coarsen_spectra(torch.from_numpy(integrator.is_free)) & self._signal_mask
        )
        forcing_response = compute_phi_functions(rates)[0]
        forcing = self.select_modes(torch.from_numpy(fit.equation.forcing))
        targets = self.select_modes(residuals) + forcing_response * forcing
        integrals = self._integrate_terms(path, rates, integrator)
        all_coefficients = []
        for block, coefficients, block_integrals in zip(
            self.blocks, fit.coefficients, integrals, strict=True
        ):
            variables = list(block.variables)
            block_targets = targets[:, variables] + np.tensordot(coefficients, block_integrals, 1)
            columns = np.concatenate([block_integrals, block_targets[None]]) * is_free[variables]
            # The forcing is the same in every pair, so subtracting the mean over the pairs eliminates it.
            means = np.tensordot(pair_weights, columns, (0, 1))
            columns = (columns - means[:, None]) * np.sqrt(pair_weights)[:, None, None]
            matrix = np.ascontiguousarray(columns).reshape(len(columns), -1).view(float)
            coefficients = fit_sparse_coefficients(matrix @ matrix.T, matrix.shape[1])
            combination = np.append(-coefficients, 1)
            mean_errors = np.tensordot(combination, means, 1)
            variances = (abs(np.tensordot(combination, columns, 1)) ** 2).sum(0)
            is_forced = _is_significant(mean_errors, variances, pair_weights)
            forcing[variables] = is_forced * mean_errors / forcing_response[variables]
            all_coefficients.append(coefficients)
        full_forcing = np.zeros_like(fit.equation.forcing)
        full_forcing.reshape(len(forcing), -1)[:, self.modes] = forcing
        return self.create_fit(all_coefficients, full_forcing)

    def select_modes(self, spectra: Tensor) -> np.ndarray:
        """Return the regression's modes of `spectra`, (..., *modes), as (..., selected modes)."""
        return spectra.flatten(-len(self.template.space)).numpy()[..., self.modes]

    def _integrate_terms(self, path: Tensor, rates: np.ndarray, integrator: Integrator) -> list[np.ndarray]:
        """Return each block's terms, integrated along `path` and propagated to its end at the linear `rates`.

        Each array is (terms, pairs, the block's variables, selected modes).
        """
        grid = self.grid
        dealias_mask, product_mask = (
            integrator.grid.coarsen_spectra(torch.from_numpy(mask))
            for mask in (integrator.grid.dealias_mask, integrator.product_mask)
        )
        remaining_times = np.linspace(1, 0, len(path))
        propagators = QUADRATURE_WEIGHTS[:, None, None] * np.exp(remaining_times[:, None, None] * rates)

        @cache
        def compute_field(factor: Factor) -> Tensor:
            multiplier = grid.convert_spectrum(grid.compute_multiplier(factor)) * dealias_mask
            return grid.to_fields((path[:, :, factor.variable] * multiplier).to(torch.complex64))

        @cache
        def compute_product(factors: tuple[Factor, ...]) -> np.ndarray:
            if len(factors) == 1:
                multiplier = grid.compute_multiplier(factors[0]).ravel()[self.modes]
                return self.select_modes(path[:, :, factors[0].variable]) * multiplier
            return self.select_modes(grid.to_spectra(reduce(torch.mul, map(compute_field, factors))))

        def integrate_monomial(monomial: Monomial) -> np.ndarray:
            multiplier = grid.compute_derivative(monomial.axes).ravel()[self.modes]
            if not monomial.is_diagonal:
                multiplier = multiplier * self.select_modes(product_mask)
            return np.einsum(
                "tpm,tm->pm",
                compute_product(monomial.factors),
                propagators[:, monomial.equation] * multiplier,
            )

        all_integrals = []
        for block in self.blocks:
            integrals = np.zeros(
                (len(block.terms), path.shape[1], len(block.variables), len(self.modes)), complex
            )
            for term, term_integrals in zip(block.terms, integrals, strict=True):
                for sign, monomial in term.iterate_signed_monomials():
                    term_integrals[:, block.variables.index(monomial.equation)] += sign * integrate_monomial(
                        monomial
                    )
            if block.variables == self.template.velocity:
                wavevectors = grid.wavevectors.reshape(len(block.variables), -1)[:, self.modes]
                directions = wavevectors / (np.linalg.norm(wavevectors, axis=0) + 1e-300)
                integrals -= directions * (directions * integrals).sum(2, keepdims=True)
            all_integrals.append(integrals)
        return all_integrals

    def create_fit(self, all_coefficients: list[np.ndarray], forcing: np.ndarray) -> Fit:
        """Return the fit with `all_coefficients` for the blocks' terms, and the spectrum `forcing`."""
        monomial_coefficients: defaultdict[Monomial, float] = defaultdict(float)
        for block, coefficients in zip(self.blocks, all_coefficients, strict=True):
            for index in np.flatnonzero(coefficients):
                for sign, monomial in block.terms[index].iterate_signed_monomials():
                    monomial_coefficients[monomial] += sign * float(coefficients[index])
        equation = replace(
            self.template, forcing=forcing, coefficients=dict(monomial_coefficients), max_growth_rate=math.inf
        )
        growth_rates = Integrator(equation, Scheme()).linear_rates.real.reshape(self._is_energetic.shape)
        max_growth_rate = float(growth_rates.max(where=self._is_energetic, initial=0))
        return Fit(replace(equation, max_growth_rate=max_growth_rate), all_coefficients)

    def _average_fits(self, first: Fit, second: Fit) -> Fit:
        coefficients = [(a + b) / 2 for a, b in zip(first.coefficients, second.coefficients, strict=True)]
        return self.create_fit(coefficients, (first.equation.forcing + second.equation.forcing) / 2)


def _is_significant(means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return where the complex `means` of samples with these `weights` and `variances` differ from zero, by an F-test.

    The variables along the first axis, which are the components of one velocity, are tested together.
    """
    degrees_of_freedom = max(1, 1 / np.square(weights).sum() - 1)
    threshold = (means.shape[-1] / FORCING_SIGNIFICANCE) ** (1 / degrees_of_freedom) - 1
    return (abs(means) ** 2).sum(0) > threshold * variances.sum(0)
