"""`ar`, `opinf`, `unet` and `fno`, compared with reference implementations and analytical solutions."""

import numpy as np
import opinf
import pytest
import torch
from neuralop.layers.spectral_convolution import SpectralConv
from scipy.integrate import solve_ivp
from sklearn.linear_model import LinearRegression
from synthetic import create_ramp, create_test_task, create_waves, fit_on_task, get_quick_settings

import bench
from forecasters.neural.convolution import Convolution, upsample_by_pixel_shuffle
from forecasters.neural.fno import AlignedSpectralConv


def simulate_process(step, shape=(600, 16)):
    """Return a series of `shape` in which each row is `step` of the previous row plus standard normal noise."""
    series = np.random.default_rng(0).normal(size=shape)
    for time in range(1, len(series)):
        series[time] += step(series[time - 1])
    return series


@pytest.mark.parametrize(
    "sharing, step, shape",
    [
        ("all", lambda x: 0.9 * x, (80, 200)),
        ("cell", lambda x: np.cos(np.arange(16) ** 2) * 0.95 * x, (600, 16)),
        ("wavenumber", lambda x: 0.95 * np.roll(x, 3), (600, 16)),
    ],
)
def test_ar_selects_sharing_mode_of_generating_process(sharing, step, shape):
    task = create_test_task(simulate_process(step, shape), axes="tx", k=3, p=1, outliers="keep")
    model = fit_on_task("ar", task)
    assert model.summary.chosen["sharing"] == sharing
    expected = np.array([step(snapshot) for snapshot in task.test.past[:, -1, :, 0]])
    assert (model.predict(task.test.past)[:, 0, :, 0] - expected).std() < 0.35


@pytest.mark.parametrize("coupled", [True, False])
def test_ar_per_cell_matches_scikit_learn(coupled):
    task = create_test_task(create_waves(noise=0.2), k=3, p=2, outliers="keep")
    settings = {"ar.sharing": "cell", "ar.lags": 3, "ar.ridge": 1e-12, "ar.coupled": coupled}
    actual = fit_on_task("ar", task, settings).predict(task.test.past)[:, :, 4, 5, 1]
    variables = slice(0 if coupled else 1, None)
    features = task.train.past[:, :, 4, 5, variables].reshape(len(task.train), -1)
    test_features = task.test.past[:, :, 4, 5, variables].reshape(len(task.test), -1)
    expected = LinearRegression().fit(features, task.train.future[:, :, 4, 5, 1]).predict(test_features)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_ar_per_wavenumber_forecasts_advection_of_new_trajectories_exactly():
    initial_fields = np.random.default_rng(0).normal(size=(20, 6, 5, 7, 1))
    trajectories = np.stack([np.roll(initial_fields, (t, -t, 2 * t), (1, 2, 3)) for t in range(12)], 1)
    assert bench.run(trajectories, "ar", axes="rtzyxc", k=1, p=2, outliers="keep").runs.score[0] < 1e-5


@pytest.fixture(scope="module")
def lorenz_snapshots():
    """A trajectory of the Lorenz system, linearly embedded in 12 dimensions."""

    def compute_derivative(_, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    states = solve_ivp(compute_derivative, (0, 25), [1, 1, 20], t_eval=np.arange(5, 25, 0.01), rtol=1e-9).y.T
    return states @ np.random.default_rng(0).normal(size=(3, 12))


def test_opinf_matches_opinf_package(lorenz_snapshots):
    task = create_test_task(lorenz_snapshots, axes="tn", k=1, outliers="keep")
    model = fit_on_task("opinf", task, {"opinf.rank": 3, "opinf.ridge": 1e-3, "opinf.quadratic_ridge": 1e-2})
    series = model.basis.encode(task.train.snapshots, float).T
    pair_count = series.shape[1] - 1
    energy = np.mean(series[0, :-1] ** 2)
    penalties = np.sqrt(pair_count * np.array([1e-3, *[1e-3 * energy] * 3, *[1e-2 * energy**2] * 6]))
    reference = opinf.models.ContinuousModel("cAH", opinf.lstsq.TikhonovSolver(penalties))
    reference.fit(series[:, :-1], np.diff(series))
    state = model.basis.encode(task.test.past[:, -1], float).T
    for _ in range(6):
        state = state + np.transpose([reference.rhs(0, column) for column in state.T])
    np.testing.assert_allclose(model.predict(task.test.past)[:, -1], model.basis.decode(state.T), atol=1e-3)


def test_opinf_outperforms_pod_on_quadratic_system(lorenz_snapshots):
    scores = bench.run(lorenz_snapshots, "opinf,pod", axes="tn", k=1, outliers="keep").runs.score
    assert scores[0] < 0.1 * scores[1]


@pytest.mark.parametrize("space", [(9,), (7, 10), (8, 9), (5, 7, 6)])
def test_spectral_conv_with_unit_weights_is_identity_for_odd_and_even_axes(space):
    layer = AlignedSpectralConv(1, 1, space)
    field = torch.randn(2, 1, *space, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        layer.weight.tensor.fill_(1)
        layer.bias.zero_()
        torch.testing.assert_close(layer(field), field, atol=1e-5, rtol=0)


@pytest.mark.parametrize("space", [(12,), (8, 11), (8, 6, 10)])
def test_spectral_conv_matches_neuralop_without_odd_leading_axes(space):
    layer = AlignedSpectralConv(3, 2, (4,) * len(space))
    reference = SpectralConv(3, 2, (4,) * len(space))
    reference.load_state_dict(layer.state_dict())
    field = torch.randn(2, 3, *space)
    torch.testing.assert_close(layer(field), reference(field), atol=1e-5, rtol=0)


@pytest.mark.parametrize("axis_count", [1, 2, 3])
def test_periodic_convolution_commutes_with_shift(axis_count):
    layer = Convolution(2, 3, 3, [True] * axis_count, dilation=4)
    field = torch.randn(1, 2, *(3, 5, 6)[:axis_count])
    shifts, axes = [1] * axis_count, list(range(2, 2 + axis_count))
    torch.testing.assert_close(layer(field.roll(shifts, axes)), layer(field).roll(shifts, axes))


def test_upsampling_matches_pixel_shuffle():
    field = torch.randn(2, 12, 3, 4)
    assert torch.equal(
        upsample_by_pixel_shuffle(field, (5, 8)), torch.nn.functional.pixel_shuffle(field, 2)[:, :, :5]
    )


@pytest.mark.parametrize("name", ["fno", "unet"])
@pytest.mark.parametrize("axes, space", [("txc", (17,)), ("tyxc", (7, 10)), ("tzyxc", (5, 6, 7))])
def test_fno_and_unet_learn_on_1d_2d_and_3d_grids(name, axes, space):
    time, *coordinates = np.ogrid[tuple(map(slice, (100, *space)))]
    data = np.sin(0.6 * sum(coordinates) - 0.4 * time)[..., None]
    settings = get_quick_settings(name) | {f"{name}.steps": 60}
    assert bench.run(data, name, axes=axes, k=2, p=3, settings=settings).runs.skill[0] > 0.6


def test_unet_forecast_can_exceed_training_range_for_trend_or_amplified_history():
    task = create_test_task(create_ramp(120, (6, 1)), axes="txc", k=2, p=3)
    model = fit_on_task("unet", task, {"unet.steps": 80, "unet.width": 4, "unet.noise": 0})
    assert abs(model.predict(task.test.past) - task.test.future).max() < 1

    task = create_test_task(create_waves())
    model = fit_on_task("unet", task)
    amplified_past = 5 * task.test.past
    threshold = np.maximum(amplified_past[:, -1:], 2 * task.train.snapshots.max())
    assert (model.predict(amplified_past) > threshold).any()
