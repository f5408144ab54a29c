"""Missing values, outliers and constant variables must not decide a fit or a ranking."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from synthetic import create_ramp, create_test_task, create_waves, fit_on_task

from bench.data.config import DatasetConfig
from bench.data.dataset import load_dataset
from bench.data.description import describe_unsplit_suspects, describe_windows
from bench.data.outlier_check import check_outliers
from bench.data.preprocessing.outliers import Outlier, find_suspects, format_outliers
from bench.support.errors import InputError
from forecasters.adapters import PodRegressor
from forecasters.baselines.autoregression import Ar

FLOW = create_waves(400, noise=0.01)
"""A flow whose training split ends at snapshot 289, and whose validation split ends at 340."""


def create_masked_task(data, outliers="mask", **options):
    return create_test_task(data, outliers=outliers, **options)


def replace_values(index, value, data=FLOW):
    data = data.copy()
    data[index] = value
    return data


def create_dropouts(fraction, end=None):
    missing_mask = np.random.default_rng(1).random(FLOW.shape[:-1]) < fraction
    missing_mask[end or len(missing_mask) :] = False
    return replace_values(missing_mask, np.nan)


def compute_test_rmse(name, data, **options):
    task = create_masked_task(data, **options)
    difference = fit_on_task(name, task).predict(task.test.past) - task.get_truth(task.test.origins)
    return np.sqrt(np.nanmean(np.square(difference[..., :2])))


DEGRADED_FLOWS = {
    "ten in training": replace_values(np.s_[100:110], np.nan),
    "ten in validation": replace_values(np.s_[300:310], np.nan),
    "ten just before the test": replace_values(np.s_[329:339], np.nan),
    "every twelfth": replace_values(np.s_[5:320:12], np.nan),
    "one variable": replace_values(np.s_[[50, 51, 305], ..., 1], np.nan),
    "spikes": replace_values(np.s_[[100, 310], 3, 4], 1000),
    "dropouts": create_dropouts(0.05, 289),
}


@pytest.mark.parametrize("name", ["pod", "dmd"])
@pytest.mark.parametrize("degradation", DEGRADED_FLOWS)
def test_missing_values_and_spikes_before_test_split_barely_change_error(name, degradation):
    assert compute_test_rmse(name, DEGRADED_FLOWS[degradation]) < 1.3 * compute_test_rmse(name, FLOW)


def test_missing_snapshots_remove_training_windows_but_no_test_windows():
    clean_task = create_masked_task(FLOW)
    task = create_masked_task(replace_values(np.s_[[100, 370]], np.nan))
    assert np.setdiff1d(clean_task.train.origins, task.train.origins).tolist() == list(range(95, 111))
    assert np.array_equal(clean_task.test.origins, task.test.origins)
    assert task.dataset.intermittent_missing_count == 2 * FLOW[0].size and clean_task.train.filled is None


def test_missing_targets_in_every_validation_window_raise_input_error():
    with pytest.raises(InputError, match=r"every validation window.*snapshot 290, 295"):
        create_masked_task(replace_values(np.s_[290:340:5], np.nan))


def test_statistics_exclude_imputed_values():
    data = create_dropouts(0.2)
    task = create_masked_task(data)
    mean = np.nanmean(data[:289].astype(float), 0)
    assert len(task.train) == 274 and np.array_equal(task.train.filled, np.isnan(data[:289]))
    np.testing.assert_allclose(task.statistics.mean_field, mean, atol=1e-12)
    np.testing.assert_allclose(fit_on_task("mean", task).predict(task.test.past)[0, 0], mean, atol=1e-6)


@pytest.mark.parametrize("name", ["hybrid", "cnn", "mean"])
def test_imputed_target_does_not_affect_fit(name):
    task = create_masked_task(replace_values(np.s_[339, 2, 2], np.nan, create_dropouts(0.05))[:, :4, :4])
    # The last validation snapshot is a target, and in no history.
    altered_validation = replace(
        task.validation, snapshots=replace_values(np.s_[339, 2, 2], 50, task.validation.snapshots)
    )
    first, second = fit_on_task(name, task), fit_on_task(name, replace(task, validation=altered_validation))
    assert all(np.array_equal(first.state[key], second.state[key]) for key in first.state)
    assert first.summary.curves == second.summary.curves


def test_imputed_target_is_excluded_from_autoregression():
    task = create_masked_task(replace_values(np.s_[288, 2, 2], np.nan, create_dropouts(0.05)))
    first, second = (Ar("cell", 3, 1e-3, True) for _ in range(2))
    first.fit(task.train, task.validation)
    train, validation = (
        replace(windows, snapshots=replace_values(np.s_[288, 2, 2], 50, windows.snapshots))
        for windows in (task.train, task.validation)
    )
    second.fit(train, validation)
    assert np.array_equal(first.state["weights"], second.state["weights"])


def test_imputation_adds_change_of_neighbouring_cells():
    assert (
        create_masked_task(replace_values(np.s_[50, 1, 1], np.nan, create_ramp())).observed_values[
            50, 1, 1, 0
        ]
        == 50
    )


def test_imputation_is_independent_of_later_snapshots():
    data = replace_values(np.s_[200:210], np.nan, create_dropouts(0.05))
    data[0] = FLOW[0]
    altered_data = replace_values(np.s_[210:], 3 * data[210:], data)
    assert np.array_equal(
        create_masked_task(data).observed_values[:210], create_masked_task(altered_data).observed_values[:210]
    )


@pytest.mark.parametrize("times", [[0], [100], [100, 101], [339], [340], [399]])
@pytest.mark.parametrize("space", [(63,), (7, 9), (7, 3, 3)])
def test_spike_of_ten_standard_deviations_is_masked_and_located(times, space):
    data = 300 + 1e-2 * FLOW.reshape(400, *space, 2)
    cell_index = (2,) * len(space)
    data[(times, *cell_index, 0)] += 10 * data[..., 0].std()
    task = create_masked_task(data, axes="t" + "zyx"[-len(space) :] + "c", variables="u,v")
    assert task.masked_outliers.outliers == tuple(Outlier(time, cell_index, "u") for time in times)
    assert (
        task.dataset.intermittent_missing_count
        == len(times)
        == np.isnan(task.get_truth(np.arange(400), 1)).sum()
    )


def test_spike_cluster_is_masked_among_missing_values_and_masked_cells():
    data = replace_values(np.s_[:, 0, :3], np.nan, create_dropouts(0.05))
    data[120, 1:3, 2:4, 1] = -40
    assert [
        (outlier.snapshot, outlier.cell_index)
        for outlier in create_masked_task(data).masked_outliers.outliers
    ] == [(120, (y, x)) for y in (1, 2) for x in (2, 3)]


def test_spike_is_detected_on_scattered_points():
    config = DatasetConfig(axes="tnc")
    dataset = load_dataset(config, replace_values(np.s_[70, 5, 0], 20, FLOW.reshape(400, 63, 2)))
    layout = replace(dataset.layout, points=np.argwhere(np.ones((7, 9))).astype(float))
    assert find_suspects(replace(dataset, layout=layout)).outliers == (Outlier(70, (5,), "c0"),)


@pytest.mark.parametrize("time", [27, 339, 399])
@pytest.mark.parametrize(
    "corrupt_snapshot",
    [0, 5 * FLOW[27], 1e20 * FLOW[27], np.random.default_rng(0).normal(0, 5, FLOW.shape[1:])],
)
def test_corrupt_snapshot_is_masked_entirely(time, corrupt_snapshot):
    assert create_masked_task(replace_values(time, corrupt_snapshot)).masked_outliers.outliers == (
        Outlier(time, None, None),
    )


def create_extreme_flows():
    generator = np.random.default_rng(0)
    t, y, x = np.ogrid[:400, :7, :9]
    burst = 30 * np.exp(-((t - 370) ** 2 + (y - 3) ** 2 + (x - 4) ** 2) / 2)
    phase = (np.arange(60) - 2.5 * t[..., 0]) % 60
    return {
        "burst": FLOW + burst[..., None],
        "shock": (phase / 60)[:, None, :, None],
        "thin pulse": ((phase < 2) + generator.normal(0, 0.01, phase.shape))[:, None, :, None],
        "white noise": generator.normal(size=FLOW.shape),
        "heavy tails": generator.standard_t(3, FLOW.shape),
        "start from rest": replace_values(0, 0),
        "standing wave": (np.sin(np.pi * t / 4).round(9) * np.cos(x + y))[..., None],
    }


@pytest.mark.parametrize("name", create_extreme_flows())
def test_outlier_detection_ignores_physical_extremes(name):
    assert create_masked_task(create_extreme_flows()[name], axes="tyxc").masked_outliers.outliers == ()


def test_outlier_detection_ignores_jumps_between_trajectories():
    trajectories = np.array([FLOW[:40] + 100 * index for index in range(7)])
    assert create_masked_task(trajectories, axes="rtyxc").masked_outliers.outliers == ()


def test_outlier_detection_in_validation_is_independent_of_test_split():
    data = replace_values(np.s_[339, 3, 4, 0], 30)
    first, second = (
        create_masked_task(data),
        create_masked_task(replace_values(np.s_[340:, 3, 4, 0], 30, data)),
    )
    assert (
        first.masked_outliers.outliers == second.masked_outliers.outliers[:1] == (Outlier(339, (3, 4), "c0"),)
    )
    assert np.array_equal(first.validation.snapshots, second.validation.snapshots)


def test_outlier_mode_changes_task_key_only_if_dataset_has_outliers():
    flow_with_spikes = DEGRADED_FLOWS["spikes"]
    unmasked_task = create_masked_task(flow_with_spikes, outliers="keep")
    assert (
        unmasked_task.masked_outliers.outliers == ()
        and unmasked_task.observed_values.max() == 1000
        and unmasked_task.key != create_masked_task(flow_with_spikes).key
    )
    assert create_masked_task(FLOW, outliers="keep").key == create_masked_task(FLOW).key


def test_outlier_description_lists_first_locations():
    task = create_masked_task(DEGRADED_FLOWS["spikes"])
    assert "c0 at [3, 4] in snapshot 100" in "".join(describe_windows(task, check_outliers(task)))
    assert format_outliers([Outlier(27, None, None)], 9).startswith("all of snapshot 27; and 8 more")
    short_dataset = load_dataset(DatasetConfig(), replace_values(12, 1e6 * FLOW[12], FLOW[:20]))
    assert "all of snapshot 12 " in describe_unsplit_suspects(short_dataset, DatasetConfig())[0]


NOISE = np.random.default_rng(2).standard_normal(FLOW[..., :1].shape).astype(np.float32)


@pytest.mark.parametrize("names", ["u,v,w", None])
@pytest.mark.parametrize("third_variable", [1e-17 * NOISE, 1 + 1e-7 * NOISE, NOISE[:1] + 0 * NOISE])
def test_round_off_or_constant_variable_is_unranked_and_does_not_affect_fit(third_variable, names):
    data = np.concatenate([FLOW, third_variable], -1)
    task = create_masked_task(data, variables=names)
    assert (
        task.ranked_mask.tolist() == [True, True, False]
        and not np.ptp(task.observed_values[..., 2], axis=0).any()
    )
    assert compute_test_rmse("pod", data, variables=names) == pytest.approx(
        compute_test_rmse("pod", FLOW), rel=1e-3
    )


@pytest.mark.parametrize("third_variable", [1e-12 * FLOW[..., 1:], 1e-12 * (5 + NOISE)])
def test_variable_in_tiny_units_is_ranked(third_variable):
    assert create_masked_task(np.concatenate([300 + FLOW, third_variable], -1)).ranked_mask.all()


def test_steady_dataset_ranks_every_variable_and_dmd_is_exact():
    steady_flow = FLOW[:1] + 0 * FLOW
    assert create_masked_task(steady_flow).ranked_mask.all() and compute_test_rmse("dmd", steady_flow) == 0


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    "wrap_estimator", [lambda model: model, lambda model: make_pipeline(StandardScaler(), model)]
)
def test_pod_regressor_fits_one_model_for_multi_output_estimator(wrap_estimator):
    task = create_masked_task(FLOW)
    mlp_adapter, svr_adapter = (
        PodRegressor(wrap_estimator(model), rank=2) for model in (MLPRegressor(max_iter=2), SVR())
    )
    for adapter in (mlp_adapter, svr_adapter):
        adapter.fit(task.train, task.validation)
    assert type(mlp_adapter.model) is type(mlp_adapter.estimator) and not mlp_adapter.summary.notes
    assert "12 models were fitted" in svr_adapter.summary.notes[0]


@pytest.mark.parametrize("name", ["pod", "dmd", "analog", "pod-lstm"])
def test_fitted_state_with_missing_values_and_outliers_is_independent_of_test_split(name):
    data = replace_values(np.s_[[100, 338], 3, 4], 1000, create_dropouts(0.05))
    data[[200, 300]] = 0
    first = fit_on_task(name, create_masked_task(data))
    second = fit_on_task(name, create_masked_task(replace_values(np.s_[340:], 1000 * data[340:], data)))
    assert all(np.array_equal(first.state[key], second.state[key]) for key in first.state)


def test_round_off_removal_keeps_component_that_grows_later():
    third_variable = replace_values(np.s_[350:], FLOW[350:, ..., 1:], 1e-17 + 1e-20 * NOISE)
    task = create_masked_task(np.concatenate([FLOW, third_variable], -1), "check", variables="u,v,w")
    assert not task.observed_values[:350, ..., 2].any() and np.array_equal(
        task.observed_values[350:, ..., 2:], third_variable[350:]
    )
