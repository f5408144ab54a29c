"""The candidate terms of an equation: products of up to three fields, and derivatives up to the fourth order."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Axes = tuple[int, ...]
"""A derivative, as the sorted indices of the space axes that it is along. (1, 1) is a second derivative."""

MAX_DERIVATIVE_ORDER = 4
MAX_CROSS_DERIVATIVE_ORDER = 2
"""The highest derivative of one variable in the equation of another."""


class Factor(NamedTuple):
    """A derivative of one variable or, if `is_potential`, of the inverse Laplacian of that variable."""

    variable: int
    axes: Axes = ()
    is_potential: bool = False


class Monomial(NamedTuple):
    """The derivative along `axes` of a product of `factors`, in the equation of the variable `equation`."""

    equation: int
    factors: tuple[Factor, ...]
    axes: Axes = ()

    @property
    def is_diagonal(self) -> bool:
        """Whether it is linear in its own variable, and so can be integrated exactly, mode by mode."""
        return len(self.factors) == 1 and self.factors[0].variable == self.equation


class Term(NamedTuple):
    """A sum of monomials that share one fitted coefficient. A monomial that is listed twice counts twice."""

    latex: str
    monomials: tuple[Monomial, ...]
    subtracted: tuple[Monomial, ...] = ()
    damping_sign: int = 0
    """For drag, viscosity and hyperviscosity, the sign of a coefficient that damps; 0 for any other term."""

    def iterate_signed_monomials(self) -> Iterator[tuple[int, Monomial]]:
        """Yield each monomial with its sign."""
        yield from ((1, monomial) for monomial in self.monomials)
        yield from ((-1, monomial) for monomial in self.subtracted)


class Block(NamedTuple):
    """One variable or the components of a divergence-free velocity, with its symbol and its candidate terms."""

    variables: tuple[int, ...]
    symbol: str
    terms: list[Term]


VELOCITY_SYMBOL = r"\mathbf{u}"


class Library:
    """The terms for variables with these LaTeX `symbols`, on a grid of `dimension_count` axes.

    `velocity` lists the variable along each axis of a divergence-free velocity, and is empty if there is none.
    """

    def __init__(self, symbols: Sequence[str], dimension_count: int, velocity: tuple[int, ...]):
        self.symbols, self.velocity = symbols, velocity
        self.variables, self.axes = range(len(symbols)), range(dimension_count)
        self.axis_names = "zyx"[-dimension_count:]

    def create_blocks(self) -> list[Block]:
        """Return a block for any velocity, and then one for each other variable."""
        blocks = []
        if self.velocity:
            terms = [
                *self._iterate_own_terms(self.velocity, VELOCITY_SYMBOL),
                *self._iterate_velocity_terms(),
            ]
            blocks.append(Block(self.velocity, VELOCITY_SYMBOL, terms))
        for variable, symbol in enumerate(self.symbols):
            if variable not in self.velocity:
                terms = [
                    *self._iterate_own_terms((variable,), symbol),
                    *self._iterate_operator_terms(variable),
                    *self._iterate_products(variable),
                ]
                blocks.append(Block((variable,), symbol, terms))
        return blocks

    def _iterate_derivatives(self, max_order: int) -> Iterator[Axes]:
        for order in range(max_order + 1):
            yield from itertools.combinations_with_replacement(self.axes, order)

    def _format_derivative(self, axes: Axes, operand: str) -> str:
        subscript = "".join(self.axis_names[axis] for axis in reversed(axes))
        return rf"\partial_{{{subscript}}} {operand}" if axes else operand

    def _format_product(self, factors: Sequence[Factor]) -> str:
        texts = []
        for factor, repeats in itertools.groupby(sorted(factors, key=lambda factor: factor.axes)):
            text, power = (
                self._format_derivative(factor.axes, self.symbols[factor.variable]),
                len(list(repeats)),
            )
            texts.append(text if power == 1 else f"({text})^{power}" if factor.axes else f"{text}^{power}")
        return r" \, ".join(texts)

    def _iterate_own_terms(self, variables: tuple[int, ...], symbol: str) -> Iterator[Term]:
        """Yield the derivatives of `variables`, each in its own equation, and their advection by any velocity."""

        def create_term(latex: str, derivatives: Sequence[Axes], damping_sign: int) -> Term:
            pairs = itertools.product(variables, derivatives)
            return Term(
                latex,
                tuple(Monomial(variable, (Factor(variable),), axes) for variable, axes in pairs),
                damping_sign=damping_sign,
            )

        if len(self.axes) > 1:
            yield create_term(rf"\nabla^2 {symbol}", [(axis, axis) for axis in self.axes], 1)
            axis_pairs = itertools.product(self.axes, repeat=2)
            yield create_term(rf"\nabla^4 {symbol}", [tuple(sorted(2 * pair)) for pair in axis_pairs], -1)
        for axes in self._iterate_derivatives(MAX_DERIVATIVE_ORDER):
            is_isotropic = not axes or (len(self.axes) == 1 and len(axes) % 2 == 0)
            damping_sign = is_isotropic * (1 if len(axes) == 2 else -1)
            yield create_term(self._format_derivative(axes, symbol), [axes], damping_sign)
        if self.velocity:
            monomials = (
                Monomial(variable, (Factor(component), Factor(variable, (axis,))))
                for variable in variables
                for axis, component in enumerate(self.velocity)
            )
            yield Term(rf"({VELOCITY_SYMBOL} \cdot \nabla) {symbol}", tuple(monomials))

    def _iterate_velocity_terms(self) -> Iterator[Term]:
        """Yield cubic drag, and a force along each axis from each variable, such as buoyancy or the Coriolis force."""
        pairs = itertools.product(self.velocity, repeat=2)
        monomials = tuple(Monomial(own, (Factor(other), Factor(other), Factor(own))) for own, other in pairs)
        yield Term(rf"|{VELOCITY_SYMBOL}|^2 {VELOCITY_SYMBOL}", monomials)
        for (axis, component), variable in itertools.product(enumerate(self.velocity), self.variables):
            if variable != component:
                latex = rf"{self.symbols[variable]} \, \mathbf{{e}}_{self.axis_names[axis]}"
                yield Term(latex, (Monomial(component, (Factor(variable),)),))

    def _iterate_operator_terms(self, equation: int) -> Iterator[Term]:
        """Yield nonlinear diffusion, the squared gradient and, in a plane, advection by a vorticity's velocity."""
        symbol, own = self.symbols[equation], Factor(equation)
        for power in (2, 3):
            monomials = tuple(Monomial(equation, (own,) * power, (axis, axis)) for axis in self.axes)
            yield Term(rf"\nabla^2 {symbol}^{power}", monomials)
        if len(self.axes) > 1:
            monomials = tuple(Monomial(equation, (Factor(equation, (axis,)),) * 2) for axis in self.axes)
            yield Term(rf"|\nabla {symbol}|^2", monomials)
        if len(self.axes) != 2:
            return
        for variable in self.variables:
            potential = rf"\nabla^{{-2}} {self.symbols[variable]}"
            along_y, along_x = (Factor(variable, (axis,), is_potential=True) for axis in self.axes)
            yield Term(
                f"J({potential}, {symbol})",
                (Monomial(equation, (along_x, Factor(equation, (0,)))),),
                (Monomial(equation, (along_y, Factor(equation, (1,)))),),
            )
            for factor in (along_y, along_x):
                yield Term(self._format_derivative(factor.axes, potential), (Monomial(equation, (factor,)),))

    def _iterate_products(self, equation: int) -> Iterator[Term]:
        """Yield the other variables' derivatives, and the quadratic and cubic products, in one scalar's `equation`."""
        values = [Factor(variable) for variable in self.variables]
        gradients = [Factor(variable, (axis,)) for variable in self.variables for axis in self.axes]
        products = [
            *(
                (Factor(variable, axes),)
                for variable in self.variables
                if variable != equation
                for axes in self._iterate_derivatives(MAX_CROSS_DERIVATIVE_ORDER)
            ),
            *itertools.combinations_with_replacement(values + gradients, 2),
            *itertools.combinations_with_replacement(values, 3),
            *((values[equation], values[equation], Factor(equation, (axis,))) for axis in self.axes),
        ]
        for factors in products:
            yield Term(self._format_product(factors), (Monomial(equation, factors),))
