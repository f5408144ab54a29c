"""Kolmogorov flow: two-dimensional Navier-Stokes on a 2π-periodic square, forced by sin(n y) along x."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from bench.flows.flow import Flow
from bench.flows.spectral_solver import SpectralSolver
from forecasters.core.layout import Layout

TRAJECTORIES_PER_BATCH = 20
QUANTISATION_INTERVAL = 10
"""The simulated time between quantisations of the vorticity while a trajectory settles."""
QUANTISATION_STEP = 2.0**-6
"""The multiple to which the vorticity is rounded while a trajectory settles.

Rounding erases round-off before chaos can amplify it, so every processor reaches the same point of the attractor.
"""


class Kolmogorov(Flow, frozen=True):
    """Flow on a periodic square, forced along x by a sine in y."""

    wavenumber: PositiveInt
    snapshot_dt: PositiveFloat
    spin_up: NonNegativeInt
    """The number of snapshots that are discarded from the start of each trajectory."""
    settling: NonNegativeInt = 0
    """The time that each trajectory is simulated at half resolution, before its spin-up, to reach the attractor."""
    runs: PositiveInt = 1
    cells: PositiveInt
    keep_every: PositiveInt = 1
    seed: int = 0

    @property
    def trajectory_count(self) -> int:
        """The number of independent trajectories."""
        return self.runs

    def create_layout(self) -> Layout:
        """Return a uniform grid that is periodic along both axes."""
        axis = np.arange(0, self.cells, self.keep_every) * 2 * np.pi / self.cells
        return Layout.from_grid((axis, axis), ("u", "v"), dt=self.snapshot_dt, periodic=(0, 1))

    def simulate_snapshots(self) -> Iterator[np.ndarray]:
        """Yield the snapshots of each trajectory in turn. Each starts from different noise, drawn from `seed`."""
        size = self.cells // 2 if self.settling else self.cells
        noise = np.random.default_rng(self.seed).normal(size=(self.runs, size, size))
        if self.runs == 1:
            yield from self._simulate_from_noise(noise[0])
            return

        def simulate_batch(batch: np.ndarray) -> np.ndarray:
            return np.stack(list(self._simulate_from_noise(batch)), 1)

        batches = np.split(noise, range(TRAJECTORIES_PER_BATCH, self.runs, TRAJECTORIES_PER_BATCH))
        np.empty(30 * 2**20, np.uint8)  # freeing a large block makes glibc reuse, and not remap, smaller ones
        # SciPy's transforms release the GIL. More than two threads would contend for it.
        pool = ThreadPoolExecutor(2)
        try:
            for trajectories in pool.map(simulate_batch, batches):
                yield from np.concatenate(trajectories)
        finally:
            pool.shutdown(cancel_futures=True)

    def _create_solver(self, vorticity: np.ndarray) -> SpectralSolver:
        """Return a solver that starts from `vorticity`, (..., y, x), with the curl of the force as its forcing."""
        size = vorticity.shape[-1]
        y = np.arange(size) * 2 * np.pi / size
        return SpectralSolver(
            vorticity, self.reynolds, np.outer(-self.wavenumber * np.cos(self.wavenumber * y), np.ones(size))
        )

    def _simulate_from_noise(self, noise: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the velocity snapshots after settling and spin-up from the initial vorticity `noise`, (..., y, x)."""
        dt = self.snapshot_dt / self.steps_per_snapshot
        vorticity = self._settle_vorticity(noise, 2 * dt) if self.settling else noise
        solver = self._create_solver(vorticity)
        solver.run_steps(self.spin_up * self.steps_per_snapshot, dt)
        for _ in range(self.snapshots):
            solver.run_steps(self.steps_per_snapshot, dt)
            yield solver.compute_velocity()[..., :: self.keep_every, :: self.keep_every, :].astype(np.float32)

    def _settle_vorticity(self, vorticity: np.ndarray, dt: float) -> np.ndarray:
        """Advance the half-resolution `vorticity` by the time `settling`, and resample it onto the full grid."""
        from scipy.signal import resample

        for elapsed_time in range(0, self.settling, QUANTISATION_INTERVAL):
            solver = self._create_solver(vorticity)
            solver.run_steps(round(min(QUANTISATION_INTERVAL, self.settling - elapsed_time) / dt), dt)
            vorticity = np.round(solver.compute_vorticity() / QUANTISATION_STEP) * QUANTISATION_STEP
        return resample(resample(vorticity, self.cells, axis=-1), self.cells, axis=-2)
