"""The forced turbulence of the Fourier neural operator's paper (Li and others, 2021), on the periodic unit square.

    ω_t + u ω_x + v ω_y = ∇²ω / Re + 0.1 (sin 2π(x + y) + cos 2π(x + y))

Stretching the square to a side of 2π leaves ω and t unchanged, and divides Re by 4π².
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pydantic import PositiveInt
from scipy import fft

from bench.flows.flow import Flow
from bench.flows.spectral_solver import SpectralSolver
from forecasters.core.layout import Layout

FORCING_AMPLITUDE = 0.1
INVERSE_CORRELATION_LENGTH, SMOOTHNESS = 7, 2.5
"""The τ and α of the initial Gaussian field, whose covariance is proportional to (τ² - ∇²) to the power -α."""
MAX_CFL_NUMBER = 2.4
"""The limit on the step times the highest wavenumber times max(|u| + |v|). Runge-Kutta is stable up to 2.83."""
MAX_THREAD_COUNT = 8


class NavierStokes(Flow, frozen=True):
    """Independent trajectories of vorticity at t = 1, 2, …, from Gaussian random fields at t = 0.

    Each unit of time has `steps_per_snapshot` intervals, and each interval as many steps as MAX_CFL_NUMBER requires.
    """

    runs: PositiveInt
    cells: PositiveInt
    keep_every: PositiveInt = 1
    seed: int = 0

    @property
    def trajectory_count(self) -> int:
        """The number of independent trajectories."""
        return self.runs

    def create_layout(self) -> Layout:
        """Return a uniform grid on the unit square that is periodic along both axes."""
        axis = np.arange(0, self.cells, self.keep_every) / self.cells
        return Layout.from_grid((axis, axis), ("vorticity",), dt=1.0, periodic=(0, 1))

    def simulate_snapshots(self) -> Iterator[np.ndarray]:
        """Yield the snapshots of each trajectory in turn."""
        return self.resume_snapshots(0)

    def resume_snapshots(self, first_trajectory: int) -> Iterator[np.ndarray]:
        """Yield the snapshots from `first_trajectory` on. Threads simulate several, as SciPy's FFT releases the GIL."""
        np.empty(30 * 2**20, np.uint8)  # freeing a large block makes glibc reuse, and not remap, smaller ones
        pool = ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.process_cpu_count() or 1))
        try:
            for trajectory in pool.map(self.simulate_trajectory, range(first_trajectory, self.runs)):
                yield from trajectory
        finally:
            pool.shutdown(cancel_futures=True)

    def draw_initial_vorticity(self, index: int) -> np.ndarray:
        """Return the zero-mean Gaussian field, (y, x), from which the trajectory `index` starts."""
        wavenumbers = 2 * np.pi * fft.fftfreq(self.cells, 1 / self.cells)
        tau = INVERSE_CORRELATION_LENGTH
        amplitudes = (
            math.sqrt(2)
            * tau ** (SMOOTHNESS - 1)
            * (np.add.outer(wavenumbers**2, wavenumbers**2) + tau**2) ** (-SMOOTHNESS / 2)
        )
        amplitudes[0, 0] = 0
        # The real and the imaginary part each have unit variance, as in the code that made the published data.
        noise = np.random.default_rng([self.seed, index]).standard_normal((2, self.cells, self.cells))
        return fft.ifft2(amplitudes * (noise[0] + 1j * noise[1]), norm="forward").real

    def simulate_trajectory(self, index: int) -> np.ndarray:
        """Return the snapshots of the trajectory `index`, as (t, y, x, 1). Single precision costs under 1e-4."""
        phases = 2 * np.pi * np.add.outer(np.arange(self.cells), np.arange(self.cells)) / self.cells
        forcing = FORCING_AMPLITUDE * (np.sin(phases) + np.cos(phases))
        solver = SpectralSolver(
            self.draw_initial_vorticity(index).astype(np.float32), self.reynolds / (2 * np.pi) ** 2, forcing
        )
        interval = 1 / self.steps_per_snapshot
        snapshots = []
        for _ in range(self.snapshots):
            for _ in range(self.steps_per_snapshot):
                max_speed = np.nan_to_num(abs(solver.compute_velocity()).sum(-1).max())
                step_count = max(1, math.ceil(interval * max_speed * solver.kx_count / MAX_CFL_NUMBER))
                solver.run_steps(step_count, interval / step_count)
            snapshots.append(solver.compute_vorticity()[:: self.keep_every, :: self.keep_every, None])
        return np.array(snapshots)
