"""The units of files that are joined, and the units and task keys of holdout data sets."""

import numpy as np
import pytest
import xarray as xr
from synthetic import create_waves, read_test_dataset

from bench.data.assembly.units import parse_unit
from bench.data.config import resolve_dataset_specs
from bench.data.holdout import TaskReader
from bench.support.errors import InputError

FLOW = create_waves(120, 3, 4, noise=0.1)
DIMENSIONS = ("time", "y", "x")
SPELLINGS_BY_UNIT = [
    ["m/s", "m s-1", "m s**-1", "m.s^-1", "m s^{-1}", "m s^(-1)", "meter second-1", "Metres per second", "m·s⁻¹"],
    ["cm/s", "centimeters/sec"],
    ["ms-1"],
    ["m2 s-2", "m^2/s^2", "(m/s)^2", "J/kg"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)"],
    ["Pa", "N m-2", "pascal"],
    ["hPa", "millibars", "mb"],
    ["K", "Kelvin", "degK", "degrees K"],
    ["degC", "°C", "degree_Celsius", "deg C"],
    ["degrees_east", "degree_E", "degrees"],
    ["1", "kg/kg", "dimensionless"],
    ["1e-3"],
    ["1e-6"],
    ["g/kg"],
    ["1/s", "s-1", "Hz"],
    ["mm"],
    ["Mm"],
    ["hours since 2000-01-01"],
    ["hours since 2000-01-02"],
    ["hours since 2000-02-01"],
]  # fmt: skip


def create_dataset(rows, times=None, u="m s-1", x="m", time="s"):
    """Return the `rows` of FLOW, with the units `u`, `x` and `time`."""
    times = np.arange(120.0)[rows] if times is None else times
    coordinates = {"time": ("time", times, {"units": time}), "x": ("x", np.arange(4.0), {"units": x})}
    return xr.Dataset({"u": (DIMENSIONS, FLOW[rows, ..., 0], {"units": u} if u else {})}, coordinates)


def read_holdout_task(training_data, test_data):
    training_spec, test_spec = resolve_dataset_specs([training_data, test_data], {})
    return TaskReader(training_spec, None).read_task(test_spec)


def test_unit_spellings_are_equal_only_for_the_same_unit():
    parsed_units = [{frozenset(parse_unit(text).items()) for text in group} for group in SPELLINGS_BY_UNIT]
    assert all(len(units) == 1 for units in parsed_units)
    assert len(set.union(*parsed_units)) == len(SPELLINGS_BY_UNIT)


@pytest.mark.parametrize("units", [{"u": "cm s-1"}, {"x": "km"}, {"time": "ms"}])
@pytest.mark.parametrize("rows", [(slice(60), slice(60, None)), (slice(60),) * 2, (slice(1), slice(1, 2))])
def test_files_in_different_units_are_rejected(rows, units):
    create_dataset(rows[0]).to_netcdf("part1.nc")
    create_dataset(rows[1], **units).to_netcdf("part2.nc")
    with pytest.raises(InputError, match=f"units '{next(iter(units.values()))}' in .*part2.nc"):
        read_test_dataset("part*.nc")


def test_files_are_compared_with_the_first_stated_units():
    for index, units in enumerate(["", "m/s", "m s-1", "cm/s"]):
        create_dataset(slice(30 * index, 30 * index + 30), u=units).to_netcdf(f"part{index}.nc")
    assert np.array_equal(read_test_dataset("part[012].nc").values, FLOW[:90, ..., :1])
    with pytest.raises(InputError, match=r"'cm/s' in .*part3.nc, but 'm/s' in .*part1.nc"):
        read_test_dataset("part*.nc")


@pytest.mark.parametrize("units", [{"u": "cm s-1"}, {"x": "km"}, {"time": "ms"}])
def test_holdout_in_different_units_is_rejected(units):
    with pytest.raises(InputError, match="has the units"):
        read_holdout_task(create_dataset(slice(90)), create_dataset(slice(90, None), **units))


def test_holdout_vector_array_in_different_units_is_rejected():
    training_data, test_data = (
        xr.Dataset({"U": ((*DIMENSIONS, "component"), values, {"units": units})})
        for values, units in [(FLOW[:90], "m/s"), (FLOW[90:], "cm/s")]
    )
    with pytest.raises(InputError, match="has the units"):
        read_holdout_task(training_data, test_data)


def test_holdout_dates_are_converted_to_the_training_units():
    training_data = create_dataset(slice(90), time="days since 2000-01-01")
    test_data = create_dataset(slice(90, None), 24 * np.arange(30.0), u="m/s", time="hours since 2000-03-31")
    assert np.allclose(read_holdout_task(training_data, test_data).dataset.times, np.arange(120))
    with pytest.raises(InputError, match="time step"):
        read_holdout_task(training_data, create_dataset(slice(90, None), time="hours since 2000-01-01"))


def test_holdout_task_key_follows_the_reordered_values():
    def name_columns(rows, **columns):
        return xr.Dataset({name: (DIMENSIONS, FLOW[rows, ..., column]) for name, column in columns.items()})

    training_data = name_columns(slice(90), p=0, q=1)
    original, reordered, renamed = (
        read_holdout_task(training_data, name_columns(slice(90, None), **columns))
        for columns in ({"p": 0, "q": 1}, {"q": 1, "p": 0}, {"q": 0, "p": 1})
    )
    assert original.key == reordered.key != renamed.key
