"""The six metrics match their definitions, and do not depend on units, grids or batching."""

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics
from synthetic import METRICS, create_ramp, create_waves, get_metrics_row

import bench
from bench.scoring.median import MedianQuery, compute_exact_medians, draw_sample
from bench.scoring.metrics import MetricAccumulator
from forecasters.core import chunks


def compute_metrics(truth, forecast, low, high, batch_size=3):
    """Return the six metrics of `forecast` by scale, variable and horizon."""
    variables = ("a", "b")[: len(low)]
    accumulator = MetricAccumulator(
        variables, np.array(low, float), np.array(high, float), truth.shape, truth.dtype
    )
    batches = [
        (truth[start : start + batch_size], forecast[start : start + batch_size])
        for start in range(0, len(truth), batch_size)
    ]
    for batch in batches:
        accumulator.add_batch(*batch)
    return {
        (row.scale, row.variable, row.horizon): [row.scores[name] for name in METRICS]
        for row in accumulator.compute_rows(lambda: batches)
    }


def compute_reference_metrics(truth, forecast):
    """Return the six metrics from scikit-learn and NumPy, over the values where `truth` is not NaN."""
    is_scored = ~np.isnan(truth)
    truth, forecast = truth[is_scored], forecast[is_scored]
    return [
        sklearn_metrics.mean_squared_error(truth, forecast),
        sklearn_metrics.mean_absolute_error(truth, forecast),
        sklearn_metrics.median_absolute_error(truth, forecast),
        sklearn_metrics.r2_score(truth, forecast),
        np.linalg.norm(truth - forecast) / np.linalg.norm(truth),
        200 * np.mean(abs(truth - forecast) / (abs(truth) + abs(forecast))),
    ]


def test_metrics_match_analytic_values():
    truth = np.array([0, 1, 2, 5], float).reshape(1, 1, 4, 1)
    forecast = np.array([0, 2, 2, 2], float).reshape(1, 1, 4, 1)
    # Errors 0, 1, 0, 3; the truth has mean 2, variance sum 14 and energy 30; the first sMAPE term is 0/0.
    expected = [2.5, 1, 0.5, 1 - 10 / 14, (10 / 30) ** 0.5, 50 * (1 / 3 + 3 / 7)]
    assert compute_metrics(truth, forecast, [0], [5])["physical", "all", "1"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_metrics_match_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    truth = generator.normal([3, -100], [1, 20], (7, 2, 4, 5, 2))
    forecast = truth + generator.normal(0, [0.3, 2], truth.shape)
    truth[generator.random(truth.shape) < 0.1 * seed] = np.nan
    low, high = np.array([0, -150]), np.array([6, -40])
    metrics = compute_metrics(truth, forecast, low, high, batch_size=seed + 1)
    for (scale, variable, horizon), actual in metrics.items():
        fields = np.array([truth, forecast])
        if scale == "minmax":
            fields = (fields - low) / (high - low)
        fields = fields[..., {"all": [0, 1], "a": [0], "b": [1]}[variable]]
        horizon_indices = range(2) if horizon == "mean" else [int(horizon) - 1]
        expected = [compute_reference_metrics(*fields[:, :, index]) for index in horizon_indices]
        assert actual == pytest.approx(np.mean(expected, 0), rel=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_exact_median_matches_numpy_with_ties_and_large_inputs(seed):
    generator = np.random.default_rng(seed)
    max_size = 10 ** (seed % 3 * 2 + 2)
    arrays = []
    for _ in range(3):
        values = generator.exponential(size=generator.integers(0, max_size)).astype(np.float32)
        # No ties, many ties, zeros up to about the median, and only zeros.
        arrays.append([values, values.round(), values * (values > 0.69), values * 0][seed % 4])
    factors = generator.uniform(0.1, 3, 3)
    scaled_arrays = [values * factor for values, factor in zip(arrays, factors, strict=True)]
    samples = [draw_sample(values, 0.05, generator) for values in arrays]
    biased_samples = [2 * sample for sample in samples]  # these miss the median, and so force further passes
    for sample_set in (samples, biased_samples):
        medians = compute_exact_medians([MedianQuery(range(3), factors)], sample_set, lambda: [arrays])
        assert medians == [np.median(np.concatenate(scaled_arrays))]


@pytest.mark.parametrize("k", [1, 4, 10])
def test_persistence_mse_on_ramp_equals_horizon_squared(k):
    results = bench.run(create_ramp(), "persistence", k=k, p=3)
    actual = [
        get_metrics_row(results, "persistence", horizon=horizon).mse for horizon in ("1", "2", "3", "mean")
    ]
    assert actual == pytest.approx([1, 4, 9, 14 / 3])


@pytest.mark.parametrize("side", [8, 16])
def test_mse_of_constant_error_is_independent_of_grid_size(side):
    assert (
        get_metrics_row(
            bench.run(create_ramp(60, (side, side, 1)) / 2, "persistence", p=1), "persistence"
        ).mse
        == 0.25
    )


@pytest.fixture(scope="module")
def noisy_flow():
    return create_waves(dtype=float, noise=0.05)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_relative_metrics_are_independent_of_unit(noisy_flow, factor):
    columns = ["r2", "rrmse", "smape"]
    expected = bench.run(noisy_flow, "pod,dmd").metrics[columns]
    np.testing.assert_allclose(
        bench.run(noisy_flow * factor, "pod,dmd").metrics[columns], expected, rtol=1e-4
    )


def test_mse_scales_quadratically_and_ignores_offset(noisy_flow):
    original_mse, transformed_mse = (
        bench.run(data, "pod,dmd").metrics.query("scale == 'physical'").mse
        for data in (noisy_flow, 1000 + 5 * noisy_flow)
    )
    np.testing.assert_allclose(transformed_mse, 25 * original_mse, rtol=1e-4)


def test_pressure_and_zero_variable_do_not_degrade_velocity_or_dominate_score():
    velocity = create_waves(200, noise=0.01)[..., :1]
    pressure = 101325 + 0.1 * np.sin(create_ramp(200, velocity.shape[1:]))
    velocity_results = bench.run(velocity, "pod,dmd")
    mixed_results = bench.run(np.concatenate([velocity, pressure, 0 * velocity], -1), "pod,dmd")
    for name in ("pod", "dmd"):
        assert (
            get_metrics_row(mixed_results, name, variable="c0").rrmse
            < 1.1 * get_metrics_row(velocity_results, name).rrmse
        )
        assert get_metrics_row(mixed_results, name, variable="c2")[["r2", "rrmse"]].isna().all()
        assert get_metrics_row(mixed_results, name, variable="c2").mse == 0
    stds = [np.std(values[:145], dtype=float) for values in (velocity, pressure)]
    terms = [
        np.sqrt(
            get_metrics_row(mixed_results, "persistence", variable=f"c{column}", horizon=str(horizon)).mse
        )
        / stds[column]
        for column in (0, 1)
        for horizon in range(1, 7)
    ]
    assert mixed_results.runs.set_index("forecaster").score["persistence"] == pytest.approx(np.mean(terms))
    assert "RMSE/std" in repr(mixed_results) and "physical scale" not in repr(mixed_results)


def test_r2_is_undefined_for_constant_variable():
    assert np.isnan(get_metrics_row(bench.run(np.full((60, 3, 4, 2), 0.1), "pod"), "pod").r2)


def test_metrics_are_independent_of_chunk_size_and_scratch_files(noisy_flow, monkeypatch):
    expected = bench.run(noisy_flow, "pod,dmd,linear", noise=0.1).metrics[METRICS]
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 2000)
    monkeypatch.setattr(chunks, "MAX_IN_MEMORY_BYTES", 100)
    np.testing.assert_allclose(
        bench.run(noisy_flow, "pod,dmd,linear", noise=0.1, refit=True).metrics[METRICS], expected, rtol=1e-4
    )
