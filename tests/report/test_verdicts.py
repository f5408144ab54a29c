"""Tests of standings, headlines and physical checks, and that a report neither overwrites nor hides results."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import create_waves

import bench
from forecasters import Forecaster


class ConstantForecaster(Forecaster):
    """A forecaster that predicts the constant `value`, and does not declare that it is deterministic."""

    def __init__(self, value=0.0):
        self.value = value

    def fit(self, train, validation):
        pass

    def predict(self, past):
        return np.full_like(past[:, :6], self.value)


class DeterministicConstantForecaster(ConstantForecaster):
    uses_seed = False


def format_summary(results):
    """Return the text summary of `results` on one line."""
    return " ".join(repr(results).split())


def test_standing_is_behind_if_any_method_is_shown_to_be_better():
    noise = np.random.default_rng(0).standard_normal((6000, 4, 5, 1))
    methods = {
        "leader": ConstantForecaster(),
        "second": DeterministicConstantForecaster(0.2),
        "third": DeterministicConstantForecaster(0.6),
    }
    results = bench.run(noise, methods)
    ranking = results.ranking.set_index("label")
    assert ranking.standing[list(methods)].tolist() == ["best", "untested", "behind"]
    assert 0 < ranking.gap_low["third"] < ranking.gap["third"] < ranking.gap_high["third"]
    summary = format_summary(results)
    assert "second is shown to be better than third" in summary and "--seeds 3" in summary
    assert "third" not in summary.partition("With 95% confidence")[2].partition(".")[0]


def test_headline_distinguishes_a_single_test_trajectory_from_a_short_test_split():
    summary = format_summary(bench.run(create_waves(6000).reshape(6, 1000, 7, 9, 2), "mean", axes="rtyxc"))
    assert "One test run is too few" in summary and "--split" in summary and "too short" not in summary
    assert "test record is too short" in format_summary(bench.run(create_waves(), "mean"))


@pytest.mark.parametrize("names", [("p", "v", "u"), ("T", "Uy", "Ux"), ("rho", "momentum_y", "momentum_x")])
def test_physical_checks_of_a_vector_do_not_depend_on_other_variables(names):
    values = create_waves()
    fields = zip(names, [1e5 + values[..., 0] ** 2, values[..., 1], values[..., 0]], strict=True)
    coordinates = {"y": np.arange(7.0), "x": np.arange(9.0)}
    dataset = xr.Dataset({name: (("time", "y", "x"), field) for name, field in fields}, coordinates)
    columns = ["divergence", "vorticity_error", "energy_error", "low_band_error"]
    actual = bench.run(dataset, "linear").runs[columns]
    expected = bench.run(dataset.drop_vars(names[0]), "linear").runs[columns]
    np.testing.assert_allclose(actual, expected, rtol=1e-6, equal_nan=False)
    assert bench.run(dataset, "linear", vector=False).runs.divergence.isna().all()


@pytest.mark.parametrize(("forecaster", "save_models"), [("linear", False), ("mean", True)])
def test_merge_refuses_to_replace_another_run_in_the_default_directory(forecaster, save_models, cli):
    for name, method in ("a", "mean"), ("b", "analog"):
        bench.run(create_waves(), method, out=name, figures=False)
    assert [cli("report a b --no-figures")[0] for _ in range(2)] == [0, 0]
    bench.run(create_waves(), forecaster, out="reports/latest", figures=False, save_models=save_models)
    original_contents = {path: path.read_bytes() for path in Path("reports/latest").rglob("*.*")}
    status, _, errors = cli("report a b --no-figures")
    assert status == 2 and "--out" in errors
    assert original_contents == {path: path.read_bytes() for path in Path("reports/latest").rglob("*.*")}


def test_captions_name_the_methods_omitted_by_the_show_option(cli):
    bench.run([create_waves(), create_waves(130)], "mean,linear,analog", out="all", figures=False)
    assert cli("report all --show mean --no-figures --out shown")[0] == 0
    paths = [*Path("shown/tables").glob("*.tex"), *Path("shown/tables").glob("*.md")]
    assert len(paths) > 10
    assert all("left out of this comparison: analog, linear." in path.read_text("utf-8") for path in paths)
