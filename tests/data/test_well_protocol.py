"""`--protocol well` gives the numbers of The Well's definitions, computed here with NumPy alone."""

from pathlib import Path

import numpy as np
import pytest
from well_files import write_well_dataset

import bench
from bench.data.config import resolve_config
from bench.data.dataset import load_dataset


def compute_vrmse(forecast, truth):
    """Return the mean over trajectories and variables, for each time, of arrays (trajectories, t, x, y, c)."""
    variance = truth.var((2, 3), float, ddof=1)
    return np.sqrt(np.square(forecast - truth).mean((2, 3), float) / (variance + 1e-7)).mean((0, 2))


def test_persistence_scores_match_the_definitions_and_verify(cli):
    truth = np.nan_to_num(write_well_dataset("waves")["test"])
    exit_status, output, _ = cli(
        "run --dataset waves --protocol well --forecasters persistence --out out --no-figures"
    )
    assert exit_status == 0
    results = bench.read_results("out")
    (one_step,) = results.scores.query("metric == 'vrmse'").value
    assert one_step == pytest.approx(compute_vrmse(truth[:, 3:-1], truth[:, 4:]).mean(), rel=1e-6)
    expected_curve = compute_vrmse(truth[:, 3:4], truth[:, 4:34])
    np.testing.assert_allclose(results.rollouts.query("metric == 'vrmse'").value, expected_curve, rtol=1e-6)
    header, _, row = output.partition("The Well's protocol\n")[2].splitlines()[:3]
    assert header.split()[-2:] == ["6:12", "13:30"]
    expected_row = [one_step, expected_curve[5:12].mean(), expected_curve[12:30].mean()]
    assert list(map(float, row.split()[-3:])) == pytest.approx(expected_row, rel=5e-3)
    assert bench.verify("out")


def test_saved_unet_receives_the_scalars_static_field_and_periodic_axis():
    write_well_dataset("waves", snapshot_count=12)
    settings = {"unet.steps": 4, "unet.width": 4}
    results = bench.run(
        "waves", "unet", protocol="well", settings=settings, out="out", figures=False, save_models=True
    )
    model = bench.load(next(Path("out/models").glob("*unet*")))
    assert model.variables == (
        "density",
        "profile",
        "velocity_x",
        "velocity_y",
        "D_xx",
        "D_xy",
        "D_yx",
        "D_yy",
    )
    assert (model.k, model.p, model.inputs, model.static_fields) == (4, 1, ("gain", "viscosity"), ("speed",))
    assert model.forecaster.periodic == [False, True]
    assert set(results.rollouts.steps) == {8}  # the runs end there
    assert bench.forecast(model, "waves/data/test/case_0.hdf5", steps=2).density.shape == (2, 6, 8)


def test_plain_reading_leaves_out_the_fields_that_omit_an_axis():
    expected = write_well_dataset("waves")["valid"]
    dataset = load_dataset(resolve_config("waves/data/valid/case_0.hdf5"))
    assert dataset.roles.keys() == {"profile", "speed"}
    np.testing.assert_array_equal(dataset.values, np.delete(np.concatenate(expected), 1, -1).swapaxes(1, 2))


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("waves", {"k": 10}, "sets k itself"),
        ("waves", {"test": "waves/data/test"}, "sets test itself"),
        ("waves/data/train", {}, "no .hdf5 or .h5 file in"),
        ("waves/data/train/case_0.hdf5", {}, "must be one directory"),
    ],
)
def test_conflicting_options_and_other_layouts_are_rejected(dataset, options, message):
    write_well_dataset("waves", snapshot_count=8)
    with pytest.raises(bench.InputError, match=message):
        bench.run(dataset, "persistence", protocol="well", **options)
