"""The synthetic data and the asv settings that the benchmarks share."""

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.dataset import load_dataset
from bench.data.task import Task, make_task
from bench.flows.spectral_solver import SpectralSolver

SHAPES = {"small": (151, 7, 15), "large": (300, 35, 50)}
"""The (t, y, x) shape for each value of the `size` parameter."""


class BenchmarkBase:
    """Base class with asv settings that keep the long suite short: few repeats and a single round."""

    timeout = 300
    rounds = 1
    repeat = (2, 9, 0.5)
    min_run_count = 1
    warmup_time = 0


def create_snapshots(size: str) -> np.ndarray:
    """Return a vortex street of shape `SHAPES[size]`, with the two velocity components on a last axis."""
    return create_vortex_street(SHAPES[size])


def create_vortex_street(shape: tuple[int, int, int]) -> np.ndarray:
    """Return the float32 velocity, of shape (*shape, 2), of a drifting, slightly noisy vortex street.

    `shape` is (t, y, x). The flow is nonlinear enough to need many modes.
    """
    t, y, x = np.ogrid[tuple(slice(length) for length in shape)]
    phase = 12 * x / x.size - 0.2 * t + np.sin(0.037 * t)
    streamfunction = np.exp(np.sin(phase) - 20 * (y / y.size - 0.5 - 0.2 * np.cos(phase / 2)) ** 2)
    velocity = np.stack([1 + np.gradient(streamfunction, axis=1), -np.gradient(streamfunction, axis=2)], -1)
    return (velocity + 1e-3 * np.random.default_rng(0).standard_normal(velocity.shape)).astype(np.float32)


def create_task(size: str) -> Task:
    """Return a task on `create_snapshots(size)`, with the default windows."""
    config = DatasetConfig(name=size, variables=("u", "v"))
    return make_task(config, load_dataset(config, create_snapshots(size)))


def create_periodic_task() -> Task:
    """Return a task on the vorticity of decaying turbulence, on a periodic 24×24 grid."""
    solver = SpectralSolver(5 * np.random.default_rng(0).standard_normal((24, 24)), 200, np.zeros((24, 24)))
    snapshots = []
    for _ in range(120):
        solver.run_steps(2, 0.05)
        snapshots.append(solver.compute_vorticity()[..., None])
    config = DatasetConfig(name="turbulence", variables=("vorticity",), periodic="xy")
    return make_task(config, load_dataset(config, np.array(snapshots, np.float32)))
