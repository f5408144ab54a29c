"""`--inputs` with a field that is constant in each run: how it is read, and who receives it."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import create_waves

import bench
from bench.data.config import resolve_dataset_specs
from bench.data.dataset import load_dataset
from forecasters import Forecaster

VALUES = create_waves(12, 4, 5)[..., 0].astype(float)
DEPTH = np.random.default_rng(0).random((4, 5))


def load_with_depth(source, **options):
    (dataset_spec,) = resolve_dataset_specs(source, {"inputs": "depth", **options})
    return load_dataset(*dataset_spec)


def write_npz():
    np.savez("flow.npz", u=VALUES.T, depth=DEPTH.T)
    return "flow.npz", {"axes": "xyt"}


def write_hdf5_with_repeated_field():
    with h5py.File("flow.h5", "w") as file:
        file.update(u=VALUES, depth=np.broadcast_to(DEPTH, VALUES.shape))
    return "flow.h5", {"axes": "tyx"}


def write_netcdf():
    xr.Dataset({"u": (("time", "y", "x"), VALUES), "depth": (("x", "y"), DEPTH.T)}).to_netcdf("flow.nc")
    return "flow.nc", {}


def create_long_table():
    time, y, x = np.indices(VALUES.shape, float).reshape(3, -1)
    return pd.DataFrame(
        {"time": time, "x": x, "y": y, "depth": np.tile(DEPTH.ravel(), 12), "u": VALUES.ravel()}
    )


def write_long_table():
    create_long_table().to_csv("flow.csv", index=False)
    return "flow.csv", {}


def write_snapshot_tables():
    for time, table in create_long_table().groupby("time"):
        table.drop(columns="time").to_csv(f"flow{time:.0f}.csv", index=False)
    return "flow*.csv", {}


@pytest.mark.parametrize(
    "write_files",
    [write_npz, write_hdf5_with_repeated_field, write_netcdf, write_long_table, write_snapshot_tables],
)
def test_static_field_is_read_and_cropped_in_every_format(write_files):
    source, options = write_files()
    dataset = load_with_depth(source, crop="x=1:4", **options)
    assert (dataset.layout.variables, dataset.layout.inputs, dataset.layout.static_fields) == (
        ("u",),
        (),
        ("depth",),
    )
    np.testing.assert_allclose(dataset.static_fields, DEPTH[None, :, 1:4, None])
    np.testing.assert_allclose(dataset.values[..., 0], VALUES[..., 1:4])


@pytest.mark.parametrize("first_snapshot", [DEPTH + 1, np.ones((4, 5))])
def test_field_that_changes_in_time_is_rejected(first_snapshot):
    depth = np.array([first_snapshot, *[DEPTH] * 11])
    dataset = xr.Dataset(
        {name: (("time", "y", "x"), values) for name, values in (("u", VALUES), ("depth", depth))}
    )
    with pytest.raises(bench.InputError, match=r"--inputs depth: .* does not change within a run"):
        load_with_depth(dataset)


def create_drifting_runs():
    """Return 20 runs of 8 snapshots, each of which changes by its own field `depth` at every step."""
    generator = np.random.default_rng(0)
    depth, start = generator.standard_normal((2, 20, 1, 8, 8))
    values = start + depth * np.arange(8)[:, None, None]
    return xr.Dataset({"u": (("run", "time", "y", "x"), values), "depth": (("run", "y", "x"), depth[:, 0])})


class Drift(Forecaster):
    def fit(self, train, validation):
        assert len(train.static_fields) == len(train.run_starts) < len(validation.static_fields) < 20

    def predict(self, past, static_fields):
        return past[:, -1:] + static_fields[:, None]


def test_forecasters_receive_the_static_field_of_their_own_run():
    options = {"inputs": "depth", "k": 1, "p": 1, "rollout": 3, "split": (0.6, 0.2, 0.2)}
    settings = {"unet.steps": 60, "unet.width": 8, "unet.levels": 1, "unet.unroll": 1}
    results = bench.run(create_drifting_runs(), [Drift(), "unet"], settings=settings, **options)
    runs = results.runs.set_index("forecaster")
    assert runs.score["Drift"] < 1e-12
    assert results.rollouts.query("forecaster == 'Drift'").value.max() < 1e-12
    # One snapshot does not reveal the drift, so only the static field can explain this gain.
    assert runs.score["unet"] < 0.25 * runs.score["persistence"]
    assert "takes no static fields" in runs.notes["persistence"]
    with pytest.raises(bench.InputError, match="static fields that unet takes are depth"):
        results.fitted("unet").predict(np.zeros((1, 1, 8, 8, 1)))
