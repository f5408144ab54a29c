"""Known inputs: reading them, passing them to forecasters, and their effect on the error for a driven system."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from scipy.io import savemat
from sklearn.linear_model import Ridge
from synthetic import create_waves, read_test_dataset
from torch import nn

import bench
from forecasters import Forecaster
from forecasters.adapters import PodRegressor
from forecasters.network import TorchForecaster


def create_driven_dataset(length=500):
    """Return a stable linear system of four states, observed on a 6×8 grid as `q`, with random inputs `a` and `b`."""
    generator = np.random.default_rng(0)
    operator = 0.8 * np.linalg.qr(generator.normal(size=(4, 4)))[0]
    input_matrix = generator.normal(size=(4, 2))
    inputs = generator.normal(size=(length, 2))
    states = np.zeros((length, 4))
    for time in range(1, length):
        states[time] = operator @ states[time - 1] + input_matrix @ [inputs[time - 1, 0], inputs[time, 1]]
    field = (states @ generator.normal(size=(4, 48))).reshape(length, 6, 8)
    return xr.Dataset(
        {"q": (("time", "y", "x"), field), "a": ("time", 5 + inputs[:, 0]), "b": ("time", inputs[:, 1])}
    )


class DenseModule(nn.Module):
    def __init__(self, k, p, shape, input_count):
        super().__init__()
        self.layer = nn.Linear(np.prod(shape) + (k + p) * input_count, p * np.prod(shape))
        self.output_shape = (p, *shape)

    def forward(self, past, *inputs):
        features = torch.cat([tensor.flatten(1) for tensor in (past[:, -1], *inputs)], 1)
        return self.layer(features).unflatten(1, self.output_shape)


class DenseForecaster(TorchForecaster):
    def build(self, k, p, shape, inputs):
        return DenseModule(k, p, shape, inputs)


def test_inputs_reduce_linear_forecaster_error_tenfold():
    methods = {
        "pod": "pod",
        "dmd": "dmd",
        "hybrid": "hybrid",
        "ridge": PodRegressor(Ridge(1e-6), 4),
        "net": DenseForecaster(600, 32, 0.03),
    }
    options = {"settings": {"hybrid.steps": 8}, "k": 3, "p": 4}
    scores_without_inputs = bench.run(create_driven_dataset(), methods, inputs=None, **options).runs.score[:5]
    scores_with_inputs = bench.run(create_driven_dataset(), methods, inputs="a,b", **options).runs.score[:5]
    assert (scores_with_inputs < scores_without_inputs / 10).all()


@pytest.mark.parametrize(
    ("name", "size_setting"), [("pod-lstm", "hidden"), ("fno", "width"), ("hybrid", "width")]
)
def test_networks_learn_nonlinear_input_response(name, size_setting):
    pytest.importorskip("neuralop")
    data = create_driven_dataset(300)
    data["q"] = 0.1 * data.q + abs(data.b)
    options = {
        "settings": {f"{name}.steps": 250, f"{name}.{size_setting}": 16},
        "k": 2 if name == "pod-lstm" else 1,
        "p": 1,
    }
    network_score, linear_score, _ = bench.run(data, [name, "pod"], inputs="b", **options).runs.score
    assert network_score < 0.6 * linear_score


def test_forecaster_without_inputs_parameter_receives_none_and_is_noted():
    class NoInputs(Forecaster):
        def fit(self, train, validation):
            assert train.inputs is None and not train.layout.inputs

        def predict(self, inputs):  # the first parameter is the history, whatever its name
            return inputs[:, -6:]

    results = bench.run(create_driven_dataset(), NoInputs(), inputs="a")
    assert not results.has_failures and "NoInputs: it takes no inputs" in repr(results)


def test_rollout_and_forecast_use_and_require_future_inputs(cli):
    dataset = create_driven_dataset(520)
    dataset.isel(time=slice(500)).to_netcdf("past.nc")
    command = "run --dataset past.nc --inputs a,b --forecasters dmd --rollout 20 --save-models --no-figures --out out"
    assert cli(command)[0] == 0
    assert bench.read_results("out").runs.valid_steps[0] == 20
    assert bench.verify("out")
    forecast_command = "forecast out/models/past-dmd-seed0.npz past.nc --steps 20 --out next.npy"
    status, _, stderr = cli(forecast_command)
    assert status == 2 and "--future a=" in stderr
    np.savetxt("a.txt", dataset.a[500:])
    future_b = ",".join(map(str, dataset.b.values[500:]))
    assert cli(forecast_command, f"--future a=a.txt --future b={future_b}")[0] == 0
    np.testing.assert_allclose(np.load("next.npy")[..., 0], dataset.q[500:], atol=1e-3)


def test_constant_trajectory_input_needs_no_future_values():
    for number in (1, 2, 3, 5, 4):
        np.savez(f"run{number}.npz", q=create_waves(60)[..., 0] + number, re=100 * number)
    results = bench.run("run*.npz", "pod", axes="tyx", inputs="re")
    assert np.array_equal(
        read_test_dataset("run*.npz", axes="tyx", inputs="re").inputs[::60, 0], [100, 200, 300, 400, 500]
    )
    np.testing.assert_allclose(
        bench.forecast(results.fitted("pod"), "run3.npz").q, create_waves(66)[60:, ..., 0] + 3, atol=1e-3
    )


def test_inputs_are_read_from_columns_vectors_and_attributes_and_excluded_from_variables():
    field = create_waves(12)[..., 0].astype(float)
    signal = np.cos(np.arange(12))
    savemat("f.mat", {"q": field, "a": signal, "re": 7})
    xr.Dataset({"q": (("time", "y", "x"), field), "a": ("time", signal)}, attrs={"re": 7}).to_netcdf("f.nc")
    Path("tables").mkdir()
    for step in range(12):
        columns = np.broadcast_arrays(*np.indices((7, 9)), field[step], signal[step], 7)
        rows = np.stack(columns, -1).reshape(-1, 5)
        np.savetxt(f"tables/{step}.csv", rows, delimiter=",", header="y,x,q,a,re", comments="")
    for path, axes in (("f.mat", "tyx"), ("f.nc", None), ("tables", None)):
        dataset = read_test_dataset(path, axes=axes, inputs="re,a", skip=2, every=3)
        np.testing.assert_allclose(dataset.values[..., 0], field[2::3])
        np.testing.assert_allclose(dataset.inputs, np.column_stack([[7] * 4, signal[2::3]]))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("c", "no such scalar"),
        ("w", "one finite number"),
        ("with_nan", "one finite number"),
        ("x", "shape 8"),
    ],
)
def test_input_that_is_not_a_finite_scalar_is_rejected(name, message):
    data = create_driven_dataset(20)
    with pytest.raises(bench.InputError, match=message):
        read_test_dataset(
            data.assign(w=data.q * 2, with_nan=data.a.where(data.a > 5), x=np.arange(8.0)), inputs=name
        )
