"""A fitted equation, and its storage as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecasters.pde.library import Axes, Factor, Monomial

MAX_FACTOR_COUNT, MAX_AXIS_COUNT = 3, 3


@dataclass(frozen=True)
class Equation:
    """The time derivative of each variable, as a sum of monomials and a steady forcing. Time is in snapshots."""

    space: tuple[int, ...]
    lengths: tuple[float, ...]
    """The period of the domain along each axis."""
    velocity: tuple[int, ...]
    """The variable along each axis of a divergence-free velocity, or an empty tuple."""
    conserved_mask: np.ndarray
    """Whether each variable's spatial mean is constant in time, (c,). No term then changes that mean."""
    signal_mask: np.ndarray
    """Whether each mode on the data's grid holds more than noise, (c, *modes). Only those are read from a snapshot."""
    forcing: np.ndarray
    """The spectrum of the forcing on the data's grid, (c, *modes)."""
    coefficients: Mapping[Monomial, float]
    max_growth_rate: float = 0.0
    """The limit on a mode's linear growth, so that no term is extrapolated to an instability at unobserved scales."""

    @property
    def is_diagonal(self) -> bool:
        """Whether every mode of every variable evolves independently."""
        return all(monomial.is_diagonal for monomial in self.coefficients)

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the equation as entries for a forecaster's `state`.

        A row of "monomials" has a header and three factors. Each is a variable (-1 for none), a flag for a potential,
        and the order of the derivative along three axes.
        """
        table = np.full((len(self.coefficients), 1 + MAX_FACTOR_COUNT, 2 + MAX_AXIS_COUNT), -1)
        for rows, monomial in zip(table, self.coefficients, strict=True):
            for row, factor in zip(
                rows, (Factor(monomial.equation, monomial.axes), *monomial.factors), strict=False
            ):
                row[:] = factor.variable, factor.is_potential, *map(factor.axes.count, range(MAX_AXIS_COUNT))
        return {
            "space": np.array(self.space),
            "lengths": np.array(self.lengths),
            "velocity": np.array(self.velocity, int),
            "conserved_mask": self.conserved_mask,
            "signal_mask": self.signal_mask,
            "forcing": self.forcing,
            "monomials": table,
            "coefficients": np.array(list(self.coefficients.values())),
            "max_growth_rate": np.array(self.max_growth_rate),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Equation:
        """Restore an equation from the entries that `to_state` returned."""
        coefficients = {}
        for rows, coefficient in zip(
            state["monomials"].tolist(), state["coefficients"].tolist(), strict=True
        ):
            header, *factors = (
                Factor(variable, _expand_orders(orders), bool(is_potential))
                for variable, is_potential, *orders in rows
                if variable >= 0
            )
            coefficients[Monomial(header.variable, tuple(factors), header.axes)] = coefficient
        return cls(
            tuple(state["space"].tolist()),
            tuple(state["lengths"].tolist()),
            tuple(state["velocity"].tolist()),
            state["conserved_mask"],
            state["signal_mask"],
            state["forcing"],
            coefficients,
            float(state["max_growth_rate"]),
        )


def _expand_orders(orders: list[int]) -> Axes:
    return tuple(axis for axis, order in enumerate(orders) for _ in range(order))
