"""A validation or test data set may not share snapshots with another split."""

import numpy as np
import pytest
from synthetic import create_waves

import bench

NOISE_FLOW = np.random.default_rng(0).standard_normal((400, 4, 5, 1))
SMOOTH_FLOW = create_waves(400, dtype=float)


def create_periodic_flow(times, period=20):
    time, y, x = np.ix_(times, range(4), range(5))
    return np.sin(2 * np.pi * (time / period + x / 5) + y)[..., None]


def test_overlap_through_glob_pattern_is_rejected_with_file_name(cli):
    for index in range(3):
        np.save(f"re{index}.npy", create_periodic_flow(np.arange(100), 20 + 5 * index))
    status, _, errors = cli("run --dataset re*.npy --test re1.npy --axes tyxc --forecasters mean")
    assert status == 2 and "re1.npy" in errors


@pytest.mark.parametrize(
    "values", [NOISE_FLOW, SMOOTH_FLOW, 101325 + 10 * SMOOTH_FLOW, NOISE_FLOW[:, :1, :1]]
)
@pytest.mark.parametrize(
    "select_snapshots",
    [
        lambda values: values[:200].copy(),
        lambda values: values[50:90].astype(np.float32),
        lambda values: values[195:],
        lambda values: values[:200:3],
        lambda values: values[150:100:-1],
        lambda values: values[100:160].round(6),
    ],
)
def test_overlap_with_copy_or_slice_is_rejected(values, select_snapshots):
    with pytest.raises(bench.InputError, match=r"test data set test shares \d+ snapshots with data"):
        bench.run(values[:200], "mean", test=select_snapshots(values), axes="tyxc")


def test_overlap_of_one_snapshot_is_rejected_with_both_indices():
    test = NOISE_FLOW[200:].copy()
    test[70] = NOISE_FLOW[33]
    with pytest.raises(bench.InputError, match="snapshot 70 is snapshot 33"):
        bench.run(NOISE_FLOW[:200], "mean", test=test)


@pytest.mark.parametrize(
    ("validation", "split_name"), [(np.s_[180:260], "validation"), (np.s_[250:320], "test")]
)
def test_overlap_with_validation_dataset_is_rejected(validation, split_name):
    with pytest.raises(bench.InputError, match=f"the {split_name} data set"):
        bench.run(NOISE_FLOW[:200], "mean", validation=NOISE_FLOW[validation], test=NOISE_FLOW[300:])


DISJOINT_PAIRS = {
    "continuation": (SMOOTH_FLOW[:200], SMOOTH_FLOW[200:]),
    "restart from the last state": (NOISE_FLOW[:200], NOISE_FLOW[199:]),
    "same initial states": (NOISE_FLOW[:200], np.concatenate([NOISE_FLOW[:3], NOISE_FLOW[200:]])),
    "periodic": (create_periodic_flow(np.arange(200)), create_periodic_flow(np.arange(200, 400))),
    "one and a half periods": (
        create_periodic_flow(np.arange(90), 60),
        create_periodic_flow(np.arange(90, 150), 60),
    ),
    "tiled": (np.tile(NOISE_FLOW[:25], (8, 1, 1, 1)), np.tile(NOISE_FLOW[:25], (2, 1, 1, 1))),
    "same steady state": tuple(
        NOISE_FLOW[0] + NOISE_FLOW[index] * 0.8 ** np.arange(200).reshape(-1, 1, 1, 1) for index in (1, 2)
    ),
    "scalar series": tuple(
        np.random.default_rng(seed).normal(size=(9000, 1, 1, 1)).astype("f4") for seed in (1, 2)
    ),
}


@pytest.mark.parametrize("name", DISJOINT_PAIRS)
def test_overlap_check_accepts_recurring_flows_and_common_initial_states(name):
    training, test = DISJOINT_PAIRS[name]
    runs = bench.run(training, "mean", test=test, axes="tyxc").runs
    assert runs.windows.tolist() == [len(test) - 15] * 2
