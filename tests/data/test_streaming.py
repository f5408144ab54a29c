"""Snapshots that stay in their files give the results of snapshots in memory, and are never copied whole."""

import h5py
import numpy as np
import pandas as pd
import pytest
from synthetic import create_waves, get_quick_settings

import bench
from forecasters import Forecaster
from forecasters.core import chunks, streaming

VALUES = np.random.default_rng(0).random((23, 4, 5, 2), np.float32)
TIMES = np.array([[7, 2, 22], [2, 3, -1]])


@pytest.mark.parametrize("max_slice_bytes", [0, 10**6])
@pytest.mark.parametrize(
    "index",
    [
        5,
        (-1, ..., 0),
        slice(3, 19),
        slice(4, 4),
        slice(None, None, -3),
        (slice(2, None, 2), ..., 1),
        (..., 0),
        (slice(None), np.array([3, 0])),
        (slice(None), np.array([3, 0]), slice(None), np.array([0, 1])),
        TIMES,
        [4, 4, 1],
        (TIMES, 2),
        (TIMES[..., None], np.array([0, 3]), 1),
        (TIMES, slice(1, 3), np.array([0, 4, 2])),
        VALUES[:, 0, 0, 0] > 0.5,
        None,
    ],
)
def test_indexing_matches_numpy(index, max_slice_bytes, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SLICE_BYTES", max_slice_bytes)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 100)
    segments = np.split(VALUES, [3, 4, 15])
    readers = [segment.__getitem__ for segment in segments]
    array = streaming.stream_segments([*map(len, segments)], readers, VALUES.shape[1:], VALUES.dtype)
    np.testing.assert_array_equal(np.asarray(array[index]), VALUES[index], strict=True)


def test_other_operations_match_numpy_and_cannot_write():
    array = streaming.stream_array(VALUES.shape, VALUES.dtype, VALUES.__getitem__)
    for operation in (lambda x: x.mean(0), lambda x: 2 - x, lambda x: x.reshape(23, -1)[5:], list, np.ravel):
        np.testing.assert_array_equal(operation(array), operation(VALUES))
    with pytest.raises(ValueError, match="read-only"):
        array += 1


class LastWindowMean(Forecaster):
    def fit(self, train, validation):
        self.change = np.mean([(batch.future - batch.past[:, -1:]).mean(0) for batch in train.batches()], 0)

    def predict(self, past):
        return past[:, -1:] + self.change


@pytest.mark.parametrize("has_spike_and_wall", [False, True])
def test_streamed_files_give_the_same_results_without_a_copy(has_spike_and_wall, monkeypatch):
    values = create_waves(360, 8, 8, noise=0.01)
    if has_spike_and_wall:
        values[:, 2, 3], values[200, 5, 5, 0] = -999, values[200, 5, 5, 0] + 30
    for index, trajectory in enumerate(np.split(values, 3)):
        with h5py.File(f"run{index}.h5", "w") as file:
            file["flow"] = trajectory
    names = ["pod", "cnn", "unet"]
    settings = get_quick_settings(*names) | {"pod.rank": 8, "cnn.steps": 16, "unet.steps": 16}
    options = {"axes": "tyxc", "k": 4, "p": 2, "rollout": 5, "settings": settings, "refit": True}
    if has_spike_and_wall:
        options |= {"missing_value": -999, "outliers": "mask"}
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 2**12)
    monkeypatch.setattr("forecasters.modal.basis.CHUNK_VALUES", 2**12)
    expected = bench.run("run*.h5", [*names, LastWindowMean()], **options)

    monkeypatch.setattr(streaming, "MIN_STREAMED_BYTES", values.nbytes // 2)
    monkeypatch.setattr(streaming, "MAX_SLICE_BYTES", values.nbytes // 8)
    monkeypatch.setattr("bench.scoring.metrics.MAX_STORED_ERROR_BYTES", 0)
    copy_sizes, copy_array = [], streaming.StreamedArray.__array__
    monkeypatch.setattr(
        streaming.StreamedArray,
        "__array__",
        lambda array, *_, **__: copy_sizes.append(array.nbytes) or copy_array(array),
    )
    actual = bench.run("run*.h5", [*names, LastWindowMean()], **options)
    assert not actual.has_failures
    assert max(copy_sizes, default=0) < values.nbytes / 2  # samples of a bounded size are copied
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics, rtol=1e-9)
    pd.testing.assert_frame_equal(actual.rollouts, expected.rollouts, rtol=1e-9)
