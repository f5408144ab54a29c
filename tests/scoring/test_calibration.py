"""Prediction intervals are calibrated on windows that no fit has used."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import bench
from forecasters import Forecaster


def create_autoregression(seed, snapshot_count):
    generator = np.random.default_rng(seed)
    coefficients = lfilter([0.6], [1, -0.8], generator.normal(size=(snapshot_count + 50, 3)), axis=0)[50:]
    return (coefficients @ generator.normal(size=(3, 12))).reshape(snapshot_count, 3, 4, 1)


class Memoriser(Forecaster):
    """Forecasts every window that was passed to `fit` exactly, and zero for any other."""

    def fit(self, train, validation):
        self.zero_forecast = 0 * train.future[0]
        self.futures = {}
        for windows in (train, validation):
            for past, future in zip(windows.past, windows.future, strict=True):
                self.futures[past.tobytes()] = future

    def predict(self, past):
        return np.array([self.futures.get(history.tobytes(), self.zero_forecast) for history in past])


def test_conformal_coverage_holds_if_forecaster_memorises_validation_windows():
    coverages = [
        bench.run(create_autoregression(seed, 1500), Memoriser()).runs.coverage[0] for seed in range(6)
    ]
    assert 0.87 < np.mean(coverages) < 0.94


def test_conformal_calibration_on_short_dataset_refits_without_validation_split():
    coverages = []
    for seed in range(6):
        values = create_autoregression(seed, 2000)
        fitted_model = bench.run(values[:300], Memoriser()).fitted("Memoriser")
        forecast = bench.forecast(fitted_model, values[:400], interval=0.9)
        coverages.append((abs(values[400:, None, ..., 0]) <= forecast.c0_high.values).mean())
    assert 0.87 < np.mean(coverages) < 0.97


def test_conformal_intervals_are_omitted_and_reported_for_too_few_windows():
    values = create_autoregression(0, 60)
    results = bench.run(values, "pod,mean", out="out", figures=False)
    assert results.runs.coverage.isna().all() and not list(Path("out/tables").glob("*bounds*"))
    assert "too few windows to calibrate" in Path("out/report.md").read_text("utf-8")
    with pytest.raises(bench.InputError, match="too few validation windows"):
        bench.forecast(results.fitted("pod"), values, interval=0.9)


@pytest.mark.parametrize(("calibrate", "expected_sizes"), [(True, [119, 1208]), (False, [186, 1275])])
def test_calibration_snapshots_are_withheld_from_fit_unless_disabled(calibrate, expected_sizes):
    validation_sizes = []

    class Recorder(Memoriser):
        def fit(self, train, validation):
            validation_sizes.extend([len(validation), len(validation.snapshots)])
            super().fit(train, validation)

    results = bench.run(create_autoregression(0, 1500), Recorder(), calibrate=calibrate)
    assert validation_sizes == expected_sizes and results.runs.coverage.notna().all() == calibrate
    assert "too few" not in repr(results)
