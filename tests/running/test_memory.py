"""Peak memory of fits, relative to the size of the data set."""

import tracemalloc

import numpy as np
import pytest
from synthetic import create_test_task, fit_on_task

import bench


def test_peak_memory_with_many_points_and_large_k_is_a_small_multiple_of_data_size(monkeypatch):
    monkeypatch.setattr("forecasters.core.chunks.CHUNK_VALUES", 2**19)  # scaled down by 8, like the data
    data = np.random.default_rng(0).standard_normal((100, 25_000, 1), np.float32)
    bench.run(data[:, :50], "pod,dmd", axes="tnc")
    tracemalloc.start()
    assert not bench.run(data, "pod,dmd", axes="tnc", k=40, settings={"dmd.delays": 30}).has_failures
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * data.nbytes


@pytest.mark.parametrize("name", ["pod", "dmd"])
def test_peak_memory_of_modal_fit_on_long_dataset_is_below_data_size(name, monkeypatch):
    for module in ("core.chunks", "modal.basis"):
        monkeypatch.setattr(f"forecasters.{module}.CHUNK_VALUES", 2**15)
    monkeypatch.setattr("forecasters.core.chunks.MAX_IN_MEMORY_BYTES", 2**18)
    data = np.random.default_rng(0).standard_normal((40_000, 32, 1), np.float32)
    task = create_test_task(data, axes="tnc")
    settings = {f"{name}.rank": 16, f"{name}.delays": 4}
    fit_on_task(name, task, settings)  # imports the libraries before tracing starts
    tracemalloc.start()
    fit_on_task(name, task, settings)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.6 * data.nbytes
