"""Reading tables with a row per time and point, from text and from Parquet."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import create_waves, read_test_dataset

from bench.support.errors import InputError

FLOW = create_waves(6, 3, 4, np.float64).round(5)
T, J, I = (indices.ravel() for indices in np.indices((6, 3, 4)))  # noqa: E741
VELOCITY = {"u": FLOW[..., 0].ravel(), "v": FLOW[..., 1].ravel()}
# Summer time ends in this interval, so a local hour repeats.
DATES = pd.date_range("2022-10-29 23:00", periods=6, freq="h", tz="UTC")[T]


def read_columns(columns, rows=slice(None), **options):
    """Write the `rows` of `columns` and the velocity as a CSV file, and read it with `options`."""
    pd.DataFrame(columns | VELOCITY).iloc[rows].to_csv("flow.csv", index=False)
    return read_test_dataset("flow.csv", **options)


TIME_COLUMNS = {
    "time zone": {"time": DATES.tz_convert("Europe/Berlin")},
    "ISO with Z": {"when": DATES.strftime("%Y-%m-%dT%H:%M:%SZ")},
    "day first": {"date": DATES.strftime("%d.%m.%Y %H:%M")},
    "month first": {"date": DATES.strftime("%m/%d/%Y %I:%M:%S %p")},
    "named month": {"date": DATES.strftime("%d-%b-%Y %H:%M:%S")},
    "date and time": {"Date": DATES.strftime("%Y/%m/%d"), "Time": DATES.strftime("%H:%M")},
    "date and hour": {"date": DATES.strftime("%Y%m%d"), "hour": DATES.hour},
    "parts": {"year": DATES.year, "month": DATES.month, "day": DATES.day, "hour": DATES.hour},
    "timestamp": {"timestamp": 1667084400 + 3600 * T},
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_time_columns_give_seconds_since_1970(name):
    dataset = read_columns(TIME_COLUMNS[name] | {"x": I, "y": J}, slice(None, None, -1))
    np.testing.assert_allclose(dataset.values, FLOW)
    assert dataset.times.tolist() == list(range(1667084400, 1667106000, 3600))


@pytest.mark.parametrize("template", ["0{}/02/2024", "0{}/02/24"])
def test_ambiguous_date_is_refused_by_name(template):
    with pytest.raises(InputError, match=r"'date' has.*'01/02/(20)?24'.*YYYY-MM-DD"):
        read_columns({"date": [template.format(step + 1) for step in T], "x": I, "y": J})


def test_latitude_and_longitude_are_geographic_and_weighted_by_cosine():
    longitudes = np.array([170, 180, -170, -160])
    dataset = read_columns({"time": T, "latitude": 30 * J, "longitude": longitudes[I]})
    np.testing.assert_allclose(dataset.values, FLOW)
    weights = dataset.compute_weights()
    np.testing.assert_allclose(weights[:, 0] / weights[0, 0], [1, 3**0.5 / 2, 0.5], rtol=0.03)
    assert dataset.axes == "yx" and not dataset.cartesian


def test_scattered_stations_are_weighted_by_the_cosine_of_their_latitude():
    x, y = 70 * np.random.default_rng(0).random((2, 12))[:, 4 * J + I]
    dataset = read_columns({"time": T, "longitude": x, "latitude": y})
    expected = np.cos(np.radians(dataset.layout.points[:, 1]))
    np.testing.assert_allclose(dataset.compute_weights(), expected / expected.mean(), rtol=1e-5)


@pytest.mark.parametrize("plane", ["xy", "xz", "yz"])
def test_plane_keeps_its_axes(plane):
    dataset = read_columns({"time": T, plane[0]: I, plane[1]: J})
    np.testing.assert_allclose(dataset.values, FLOW)
    assert dataset.axes == plane[::-1]


@pytest.mark.parametrize("has_coordinates", [False, True])
@pytest.mark.parametrize("stations", [[f"St {index:02}, pier" for index in 4 * J + I], 4 * J + I])
def test_station_column_identifies_points(stations, has_coordinates):
    dataset = read_columns(
        {"station": stations, "time": DATES} | ({"x": I, "y": J} if has_coordinates else {})
    )
    np.testing.assert_allclose(dataset.values.reshape(FLOW.shape), FLOW)


def test_absent_row_is_missing_value():
    dataset = read_columns({"time": T, "x": I, "y": J}, np.delete(np.arange(72), 17))
    assert np.argwhere(np.isnan(dataset.values[..., 0])).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ({"x": I, "y": J}, slice(-3), "cut short"),
        ({"x": I, "y": J}, [*range(72), 17], "row 73 repeats"),
        ({"x": I + 0.1 * T, "y": J}, slice(None), "change in time"),
        ({"x": I, "member": J}, slice(None), "independent runs"),
        ({"x": I, "y": J, "state": np.where(T == I, "bad", "good")}, slice(None), "holds text"),
    ],
)
def test_inconsistent_long_table_raises_with_cause(columns, rows, message):
    with pytest.raises(InputError, match=message):
        read_columns({"time": T} | columns, rows)


def test_boolean_flag_masks_vectors():
    dataset = read_columns({"time": T, "x": I, "y": J, "valid": np.arange(72) != 17})
    assert np.argwhere(np.isnan(dataset.values[..., 0])).tolist() == [[1, 1, 1]]


def test_parquet_file_gives_the_flow_unless_cut_short():
    pytest.importorskip("pyarrow")
    columns = {"time": DATES.tz_convert("Europe/Berlin"), "x": I, "y": J, "site": pd.Categorical(["a"] * 72)}
    pd.DataFrame(columns | VELOCITY).set_index(["time", "y", "x"]).to_parquet("flow.parquet")
    dataset = read_test_dataset("flow.parquet")
    assert np.array_equal(dataset.values, FLOW) and dataset.layout.dt == 3600
    data = Path("flow.parquet").read_bytes()
    for length in np.random.default_rng(0).integers(len(data), size=8):
        Path("flow.parquet").write_bytes(data[:length])
        with pytest.raises(InputError, match=r"flow\.parquet"):
            read_test_dataset("flow.parquet")


def test_parquet_series_takes_times_from_range_index_and_keeps_float32():
    pytest.importorskip("pyarrow")
    probes = FLOW[:, 0, :, 0].astype(np.float32)
    pd.DataFrame(probes, pd.RangeIndex(0, 12, 2, name="time")).add_prefix("p").to_parquet("probes.parquet")
    dataset = read_test_dataset("probes.parquet")
    assert np.array_equal(dataset.values[..., 0], probes) and dataset.values.dtype == np.float32
    assert dataset.layout.dt == 2
