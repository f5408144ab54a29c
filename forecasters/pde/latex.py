"""A fitted equation as LaTeX, in the data's units of length and time."""

import re
from collections.abc import Sequence

import numpy as np

from forecasters.pde.identification import Fit
from forecasters.pde.library import Block

SYMBOL_BY_NAME = {"vorticity": r"\omega", "omega": r"\omega", "density": r"\rho", "rho": r"\rho"}


def select_symbols(names: Sequence[str]) -> list[str]:
    """Return a LaTeX symbol for each of the variables `names`: its own letter if it has one, else q with its number."""
    symbols = [
        name if re.fullmatch("[a-dg-oq-swA-IK-Zuv]", name) else SYMBOL_BY_NAME.get(name) for name in names
    ]
    return [
        symbol if symbol and symbols.count(symbol) == 1 else f"q_{number}"
        for number, symbol in enumerate(symbols, 1)
    ]


def format_equations(fit: Fit, blocks: Sequence[Block], dt: float) -> list[str]:
    """Return the equation of each of `blocks` in `fit`, for snapshots that are `dt` apart."""
    equations = []
    for block, coefficients in zip(blocks, fit.coefficients, strict=True):
        terms = [
            rf"{_format_coefficient(coefficients[index] / dt)} \, {block.terms[index].latex}"
            for index in np.flatnonzero(coefficients)
        ]
        if block.variables == fit.equation.velocity:
            terms.append(r"- \nabla p")
        if fit.equation.forcing[list(block.variables)].any():
            terms.append(r"+ f(\mathbf{x})")
        equations.append(rf"\partial_t {block.symbol} = {' '.join(terms).removeprefix('+ ') or 0}")
    return equations


def _format_coefficient(value: float) -> str:
    """Return `value` with its sign and four significant digits."""
    mantissa, _, exponent = f"{abs(value):.4g}".partition("e")
    power = rf" \cdot 10^{{{int(exponent)}}}" if exponent else ""
    return f"{'-' if value < 0 else '+'} {mantissa}{power}"
