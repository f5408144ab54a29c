"""A synthetic jet: axisymmetric incompressible Navier-Stokes, with injection and suction at an orifice in a wall.

With φ = ψ / r² and Ω = ω / r, both even in r and regular on the axis, and L = ∂xx + ∂rr + (3 / r) ∂r:

    Ω_t + u Ω_x + v Ω_r = L Ω / Re,    L φ = -Ω,    u = 2 φ + r φ_r,    v = -r φ_x.

Lengths are in orifice diameters D, and speeds in units of the momentum velocity U. Arrays are (x, r).
"""

from collections.abc import Callable, Iterator

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline, PchipInterpolator

from bench.flows.flow import Flow
from bench.flows.vorticity import (
    GHOST_WIDTH,
    INTERIOR,
    AdamsBashforth,
    PoissonSolver,
    compute_advection,
    fill_ghost_rows,
)
from forecasters.core.jit import compile_kernel
from forecasters.core.layout import Layout

PEAK_SPEED = np.sqrt(2)
LIP_THICKNESS = 0.05
RADIAL_STRETCH = 2.0


class AxisymmetricSolver:
    """A solver of second order in space, with uniform nodes in x and cells in r that widen away from the axis.

    `size` is the domain's length and radius, and `cells` its axial and radial cell counts.
    """

    def __init__(
        self, size: tuple[float, float], cells: tuple[int, int], reynolds: float, dt: float, dtype: type
    ):
        self.x = np.linspace(0, size[0], cells[0] + 1)
        self.dx = float(self.x[1])
        self.viscosity = 1 / reynolds
        half_cells = np.linspace(0, RADIAL_STRETCH, 2 * cells[1] + 2) * (1 + 0.5 / cells[1])
        radii = size[1] * np.sinh(half_cells) / np.sinh(RADIAL_STRETCH)
        faces, centres = radii[::2], radii[1::2]
        self.r = centres[:-1]
        volumes = np.diff(faces**4) / 4
        conductance = faces[1:] ** 3 / np.diff(centres)
        # The weights of each cell's outer and inner neighbour in the radial part of L.
        outward = conductance / volumes
        inward = np.r_[0, conductance[:-1]] / volumes
        operator = np.diag(outward[:-1], 1) + np.diag(inward[1:], -1) - np.diag(outward + inward)
        # The outer boundary is open: ψ has no radial slope there, so fluid is entrained freely.
        self.outer_ghost_ratio = (centres[-2] / centres[-1]) ** 2
        operator[-1, -1] += outward[-1] * self.outer_ghost_ratio
        self.poisson_solver = PoissonSolver(operator, volumes, len(self.x), self.dx, dtype)
        self.radial_coefficients: np.ndarray = np.array([self.r, 1 / np.diff(faces), inward, outward], dtype)
        self.phi: np.ndarray = np.zeros((len(self.x), len(self.r)), dtype)
        self.omega = np.pad(self.phi, GHOST_WIDTH)
        self.damping = np.zeros_like(self.phi)
        self.stepper = AdamsBashforth(self.phi, dt)

    def step(self, wall_phi: np.ndarray, source: np.ndarray | None = None) -> None:
        """Solve for φ with `wall_phi` at x = 0, and advance Ω by one time step, adding `source` to Ω_t."""
        self.poisson_solver.solve(self.omega[INTERIOR], wall_phi, out=self.phi)
        tendency = self.stepper.tendency
        scalar_type = self.phi.dtype.type
        constants = scalar_type(1 / self.dx), scalar_type(self.viscosity), scalar_type(self.outer_ghost_ratio)
        _compute_tendency(self.omega, self.phi, self.radial_coefficients, self.damping, *constants, tendency)
        if source is not None:
            tendency += source
        self.stepper.step(self.omega)

    def create_sampler(self, r: np.ndarray, x: np.ndarray) -> Callable[[], np.ndarray]:
        """Return a function that evaluates the current (u, v) on the grid `r` × `x`, from cubic splines of φ."""
        identity = np.eye(len(self.r))
        r_spline = CubicSpline(np.r_[-self.r[::-1], self.r], np.r_[identity[::-1], identity])
        x_spline = CubicSpline(self.x, np.eye(len(self.x)), bc_type="clamped")
        radial = np.array([2 * r_spline(r) + r[:, None] * r_spline(r, 1), -r[:, None] * r_spline(r)])
        axial = np.array([x_spline(x), x_spline(x, 1)])
        radial, axial = (
            np.where(abs(weights) < 1e-12, 0, weights).astype(self.phi.dtype) for weights in (radial, axial)
        )
        return lambda: (axial @ self.phi @ radial.transpose(0, 2, 1)).T


@compile_kernel(fastmath=True)
def _compute_tendency(
    omega: np.ndarray,
    phi: np.ndarray,
    coefficients: np.ndarray,
    damping: np.ndarray,
    inverse_dx: np.float32,
    viscosity: np.float32,
    outer_ghost_ratio: np.float32,
    out: np.ndarray,
) -> None:
    """Apply the boundary conditions to `omega` in place, and write Ω_t into `out`."""
    row_count, column_count = phi.shape
    r, inverse_dr, inward, outward = coefficients[0], coefficients[1], coefficients[2], coefficients[3]
    two, half = np.float32(2), np.float32(0.5)
    inverse_dx2 = inverse_dx * inverse_dx
    phi_row = np.empty(column_count + 2, phi.dtype)  # with one ghost cell at each end
    for i in range(row_count):
        for j in range(column_count):
            phi_row[j + 1] = phi[i, j]
        phi_row[0], phi_row[-1] = phi_row[1], outer_ghost_ratio * phi_row[-2]
        if i == 0:
            for j in range(column_count):  # Thom's condition: no slip along the wall
                centre = phi_row[j + 1]
                radial_term = inward[j] * (phi_row[j] - centre) + outward[j] * (phi_row[j + 2] - centre)
                omega[2, j + 2] = -two * (phi[1, j] - centre) * inverse_dx2 - radial_term
            fill_ghost_rows(omega)
            continue
        # The five rows of the stencil. `w` is the centre row, and `m` below is the centre column.
        a, b, w, d, e = omega[i], omega[i + 1], omega[i + 2], omega[i + 3], omega[i + 4]
        w[0], w[1] = w[3], w[2]
        phi_previous, phi_next = phi[i - 1], phi[i + 1 if i + 1 < row_count else i - 1]
        tendency = out[i]
        row_damping = damping[i]
        for j in range(column_count):
            m = j + 2
            u = two * phi_row[j + 1] + half * r[j] * inverse_dr[j] * (phi_row[j + 2] - phi_row[j])
            v = half * r[j] * inverse_dx * (phi_previous[j] - phi_next[j])
            advection = compute_advection(u * inverse_dx, a[m], b[m], w[m], d[m], e[m])
            advection += compute_advection(v * inverse_dr[j], w[j], w[j + 1], w[m], w[j + 3], w[j + 4])
            diffusion = (b[m] + d[m] - two * w[m]) * inverse_dx2
            diffusion += inward[j] * (w[j + 1] - w[m]) + outward[j] * (w[j + 3] - w[m])
            tendency[j] = viscosity * diffusion - advection - row_damping[j] * w[m]


class Jet(Flow, frozen=True):
    """An axisymmetric synthetic jet, in units of the orifice's diameter and the momentum velocity."""

    strouhal: PositiveFloat
    snapshots_per_period: PositiveInt
    domain: tuple[PositiveFloat, PositiveFloat]
    """The length and radius of the simulated domain."""
    cells: tuple[PositiveInt, PositiveInt]
    """The solver's axial and radial cell counts."""
    view: tuple[PositiveFloat, PositiveFloat]
    """The length and radius of the sampled region."""
    points: tuple[PositiveInt, PositiveInt]
    """The numbers of axial and radial sample points, before subsampling by `keep_every`."""
    keep_every: PositiveInt = 1
    stroke_range: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    frequency_range: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    seed: int = 0

    @property
    def snapshot_dt(self) -> float:
        """The time between snapshots."""
        return 1 / (self.strouhal * self.snapshots_per_period)

    def create_layout(self) -> Layout:
        """Return a uniform grid in (r, x) that starts at the axis and the wall."""
        x = np.linspace(0, self.view[0], self.points[0])[:: self.keep_every]
        r = np.linspace(0, self.view[1], self.points[1])[:: self.keep_every]
        return Layout.from_grid((r, x), ("u", "v"), dt=self.snapshot_dt, axisymmetric=True)

    def compute_piston_speed(self) -> np.ndarray:
        """Return the centre-line speed at the orifice for every time step."""
        steps_per_period = self.snapshots_per_period * self.steps_per_snapshot
        cycles = np.arange(self.snapshots * self.steps_per_snapshot + 1) / steps_per_period
        knots = np.arange(int(cycles[-1] * max(1, *self.frequency_range)) + 3)
        low, high = np.transpose([self.stroke_range, self.frequency_range])
        knot_values = np.random.default_rng(self.seed).uniform(low, high, (len(knots), 2))
        stroke, frequency = PchipInterpolator(knots, knot_values)(cycles).T
        return PEAK_SPEED * stroke * np.sin(2 * np.pi * cumulative_trapezoid(frequency, cycles, initial=0))

    def simulate_snapshots(self) -> Iterator[np.ndarray]:
        """Yield velocity snapshots, starting with the fluid at rest."""
        dt = self.snapshot_dt / self.steps_per_snapshot
        solver = AxisymmetricSolver(self.domain, self.cells, self.reynolds, dt, np.float32)
        # A sponge layer over the last quarter of each axis absorbs the vortex rings before the open boundaries.
        depth_x, depth_r = (np.maximum(4 * axis / axis[-1] - 3, 0) for axis in (solver.x, solver.r))
        solver.damping[:] = 2 * np.maximum.outer(depth_x, depth_r) ** 2
        orifice_phi = _compute_orifice_phi(solver.r).astype(np.float32)
        sample_velocity = solver.create_sampler(*self.create_layout().coordinates)
        for step_index, speed in enumerate(self.compute_piston_speed().astype(np.float32)):
            solver.step(speed * orifice_phi)
            if step_index % self.steps_per_snapshot == 0:
                yield sample_velocity()


def _compute_orifice_phi(r: np.ndarray) -> np.ndarray:
    """Return φ at the radii `r` on the wall, for a top-hat profile of unit speed with a smooth lip."""
    fine_r = np.linspace(0, r[-1], 40001)
    speed = (1 - np.tanh((fine_r - 0.5) / LIP_THICKNESS)) / 2
    return np.interp(r, fine_r, cumulative_trapezoid(speed * fine_r, fine_r, initial=0)) / r**2
