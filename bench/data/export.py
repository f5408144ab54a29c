"""Writing snapshots and windows for programs outside the benchmark."""

from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.dataset import FlowDataset
from bench.data.description import describe_unsplit_suspects, describe_windows
from bench.data.outlier_check import check_outliers
from bench.data.task import make_task
from bench.support.console import print_result
from bench.support.errors import InputError
from bench.support.outputs import write_output_atomically


def export_snapshots(config: DatasetConfig, dataset: FlowDataset, path: Path) -> None:
    """Write `dataset` to `path` with any noise of `config`, and NaN wherever a value is missing or masked."""
    values = dataset.values
    try:
        task = make_task(config, dataset)
    except InputError:
        if config.noise:  # the noise amplitude comes from the training split
            raise
        print_result(*describe_unsplit_suspects(dataset, config))
    else:
        print_result(*describe_windows(task, check_outliers(task)))
        values = task.dataset.values
        if config.noise:
            values = np.where(np.isnan(values), np.nan, task.observed_values)
    with write_output_atomically(path) as temporary_path:
        np.save(temporary_path, values)


def export_windows(config: DatasetConfig, dataset: FlowDataset, path: Path) -> None:
    """Write to `path`, a .mat or .npz file, what a program needs to forecast the test windows of `dataset`.

    The file has no array of test targets.
    """
    from scipy.io import savemat

    task = make_task(config, dataset)
    print_result(*describe_windows(task, check_outliers(task)))
    arrays: dict[str, np.ndarray | int] = {
        "snapshots": np.asarray(task.validation.snapshots),
        "train_origins": task.train.origins,
        "validation_origins": task.validation.origins,
        "test_origins": task.test.origins,
        "test_past": task.test.past,
        "valid": task.test.layout.valid,
        "k": config.k,
        "p": config.p,
    }
    if task.validation.inputs is not None and task.test.known_inputs is not None:
        arrays |= {"inputs": task.validation.inputs, "test_inputs": task.test.known_inputs}
    if task.validation.static_fields is not None and (test_fields := task.test.known_fields) is not None:
        arrays |= {
            "static_fields": np.asarray(task.validation.static_fields),
            "test_static_fields": test_fields,
        }
        arrays["run_starts"] = np.array(task.validation.run_starts)
    if task.test.layout.weights is not None:
        arrays["weights"] = task.test.layout.weights
    if task.validation.filled is not None:
        arrays["filled"] = task.validation.filled
    with write_output_atomically(path) as temporary_path:
        if path.suffix == ".mat":
            savemat(temporary_path, arrays)
        else:
            np.savez(temporary_path, **arrays)  # type: ignore[arg-type]
    print_result(
        f"Forecasts for `score` must have the shape {(len(task.test), config.p, *dataset.layout.shape)}"
    )
