"""Fitted models: saving plug-ins, prediction intervals, forecast output formats, and modes."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from synthetic import create_waves

import bench
from forecasters.adapters import PodRegressor

PLUGIN_SOURCE = """
from pathlib import Path

from forecasters import Forecaster

Path(__file__).with_name("imported").touch()

class InsideState(Forecaster):
    depends_on = ()

    def fit(self, train, validation):
        self.state["mean"] = train.future.mean(0)

    def predict(self, past):
        return (self.state["mean"] + past[:, -1:]) / 2

class OutsideState(InsideState):
    depends_on = ()
    gain = 1

    def fit(self, train, validation):
        super().fit(train, validation)
        self.gain = 0.5

    def predict(self, past):
        return self.gain * super().predict(past)
"""
KERNEL_SOURCE = """
from pathlib import Path

from sklearn.kernel_ridge import KernelRidge

from forecasters.adapters import PodRegressor

Path(__file__).with_name("imported").touch()

class Kernel(PodRegressor):
    def regressor(self):
        return KernelRidge(kernel="rbf")
"""
MIXER_SOURCE = """
from torch import nn

from forecasters.network import TorchForecaster

class Mixer(TorchForecaster):
    def build(self, k, p, shape):
        return nn.Conv3d(k, p, 1)
"""


def create_dataset(values):
    time = ("time", 48 + 0.5 * np.arange(len(values)), {"units": "hours since 2020-01-01"})
    variables = {
        name: (("time", "y", "x"), values[..., column], {"units": "m s-1"})
        for column, name in enumerate("uv")
    }
    return xr.Dataset(
        variables, {"time": time, "y": ("y", -np.arange(7.0), {"units": "m"}), "x": np.arange(9) / 4}
    )


def test_plugin_is_saved_only_if_state_holds_its_fit_and_is_imported_only_when_named(cli):
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    Path("kernel.py").write_text(KERNEL_SOURCE)
    Path("mixer.py").write_text(MIXER_SOURCE)
    np.save("w.npy", create_waves())
    names = "plugin.py:InsideState,plugin.py:OutsideState,kernel.py:Kernel,mixer.py:Mixer"
    options = {"figures": False, "save_models": True}
    runs = bench.run(
        "w.npy", names, settings={"Mixer.steps": 8}, out="out", save_forecasts=True, **options
    ).runs
    assert runs.label[runs.notes.str.startswith("not saved")].tolist() == ["OutsideState"]
    first_forecasts = {path.name: xr.load_dataset(path).c1[0] for path in Path("out/forecasts").iterdir()}
    runs = bench.run("w.npy", "plugin.py:InsideState,plugin.py:OutsideState", out="again", **options).runs
    assert runs.cached.all() and runs.notes[1].startswith("not saved")
    assert [path.name for path in Path("again/models").glob("w-*State-*")] == ["w-InsideState-seed0.npz"]
    Path("imported").unlink()
    status, _, errors = cli("forecast out/models/w-InsideState-seed0.npz w.npy --out next.npy")
    assert status == 2 and "--forecaster FILE.py:InsideState" in errors
    models = {"Kernel": bench.load("out/models/w-Kernel-seed0.npz")}
    assert not Path("imported").exists()
    models["InsideState"] = bench.load("out/models/w-InsideState-seed0.npz", "plugin.py:InsideState")
    models["Mixer_steps_8_"] = bench.load("out/models/w-Mixer_steps_8_-seed0.npz", "mixer.py:Mixer")
    for name, model in models.items():
        np.testing.assert_allclose(
            model.predict(create_waves()[None, 92:102])[0, ..., 1],
            first_forecasts[f"w-{name}-seed0.nc"],
            atol=1e-5,
        )


def test_results_fitted_returns_the_same_instance_and_random_forest_round_trips():
    results = bench.run(
        create_waves(),
        {"forest": PodRegressor(RandomForestRegressor(3), 2)},
        out="out",
        figures=False,
        save_models=True,
    )
    fitted_model = results.fitted("forest")
    past = create_waves()[None, :10]
    assert fitted_model.forecaster is results.fitted("forest").forecaster
    reloaded_model = bench.load("out/models/data-forest-seed0.npz")
    assert np.array_equal(reloaded_model.predict(past), fitted_model.predict(past))


def test_pod_regressor_with_non_sklearn_code_is_not_saved():
    model = PodRegressor(make_pipeline(FunctionTransformer(np.nan_to_num), Ridge()), 2)
    results = bench.run(create_waves(), {"pipeline": model}, out="out", figures=False, save_models=True)
    assert "scikit-learn does not define" in results.runs.notes[0] and not results.has_failures


def test_prediction_intervals_have_nominal_coverage_within_and_beyond_p():
    noise_scale = np.linspace(0.2, 2, 9)[:, None]
    values = create_waves(1500) + 0.1 * noise_scale * np.random.default_rng(0).standard_normal(
        (1500, 7, 9, 2)
    )
    results = bench.run(create_dataset(values), "pod,dmd,linear")
    assert results.runs.coverage.between(0.87, 0.93).all()
    assert results.runs.bounds_width[0] < results.runs.bounds_width[2]
    model = results.fitted("pod")
    is_covered = []
    for end in range(1300, 1470, 17):
        forecast = bench.forecast(model, create_dataset(values[:end]), steps=30, interval=0.8)
        truth = values[end : end + 30, ..., 0]
        is_covered.append((forecast.u_low.values <= truth) & (truth <= forecast.u_high.values))
    is_covered = np.array(is_covered)
    for subset in (is_covered[:, :6], is_covered[:, 6:], is_covered[..., 3:6], is_covered[..., 6:]):
        assert 0.74 < subset.mean() < 0.86
    with pytest.raises(bench.InputError, match="lower --steps"):
        bench.forecast(model, create_dataset(values), steps=400, interval=0.8)


def test_forecast_times_continue_the_dataset_in_every_output_format(cli):
    pyvista = pytest.importorskip("pyvista")
    create_dataset(create_waves(200)).to_netcdf("w.nc")
    assert cli("run --dataset w.nc --forecasters dmd --save-models --no-figures --out out")[0] == 0
    for suffix_and_options in ("nc --interval 0.9", "pvd --interval 0.9", "pvd --interval 0.9", "gif"):
        assert (
            cli(f"forecast out/models/w-dmd-seed0.npz w.nc --steps 8 --out next.{suffix_and_options}")[0] == 0
        )
    forecast = xr.load_dataset("next.nc", decode_times=False)
    truth = create_dataset(create_waves(208)).isel(time=slice(200, None))
    xr.testing.assert_allclose(forecast[["u", "v"]].drop_vars("lead"), truth, atol=1e-4)
    units = [array.attrs["units"] for array in (forecast.time, forecast.y, forecast.v_low)]
    assert units == ["hours since 2020-01-01", "m", "m s-1"]
    reader = pyvista.PVDReader("next.pvd")
    assert reader.time_values == truth.time.values.tolist()
    reader.set_active_time_point(5)
    mesh = reader.read()[0]
    expected_at_points = forecast.v_high[5].sel(
        x=xr.DataArray(mesh.points[:, 0]), y=xr.DataArray(mesh.points[:, 1])
    )
    assert np.array_equal(mesh["v_high"], expected_at_points) and Image.open("next.gif").n_frames == 8


def test_modes_match_frequencies_growth_rates_and_energies_of_analytic_waves():
    t, x = np.ogrid[:100:0.25, : 2 * np.pi : 2 * np.pi / 32]
    field = 7 + 2 * np.sin(x - 2 * np.pi * 0.3 * t) + np.exp(-0.01 * t) * np.sin(3 * x - 2 * np.pi * 0.7 * t)
    results = bench.run(
        xr.Dataset({"q": (("time", "x"), field)}, {"time": t.ravel(), "x": x.ravel()}), "pod,dmd", out="out"
    )
    dmd = results.modes("dmd").isel(mode=slice(2))
    pod = results.modes("pod")
    np.testing.assert_allclose([dmd.frequency, dmd.growth_rate], [[0.3, 0.7], [0, -0.01]], atol=1e-5)
    np.testing.assert_allclose(dmd.q[0] / dmd.q[0, 0], np.exp(-1j * x[0]), atol=1e-3)
    np.testing.assert_allclose(abs(dmd.q[0]), 1, rtol=0.01)
    fluctuations = field[:289] - field[:289].mean(0)
    eigenvalues = np.linalg.svd(fluctuations, compute_uv=False) ** 2
    np.testing.assert_allclose(pod.energy[:4], eigenvalues[:4] / eigenvalues.sum(), rtol=1e-4)
    np.testing.assert_allclose(np.square(pod.q).sum("mode"), fluctuations.var(0), rtol=1e-3)
    assert "0.3000" in Path("out/tables/data-dmd-modes.md").read_text()
    assert Path("out/figures/data-dmd-spectrum.png").exists()
