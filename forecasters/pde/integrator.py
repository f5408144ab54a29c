"""Pseudo-spectral integration of an equation by fourth-order exponential time differencing (Cox and Matthews, 2002)."""

import math
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forecasters.pde.equation import Equation
from forecasters.pde.grid import SpectralGrid
from forecasters.pde.library import Axes, Factor

MAX_COURANT_NUMBER = 2.4
"""The limit on a step times the fastest rate of the explicit terms. The scheme is stable up to 2.83."""
STEP_COUNT_RATIO = 1.15
"""Step counts are rounded up to powers of this, so that similar windows share one batch."""
MAX_STEPS_PER_POINT = 8
"""A state counts as diverged if one snapshot needs more steps than this times the points along an axis."""
MAX_BATCH_VALUES = 2**17
"""The size of a batch of states that stays in a CPU's cache."""
CUTOFF_FRACTIONS = np.geomspace(1 / 32, 1, 11)
"""The wavenumbers, relative to the highest, at which the explicit terms' rate is compared with the damping."""


class Scheme(NamedTuple):
    """The numerical settings of an integration. `SpectralGrid` defines the first two."""

    refinement: int = 1
    trim: int = 0
    min_step_count: int = 1
    """The fewest steps in one snapshot interval. A window takes more if its stability requires them."""
    filters_products: bool = True
    """Whether products are dealiased as their factors are. If not, they drive the higher modes, with no feedback."""


class Integrator:
    """Advances spectra under `equation` by `scheme`. Diagonal terms are exact, and the others explicit."""

    def __init__(self, equation: Equation, scheme: Scheme):
        self.equation, self.scheme = equation, scheme
        dtype = (
            torch.float64 if equation.is_diagonal else torch.float32
        )  # an exact solution deserves the precision
        self.grid = grid = SpectralGrid(
            equation.space, equation.lengths, scheme.refinement, scheme.trim, dtype
        )
        mean_mask = grid.cutoff_fractions == 0
        self.is_free = ~np.multiply.outer(equation.conserved_mask, mean_mask)
        """Whether each mode of each variable may change, (c, *modes)."""
        rates = np.zeros(self.is_free.shape, complex)
        self._products: defaultdict[tuple[int, Axes], list[tuple[float, tuple[Factor, ...]]]] = defaultdict(
            list
        )
        for monomial, coefficient in equation.coefficients.items():
            if monomial.is_diagonal:
                multiplier = grid.compute_derivative(monomial.axes) * grid.compute_multiplier(
                    monomial.factors[0]
                )
                rates[monomial.equation] += coefficient * multiplier
            else:
                self._products[monomial.equation, monomial.axes].append((coefficient, monomial.factors))
        self.linear_rates = (
            np.minimum(rates.real, equation.max_growth_rate) + 1j * rates.imag
        ) * self.is_free
        self._min_damping = np.array(
            [
                -self.linear_rates.real[:, grid.cutoff_fractions >= fraction].max()
                for fraction in CUTOFF_FRACTIONS
            ]
        )
        factors = {
            factor for products in self._products.values() for _, factors in products for factor in factors
        }
        self._input_filters = {
            factor: grid.convert_spectrum(grid.compute_multiplier(factor) * grid.dealias_mask)
            for factor in sorted(factors)
        }
        self.product_mask = grid.dealias_mask | (not scheme.filters_products)
        """The modes that the explicit terms change."""
        self._output_filters = [
            grid.convert_spectrum(grid.compute_derivative(axes) * self.product_mask * self.is_free[variable])
            for variable, axes in self._products
        ]
        self._forcing = grid.refine_spectra(grid.convert_spectrum(equation.forcing))
        self._weights_by_step: dict[float, list[Tensor]] = {}

    def assimilate_history(self, history: Tensor, min_gain: float = 1) -> Tensor:
        """Return the spectra at the end of `history`, (batch, times, c, *space), by integrating through it.

        Each snapshot corrects the state. The n-th has a weight of 1 / n, or `min_gain` if that is larger.
        """
        grid = self.grid
        signal_mask = torch.from_numpy(self.equation.signal_mask)

        def compute_state(fields: Tensor) -> Tensor:
            spectra = grid.refine_spectra(grid.to_spectra(fields) * signal_mask)
            return grid.project_velocity(spectra, self.equation.velocity)

        first, *others = history.to(grid.dtype).unbind(1)
        states = compute_state(first)
        for number, fields in enumerate(others, 2):
            states = self.advance_states(states)
            states += max(1 / number, min_gain) * compute_state(fields - grid.sample_fields(states))
        return states

    def advance_states(self, states: Tensor, duration: float = 1) -> Tensor:
        """Return the spectra `states` after `duration` snapshots; NaN for one that diverges.

        Each state's step count depends on that state alone, so a forecast does not depend on its batch.
        """
        if self.equation.is_diagonal:
            growth, _, _, first, middle, last = self._get_weights(duration)
            return growth * states + (first + 2 * middle + last) * self._forcing
        batch_size = max(1, MAX_BATCH_VALUES // states[0].numel())
        step_counts = np.concatenate(
            [self._count_steps(batch, duration) for batch in states.split(batch_size)]
        )
        result = torch.full_like(states, torch.nan)
        for step_count in np.unique(step_counts[step_counts > 0]).tolist():
            for rows in torch.from_numpy(np.flatnonzero(step_counts == step_count)).split(batch_size):
                result[rows] = self._take_steps(states[rows], step_count, duration / step_count)
        return result

    def _take_steps(self, states: Tensor, step_count: int, step: float) -> Tensor:
        growth, half_growth, half_weight, first, middle, last = self._get_weights(step)
        for _ in range(step_count):
            start_tendency = self._compute_tendency(states)
            half_states = half_growth * states
            first_midpoint = half_states.addcmul(half_weight, start_tendency)
            first_tendency = self._compute_tendency(first_midpoint)
            second_tendency = self._compute_tendency(half_states.addcmul_(half_weight, first_tendency))
            end_estimate = (half_growth * first_midpoint).addcmul_(
                half_weight, 2 * second_tendency - start_tendency
            )
            states = (growth * states).addcmul_(first, start_tendency)
            states.addcmul_(middle, first_tendency.add_(second_tendency))
            states.addcmul_(last, self._compute_tendency(end_estimate))
        return states

    def _get_weights(self, step: float) -> list[Tensor]:
        """Return the linear growth over `step` and over half of it, and the weights of the scheme's tendencies."""
        if step not in self._weights_by_step:
            if len(self._weights_by_step) * self.linear_rates.size > 2**22:
                self._weights_by_step.clear()
            exponents = step * self.linear_rates
            phi1, phi2, phi3 = compute_phi_functions(exponents)
            weights = [
                np.exp(exponents),
                np.exp(exponents / 2),
                step / 2 * compute_phi_functions(exponents / 2)[0],
                step * (phi1 - 3 * phi2 + 4 * phi3),
                step * (2 * phi2 - 4 * phi3),
                step * (4 * phi3 - phi2),
            ]
            self._weights_by_step[step] = list(map(self.grid.convert_spectrum, weights))
        return self._weights_by_step[step]

    def _compute_factors(self, states: Tensor) -> dict[Factor, Tensor]:
        """Return the dealiased field, (batch, *points), of each factor of the explicit terms."""
        spectra = states.new_empty((len(self._input_filters), len(states), *states.shape[2:]))
        for spectrum, (factor, input_filter) in zip(spectra, self._input_filters.items(), strict=True):
            torch.mul(states[:, factor.variable], input_filter, out=spectrum)
        return dict(zip(self._input_filters, self.grid.to_fields(spectra), strict=True))

    def _compute_tendency(self, states: Tensor) -> Tensor:
        """Return the time derivative of `states` due to the explicit terms and the forcing."""
        fields = self._compute_factors(states)
        tendency = self._forcing.expand_as(states).clone()
        for ((variable, _), products), output_filter in zip(
            self._products.items(), self._output_filters, strict=True
        ):
            total = torch.zeros_like(next(iter(fields.values())))
            for coefficient, (first, *others) in products:
                if others:
                    total.addcmul_(
                        fields[first], reduce(torch.mul, map(fields.__getitem__, others)), value=coefficient
                    )
                else:
                    total.add_(fields[first], alpha=coefficient)
            tendency[:, variable].addcmul_(self.grid.to_spectra(total), output_filter)
        return self.grid.project_velocity(tendency, self.equation.velocity)

    def _count_steps(self, states: Tensor, duration: float) -> np.ndarray:
        """Return the steps in which each of `states` can be advanced stably by `duration`, or 0 if it has diverged.

        Perturbing one factor of a product gives a rate: the other factors' magnitudes, times the perturbation's
        wavenumber to the order of its derivatives. The rate limits the step only where it exceeds the damping.
        """
        magnitudes = {factor: field.abs() for factor, field in self._compute_factors(states).items()}
        ones = torch.ones_like(next(iter(magnitudes.values())))
        local_rates: defaultdict[tuple[int, int], Tensor] = defaultdict(lambda: torch.zeros_like(ones))
        for (variable, outer_axes), products in self._products.items():
            for coefficient, factors in products:
                for index, factor in enumerate(factors):
                    if not factor.is_potential:
                        axes = [*outer_axes, *factor.axes]
                        others = (magnitudes[other] for other in factors[:index] + factors[index + 1 :])
                        scale = abs(coefficient) * float(self.grid.max_wavenumbers[axes].prod())
                        local_rates[variable, len(axes)].add_(reduce(torch.mul, others, ones), alpha=scale)
        rates = np.zeros((len(self.linear_rates), len(states), len(CUTOFF_FRACTIONS)))
        for (variable, order), local_rate in local_rates.items():
            rates[variable] += np.outer(local_rate.flatten(1).amax(1).numpy(), CUTOFF_FRACTIONS**order)
        max_rates = np.where(rates < self._min_damping, 0, rates).max((0, 2))
        counts = np.maximum(max_rates / MAX_COURANT_NUMBER, self.scheme.min_step_count)
        is_bounded = counts <= MAX_STEPS_PER_POINT * max(self.grid.points)
        exponents = np.ceil(np.log(np.where(is_bounded, duration * counts, 1)) / math.log(STEP_COUNT_RATIO))
        return np.where(is_bounded, np.maximum(1, np.round(STEP_COUNT_RATIO**exponents + 0.2)), 0).astype(int)


def compute_phi_functions(exponents: np.ndarray) -> list[np.ndarray]:
    """Return φ₁, φ₂ and φ₃ of `exponents`, where φ₀ = exp and φₙ₊₁(z) = (φₙ(z) - 1 / n!) / z."""
    is_small = abs(exponents) < 0.1  # the recurrence would cancel there, so a Taylor series replaces it
    divisors, small_exponents = np.where(is_small, 1, exponents), exponents * is_small
    functions = [np.exp(exponents)]
    for order in range(3):
        series = np.polyval(
            [1 / math.factorial(power + order + 1) for power in range(8, -1, -1)], small_exponents
        )
        functions.append(np.where(is_small, series, (functions[-1] - 1 / math.factorial(order)) / divisors))
    return functions[1:]
