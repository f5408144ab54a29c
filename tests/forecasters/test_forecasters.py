"""The built-in forecasters: agreement with reference implementations, data leakage, saving and lazy imports."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydmd import HODMD
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from synthetic import (
    create_ramp,
    create_test_task,
    create_waves,
    fit_on_task,
    get_metrics_row,
    get_quick_settings,
)

import bench
from forecasters.core.windows import gather_windows
from forecasters.modal.basis import Basis
from forecasters.modal.lagged import LaggedProducts
from forecasters.modal.linear import CoefficientWindows
from forecasters.modal.pod import _create_ridge_evaluator
from forecasters.registry import FORECASTERS

SELF_CONTAINED_NAMES = [name for name, builtin in FORECASTERS.items() if not builtin.is_pretrained]
PERIODIC_NAMES = ("pde", "spectral")


@pytest.mark.parametrize("length", [200, 60])
def test_pod_dmd_and_hybrid_forecast_travelling_waves_to_round_off(length):
    results = bench.run(create_waves(length), "pod,dmd,hybrid")
    assert max(get_metrics_row(results, name).rrmse for name in ("pod", "dmd", "hybrid")) < 3e-6


@pytest.mark.filterwarnings("ignore:Input data condition number")
def test_dmd_matches_pydmd_hodmd():
    t, x = np.ogrid[:100, :30]
    # Each standing wave has a single spatial mode, so only a higher-order DMD can represent it.
    data = 1 + np.sin(0.3 * x) * np.cos(0.4 * t) * 0.995**t + np.cos(0.8 * x) * np.sin(1.1 * t) * 1.002**t
    task = create_test_task(data, axes="tx")
    model = fit_on_task("dmd", task, {"dmd.delays": 3, "dmd.tolerance": 1e-4})
    reference = HODMD(svd_rank=5, svd_rank_extra=3, d=3).fit(data[:72].T)
    curves = model.summary.curves
    eigenvalues = np.array(curves["eigenvalue_real"]) + 1j * np.array(curves["eigenvalue_imag"])
    np.testing.assert_allclose(
        np.sort_complex(eigenvalues.round(5)), np.sort_complex(reference.eigs.round(5)), atol=2e-5
    )
    reference.dmd_time["tend"] = 99
    np.testing.assert_allclose(
        model.predict(task.test.past)[..., 0],
        gather_windows(reference.reconstructed_data.real.T, task.test.origins, 6),
        atol=1e-4,
    )


def test_dmd_amplitudes_come_from_each_window_history():
    data = create_waves(200)
    data[160:] = create_waves(300)[260:]
    task = create_test_task(data)
    model = fit_on_task("dmd", create_test_task(create_waves(200)))
    np.testing.assert_allclose(model.predict(task.test.past), task.test.future, atol=1e-4)


def test_pod_matches_scikit_learn_pca_and_ridge():
    task = create_test_task(create_waves(noise=0.1)[..., :1])
    snapshot_matrix = task.observed_values.reshape(len(task.observed_values), -1).astype(float)
    pca = PCA(4, svd_solver="full").fit(snapshot_matrix[: len(task.train.snapshots)])
    series = pca.transform(snapshot_matrix)
    features = gather_windows(series, task.train.origins - 3, 3).reshape(len(task.train), -1)
    test_features = gather_windows(series, task.test.origins - 3, 3).reshape(len(task.test), -1)
    alpha = 1e-3 * np.mean(series[: len(task.train.snapshots), 0] ** 2) * len(features)
    ridge = Ridge(alpha).fit(
        features, gather_windows(series, task.train.origins, 6).reshape(len(features), -1)
    )
    expected = pca.inverse_transform(ridge.predict(test_features).reshape(-1, 4))
    actual = fit_on_task("pod", task, {"pod.rank": 4, "pod.delays": 3, "pod.ridge": 1e-3}).predict(
        task.test.past
    )
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-4)


def test_pod_shared_factorisation_errors_match_separate_ridge_fits():
    task = create_test_task(create_waves())
    series = np.random.default_rng(0).normal(size=(120, 5)).cumsum(0)
    train = replace(task.train, snapshots=series[:87], inputs=series[:, :0])
    validation = replace(task.validation, snapshots=series, inputs=series[:, :0])
    products = LaggedProducts(train.snapshots, train.origins)
    evaluate_ridge = _create_ridge_evaluator(CoefficientWindows(train, validation), products, 2, [1, 3, 5])
    for trial in evaluate_ridge(0.01):
        features = train.past[:, -2:, : trial.rank].reshape(len(train), -1)
        targets = train.future[..., : trial.rank].reshape(len(train), -1)
        validation_features = validation.past[:, -2:, : trial.rank].reshape(len(validation), -1)
        ridge = Ridge(0.01 * np.mean(series[:87, 0] ** 2) * len(train)).fit(features, targets)
        error = validation.future.copy()
        error[..., : trial.rank] -= ridge.predict(validation_features).reshape(len(validation), 6, -1)
        assert trial.error == pytest.approx(np.square(error).sum())


def test_randomised_pod_reconstruction_error_matches_exact_svd():
    generator = np.random.default_rng(0)
    data = (generator.normal(size=(500, 80)) * 0.85 ** np.arange(80)) @ generator.normal(size=(80, 150))
    train = create_test_task(data, axes="tn").train
    basis = Basis.from_windows(train, 20)
    snapshot_matrix = train.snapshots[..., 0]
    singular_values = np.linalg.svd(snapshot_matrix - snapshot_matrix.mean(0), compute_uv=False)
    actual_error = np.linalg.norm(basis.decode(basis.encode(train.snapshots)) - train.snapshots)
    assert actual_error == pytest.approx(np.linalg.norm(singular_values[20:]), rel=1e-3)


def test_forecasters_have_no_positive_r2_on_white_noise():
    noise = np.random.default_rng(0).normal(size=(300, 15, 16, 2)).astype(np.float32)
    results = bench.run(noise, "cnn,pod,dmd,hybrid", settings={"cnn.steps": 400, "hybrid.steps": 32})
    for name in ("cnn", "pod", "dmd", "hybrid"):
        assert -0.2 < get_metrics_row(results, name).r2 < 0.01


def test_dmd_is_flagged_as_diverged_only_when_overfitted():
    data = create_waves(200, noise=0.05)
    options = {"p": 50, "split": (100, 50, 50)}
    overfitted = bench.run(
        data, "dmd", settings={"dmd.rank": 10, "dmd.delays": 9, "dmd.tolerance": 0}, **options
    )
    assert overfitted.runs.diverged.tolist() == [True, False] and "diverged" in repr(overfitted)
    default = bench.run(data, "dmd", **options)
    assert not default.runs.diverged.any() and get_metrics_row(default, "dmd").rrmse < 0.1


@pytest.mark.parametrize("name", SELF_CONTAINED_NAMES)
def test_fitted_state_is_independent_of_test_snapshots(name):
    data = create_waves(120, 4, 5, noise=0.05)
    data[3, 2, 2], data[:2, 1, 1] = np.nan, np.nan
    if name in PERIODIC_NAMES:
        t, y, x = np.ogrid[:120, :8, :9]
        data = (np.sin(2 * np.pi * (y / 8 + x / 9) - 0.3 * t))[..., None]
    perturbed_data = data.copy()
    perturbed_data[102:] *= 1000
    first, second = (
        fit_on_task(name, create_test_task(values, noise=0.01)) for values in (data, perturbed_data)
    )
    assert first.summary.chosen == second.summary.chosen and first.state.keys() == second.state.keys()
    assert first.state and all(np.array_equal(first.state[key], second.state[key]) for key in first.state)


@pytest.mark.parametrize("name", SELF_CONTAINED_NAMES)
def test_builtin_forecaster_passes_bench_check(name, cli):
    status, output, _ = cli(
        "check", name, *(f"--set {key}={value}" for key, value in get_quick_settings(name).items())
    )
    assert status == 0 and output.count("ok ") == 7, output


@pytest.mark.parametrize(("k", "p"), [(1, 1), (5, 20), (20, 3)])
def test_builtin_forecasters_fit_and_reload_for_any_k_and_p_on_small_grid(k, p, tmp_path):
    data = create_waves(160, 7, 15, noise=0.02)
    names = [name for name in SELF_CONTAINED_NAMES if name not in PERIODIC_NAMES]
    results = bench.run(
        data,
        names,
        settings=get_quick_settings(*names),
        k=k,
        p=p,
        out=tmp_path,
        figures=False,
        save_models=True,
        calibrate=False,
    )
    runs = results.runs.set_index("forecaster")
    task = create_test_task(data, k=k, p=p)
    assert (runs.status.drop("linear") == "ok").all(), runs.reason
    assert runs.status["linear"] == "ok" if k > 1 else "-k 2" in runs.reason["linear"]
    assert "pooling is skipped" in runs.notes["cnn"]
    assert get_metrics_row(results, "pod", horizon="1").rrmse < 0.05
    paths = list(tmp_path.glob("models/*.npz"))
    assert len(paths) == (runs.status == "ok").sum()
    for model in map(bench.load, paths):
        mse = np.square(model.predict(task.test.past) - task.test.future).mean(dtype=float)
        assert mse == pytest.approx(get_metrics_row(results, model.name).mse, rel=1e-5)


def test_linear_mean_and_analog_baselines_have_expected_errors():
    results = bench.run(create_ramp(100), "linear,mean", p=1)
    assert get_metrics_row(results, "linear").mse == 0
    assert get_metrics_row(results, "mean").mae == pytest.approx(np.mean(np.arange(85, 100)) - 35.5)
    periodic_data = np.tile(np.random.default_rng(0).normal(size=(13, 4, 5, 1)), (10, 1, 1, 1))
    assert get_metrics_row(bench.run(periodic_data, "analog", strides=(13, 1, 1)), "analog").mse == 0


def test_pod_run_imports_no_unused_library():
    script = (
        "import sys, forecasters.modal.pod; assert 'bench' not in sys.modules; import bench, numpy;"
        "bench.run(numpy.ones((60, 3, 3, 1)), 'pod'); assert not {'torch', 'pydmd', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cached_run_imports_no_forecasting_or_plotting_library():
    np.save("flow.npy", create_waves())
    options = {"settings": {"cnn.steps": 4}, "device": "cpu" if shutil.which("nvidia-smi") else "auto"}
    script = f"import sys, bench; bench.run('flow.npy', 'cnn,dmd,pod', out=%r, **{options})"
    subprocess.run([sys.executable, "-c", script % "first"], check=True)
    import_assertion = "; assert not {'torch', 'pydmd', 'sklearn', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script % "second" + import_assertion], check=True)
    first_figures = {path.name: path.read_bytes() for path in Path("first").glob("figures/*")}
    second_figures = {path.name: path.read_bytes() for path in Path("second").glob("figures/*")}
    assert first_figures and first_figures == second_figures


@pytest.mark.parametrize("stride", [1, 2, 5])
def test_lagged_products_match_direct_sums_with_missing_origins(stride):
    generator = np.random.default_rng(stride)
    series = generator.normal(size=(200, 6))
    origins = np.delete(np.arange(4, 190, stride), [3, 4, 20])
    products = LaggedProducts(series, origins)
    for column_count, shifts in zip((6, 4), generator.integers(-4, 6, (2, 30, 2)), strict=True):
        columns = series[:, :column_count]
        for first_shift, second_shift in shifts:
            expected = columns[origins + first_shift].T @ columns[origins + second_shift]
            actual = products.sum_products(first_shift, second_shift, column_count)
            np.testing.assert_allclose(actual, expected, atol=1e-10)
