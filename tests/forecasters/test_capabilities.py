"""Tests of the capabilities that a forecaster declares, through `bench.run`."""

import numpy as np
import pytest
import xarray as xr
from synthetic import create_waves

import bench
from forecasters import Capabilities, Forecaster
from forecasters.baselines.naive import Persistence


class Recorder(Forecaster):
    """Forecasts by persistence, and records what it receives in its summary."""

    def fit(self, train, validation):
        self.p = train.p
        self.summary.notes.append(f"{len(train.snapshots)} snapshots, inputs {train.layout.inputs}")

    def predict(self, past, **arguments):
        return np.repeat(past[:, -1:], self.p, 1)


def run_recorder(data, capabilities, **options):
    forecaster_class = type("Declared", (Recorder,), {"capabilities": capabilities})
    return bench.run(data, forecaster_class, **options).runs.iloc[0]


def test_deterministic_capability_marks_the_run_as_not_random():
    assert run_recorder(create_waves(), Capabilities()).random
    assert not run_recorder(create_waves(), Capabilities(deterministic=True)).random


def test_needs_fit_false_withholds_all_snapshots():
    run = run_recorder(create_waves(), Capabilities(needs_fit=False))
    assert run.notes.startswith("0 snapshots") and run.skill == pytest.approx(0, abs=1e-9)


def test_subclass_inherits_neither_deterministic_nor_needs_fit():
    class Subclass(Persistence):
        def fit(self, train, validation):
            super().fit(train, validation)
            assert len(train.snapshots)

    run = bench.run(create_waves(), Subclass).runs.iloc[0]
    assert run.status == "ok" and run.random


@pytest.mark.parametrize("capabilities", [Capabilities(needs_grid=True), Capabilities(needs_2d_grid=True)])
def test_grid_capability_makes_scattered_points_not_applicable(capabilities):
    x, y = np.random.default_rng(0).random((2, 63))
    values = create_waves()[..., 0].reshape(-1, 63)
    run = run_recorder(
        xr.Dataset({"u": (("time", "n"), values)}, {"x": ("n", x), "y": ("n", y)}), capabilities
    )
    assert run.status == "not-applicable" and "--resample" in run.reason
    assert run_recorder(create_waves(), capabilities).status == "ok"


@pytest.mark.parametrize(("declared", "expected"), [(True, "inputs ('a',)"), (None, "inputs ()")])
def test_takes_inputs_capability_overrides_the_signature(declared, expected):
    values = create_waves()[..., 0]
    data = xr.Dataset({"u": (("time", "y", "x"), values), "a": ("time", values[:, 0, 0])})
    assert expected in run_recorder(data, Capabilities(takes_inputs=declared), inputs="a").notes
