"""The wake of a circular cylinder: two-dimensional incompressible Navier-Stokes on a log-polar grid.

The mapping r = exp(s) / 2 fits the grid to the body and reaches the far boundary with few cells:

    r² ω_t + ψ_θ ω_s - ψ_s ω_θ = (ω_ss + ω_θθ) / Re,    ψ_ss + ψ_θθ = -r² ω.

Lengths are in diameters, and speeds in units of the free-stream speed. Arrays are (s, θ).
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from scipy.interpolate import RectBivariateSpline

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


class Cylinder(Flow, frozen=True):
    """The two-dimensional wake of a circular cylinder, in units of its diameter and the free-stream speed."""

    snapshot_dt: PositiveFloat
    spin_up: NonNegativeInt
    """The number of initial snapshots that are discarded while vortex shedding develops."""
    outer_radius: PositiveFloat
    cells: tuple[PositiveInt, PositiveInt]
    """The solver's radial and angular cell counts."""
    view_x: tuple[float, float]
    view_y: tuple[float, float]
    points: tuple[PositiveInt, PositiveInt]
    """The numbers of sample points across `view_x` and `view_y`."""

    def create_layout(self) -> Layout:
        """Return a uniform grid over `view_x` and `view_y`, with the cylinder masked."""
        x = np.linspace(*self.view_x, self.points[0])
        y = np.linspace(*self.view_y, self.points[1])
        valid_mask = np.hypot(x, y[:, None]) > 0.5
        layout = Layout.from_grid((y, x), ("u", "v"), dt=self.snapshot_dt)
        return replace(layout, valid=np.dstack([valid_mask] * 2))

    def simulate_snapshots(self) -> Iterator[np.ndarray]:
        """Yield velocity snapshots indefinitely, starting after the spin-up."""
        s = np.linspace(0, np.log(2 * self.outer_radius), self.cells[0] + 1)
        theta = np.linspace(-np.pi, np.pi, self.cells[1], endpoint=False)
        r = np.exp(s)[:, None] / 2
        ds, dtheta = float(s[1]), 2 * np.pi / len(theta)
        identity = np.eye(len(theta))
        operator = (np.roll(identity, 1, 0) + np.roll(identity, -1, 0) - 2 * identity) / dtheta**2
        poisson_solver = PoissonSolver(operator, np.ones(len(theta)), len(s), ds, np.float32)
        potential_flow = ((r - 0.25 / r) * np.sin(theta)).astype(np.float32)
        # One off-centre vortex breaks the symmetry, so that shedding starts early.
        perturbation = np.exp(-((r * np.cos(theta) - 1.5) ** 2 + (r * np.sin(theta) - 0.3) ** 2) / 0.1)
        omega = np.pad(3 * perturbation, GHOST_WIDTH).astype(np.float32)
        psi = np.empty_like(potential_flow)
        jacobian = (r**2).astype(np.float32)
        # A sponge layer several wavelengths deep absorbs the vortex street before the far boundary.
        damping = (np.maximum(r[:, 0] / self.outer_radius - 0.25, 0) ** 2).astype(np.float32)
        stepper = AdamsBashforth(psi, self.snapshot_dt / self.steps_per_snapshot)
        constants = np.float32(1 / ds), np.float32(1 / dtheta), np.float32(1 / self.reynolds)
        sample_velocity = self._create_sampler(s, theta)
        for snapshot_number in itertools.count(1):
            for _ in range(self.steps_per_snapshot):
                poisson_solver.solve(omega[INTERIOR] * jacobian, potential_flow[0], out=psi)
                psi += potential_flow
                _compute_tendency(omega, psi, jacobian[:, 0], damping, *constants, stepper.tendency)
                stepper.step(omega)
            if snapshot_number > self.spin_up:
                yield sample_velocity(psi)

    def _create_sampler(self, s: np.ndarray, theta: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that maps ψ on the grid `s` × `theta` to the velocity on the output grid."""
        layout = self.create_layout()
        x, y = np.meshgrid(*layout.coordinates[::-1])
        radius = np.maximum(np.hypot(x, y), 0.5)
        angle = np.arctan2(y, x)
        padded_theta = theta[0] + np.arange(-4, len(theta) + 4) * (theta[1] - theta[0])

        def sample_velocity(psi: np.ndarray) -> np.ndarray:
            spline = RectBivariateSpline(s, padded_theta, np.pad(psi, [(0, 0), (4, 4)], "wrap"))
            radial = spline.ev(np.log(2 * radius), angle, dy=1)
            azimuthal = -spline.ev(np.log(2 * radius), angle, dx=1)
            velocity = (radial + 1j * azimuthal) * np.exp(1j * angle) / radius
            return np.where(layout.valid, np.dstack([velocity.real, velocity.imag]), np.nan)

        return sample_velocity


@compile_kernel(fastmath=True)
def _compute_tendency(
    omega: np.ndarray,
    psi: np.ndarray,
    jacobian: np.ndarray,
    damping: np.ndarray,
    inverse_ds: np.float32,
    inverse_dtheta: np.float32,
    viscosity: np.float32,
    out: np.ndarray,
) -> None:
    """Apply the boundary conditions to `omega` in place, and write ω_t into `out`. `jacobian` is r² per row."""
    row_count, column_count = psi.shape
    two = np.float32(2)
    speed_scale = np.float32(0.5) * inverse_ds * inverse_dtheta
    for j in range(column_count):  # Thom's condition: no slip on the body
        omega[2, j + 2] = -two * psi[1, j] * inverse_ds * inverse_ds / jacobian[0]
    fill_ghost_rows(omega)
    psi_row = np.empty(column_count + 2, psi.dtype)  # with one ghost cell at each end
    for i in range(1, row_count - 1):
        for j in range(column_count):
            psi_row[j + 1] = psi[i, j]
        psi_row[0], psi_row[-1] = psi_row[-2], psi_row[1]
        # The five rows of the stencil. `w` is the centre row, and `m` below is the centre column.
        a, b, w, d, e = omega[i], omega[i + 1], omega[i + 2], omega[i + 3], omega[i + 4]
        w[0], w[1], w[-2], w[-1] = w[-4], w[-3], w[2], w[3]
        psi_previous, psi_next = psi[i - 1], psi[i + 1]
        tendency = out[i]
        inverse_jacobian = np.float32(1) / jacobian[i]
        row_damping = damping[i]
        for j in range(column_count):
            m = j + 2
            radial_speed = (psi_row[j + 2] - psi_row[j]) * speed_scale
            advection = compute_advection(radial_speed, a[m], b[m], w[m], d[m], e[m])
            angular_speed = (psi_previous[j] - psi_next[j]) * speed_scale
            advection += compute_advection(angular_speed, w[j], w[j + 1], w[m], w[j + 3], w[j + 4])
            diffusion = (b[m] + d[m] - two * w[m]) * inverse_ds * inverse_ds
            diffusion += (w[j + 1] + w[j + 3] - two * w[m]) * inverse_dtheta * inverse_dtheta
            tendency[j] = (viscosity * diffusion - advection) * inverse_jacobian - row_damping * w[m]


def compute_strouhal_number(snapshots: np.ndarray, layout: Layout) -> float:
    """Return the shedding frequency of `snapshots`, from the upward zero crossings of v at x = 3, y = 0."""
    y, x = layout.coordinates
    v = snapshots[:, abs(y).argmin(), abs(x - 3).argmin(), 1]
    indices = np.flatnonzero((v[:-1] < 0) & (v[1:] >= 0))
    crossings = indices - v[indices] / (v[indices + 1] - v[indices])
    return float(1 / (np.diff(crossings).mean() * layout.dt))
