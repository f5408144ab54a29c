"""Every field of a stored record has an explicit key, so that a new field cannot be dropped silently."""

from dataclasses import fields

import numpy as np
from synthetic import create_waves

import bench
from bench.scoring.run_result import RunRow
from bench.store.columns import RUN_DTYPES, serialise_run_row
from forecasters.core.interface import Summary


def test_run_columns_match_the_stored_keys_and_types_of_run_row():
    run = RunRow(**{field.name: field.name for field in fields(RunRow)})
    assert list(serialise_run_row(run).values()) == [field.name for field in fields(RunRow)]
    get_stored_key = RunRow.__pydantic_config__["alias_generator"]
    assert list(RUN_DTYPES) == [get_stored_key(field.name) for field in fields(RunRow)]
    dtypes = {int: int, bool: bool, int | None: "Int64", float | None: float}
    assert list(RUN_DTYPES.values()) == [dtypes.get(field.type, object) for field in fields(RunRow)]


def test_saved_model_round_trip_keeps_every_summary_and_calibration_field():
    model = bench.run(create_waves(1000, noise=0.1), "mean").fitted("mean")
    model.forecaster.summary = Summary(*range(len(fields(Summary))))
    model.save("model.npz")
    loaded_model = bench.load("model.npz")
    assert loaded_model.forecaster.summary == model.forecaster.summary
    np.testing.assert_equal(vars(loaded_model.calibration), vars(model.calibration))
