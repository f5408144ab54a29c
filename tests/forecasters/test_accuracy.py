"""Seeded accuracy tests of every learned forecaster on one small nonlinear flow.

The score is the test RMSE over that of persistence. Each threshold lies above the scores of several seeds, and for
a network, below its score with the output of one hidden layer set to zero.
"""

from typing import NamedTuple

import numpy as np
import pytest
from synthetic import create_forecaster_spec, create_test_task

from bench.running.execution.isolation import isolate_global_state
from forecasters.core.interface import Context
from forecasters.neural.gated import GatedForecaster


class AccuracyCase(NamedTuple):
    max_error_ratio: float
    settings: dict[str, object]
    snapshot_count: int = 400
    k: int = 16


CASES = {
    "analog": AccuracyCase(0.3, {}),
    "ar": AccuracyCase(0.2, {}),
    "pod": AccuracyCase(0.06, {"rank": 40, "delays": 10}),
    "dmd": AccuracyCase(0.07, {"rank": 40, "delays": 10}),
    "opinf": AccuracyCase(0.08, {"rank": 20}),
    "cnn": AccuracyCase(0.55, {"steps": 500}),
    "cnn-paper": AccuracyCase(0.85, {"epochs": 20, "batch": 8, "learning_rate": 3e-3}),
    "pod-lstm": AccuracyCase(0.12, {"steps": 300, "rank": 24, "hidden": 64, "learning_rate": 1e-2}),
    "fno": AccuracyCase(0.3, {"steps": 128, "width": 12, "modes": 8, "layers": 2}),
    "unet": AccuracyCase(0.15, {"steps": 128, "width": 12, "levels": 2}),
    # With more data or a longer history, the regressions would hide a fault in hybrid's spectral network.
    "hybrid": AccuracyCase(0.06, {"steps": 100, "width": 16}, snapshot_count=200, k=1),
    # hybrid skips its convolutional member on this flow, so that member is tested alone.
    "gated": AccuracyCase(0.22, {"steps": 128, "batch": 8, "width": 16}),
}


def create_advected_vortex(snapshot_count):
    """Return the velocity of a vortex on a periodic 12×12 grid, with slight noise, as (snapshot_count, 12, 12, 2).

    A uniform flow, the sum of a steady and a rotating part, advects the vortex along a quasi-periodic path.
    """
    time = np.arange(snapshot_count)[:, None, None]
    y, x = 2 * np.pi * np.mgrid[:12, :12] / 12
    drift_speed, orbit_radius, angular_frequency = 0.2, 1.2, 0.23
    phase = angular_frequency * time
    relative_x = x - drift_speed * time - orbit_radius * np.sin(phase)
    relative_y = y + orbit_radius * np.cos(phase)
    stream_function = np.exp(np.cos(relative_x) + np.cos(relative_y) - 2)
    u = drift_speed + orbit_radius * angular_frequency * np.cos(phase) - np.sin(relative_y) * stream_function
    v = orbit_radius * angular_frequency * np.sin(phase) + np.sin(relative_x) * stream_function
    velocity = np.stack([u, v], -1)
    return (velocity + 0.003 * np.random.default_rng(0).standard_normal(velocity.shape)).astype(np.float32)


def compute_error_ratio(name, seed=0):
    """Fit the forecaster `name` on one thread with `seed`, and return its test RMSE over that of persistence."""
    case = CASES[name]
    task = create_test_task(create_advected_vortex(case.snapshot_count), periodic="xy", k=case.k, p=6)
    if name == "gated":
        model = GatedForecaster(**case.settings)
    else:
        model = create_forecaster_spec(
            name, {f"{name}.{key}": value for key, value in case.settings.items()}
        ).build_forecaster()
    model.context = Context(seed=seed)
    past, future = task.test.past, task.test.future
    with isolate_global_state(seed=seed, threads=1):
        model.fit(task.train, task.validation)
        forecast = model.predict(past)
    return np.linalg.norm(forecast - future) / np.linalg.norm(past[:, -1:] - future)


@pytest.mark.parametrize("name", CASES)
def test_forecaster_error_on_an_advected_vortex_is_below_its_threshold(name):
    assert compute_error_ratio(name) < CASES[name].max_error_ratio
