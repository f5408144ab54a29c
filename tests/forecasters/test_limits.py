"""The networks' clamp stops a rollout from diverging, and lets a trend continue."""

import numpy as np
import pytest
import torch
from synthetic import create_test_task, create_waves, fit_on_task

from forecasters.core.rollout import roll_out
from forecasters.neural.limits import compute_limits

SMALL_UNET = {"unet.steps": 200, "unet.width": 8, "unet.levels": 1}


@pytest.mark.parametrize("sign", [1, -1])
def test_unet_continues_exponential_growth_beyond_the_training_range(sign):
    time, x = np.ogrid[:400, :16]
    temperature = (np.exp(0.008 * time) * (1 + 0.02 * np.sin(0.4 * x)))[..., None]
    model = fit_on_task("unet", create_test_task(sign * temperature, axes="txc"), SMALL_UNET)
    for origin in (345, 390):
        forecast = sign * model.predict(sign * temperature[None, origin - 10 : origin])[0]
        expected_growth = temperature[origin + 5].max() - temperature[origin - 1].max()
        assert forecast[-1].max() - temperature[origin - 1].max() == pytest.approx(expected_growth, rel=0.3)


def test_clamp_bounds_a_diverging_rollout_unless_the_history_exceeds_the_limits():
    task = create_test_task(create_waves(300))
    model = fit_on_task("unet", task)
    history = task.test[:1].past
    with torch.no_grad():
        model.network.head.bias += 1
    rollout = np.hstack(list(roll_out(model.predict, 6, history, 600)))
    training_range = task.statistics.high - task.statistics.low
    expected_maximum = task.statistics.high + 0.2 * training_range
    np.testing.assert_allclose(rollout.max((0, 1, 2, 3)), expected_maximum, rtol=0.02)
    assert model.predict(history + 50).max() > history[:, -1].max() + 50.5


@pytest.mark.parametrize(("onset", "has_trend"), [(0, True), (430, True), (500, False)])
def test_limits_are_infinite_only_on_the_side_of_a_trend(onset, has_trend):
    snapshots = create_waves(500, noise=0.01)
    snapshots[..., 0] += 0.05 * (np.arange(500) - onset).clip(0)[:, None, None]
    assert np.isinf(compute_limits(snapshots)).tolist() == [[False, False], [has_trend, False]]
