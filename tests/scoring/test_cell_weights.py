"""Cells are weighted by their size, so that the sampling of a field does not change its score."""

import numpy as np
import pytest
import xarray as xr
from synthetic import get_metrics_row, read_test_dataset

import bench
from bench.scoring.physics import can_check_physics, compute_physical_checks

UNIFORM_Y = np.linspace(0, 1, 200)
GRADED_Y = np.sinh(4 * UNIFORM_Y) / np.sinh(4)
X = np.linspace(0, 1, 12)


def create_fields(y, x):
    """Return two variables at `y` and `x`, each a fast wave in a thin boundary layer plus a slow outer wave."""
    t = np.arange(150).reshape(-1, *[1] * np.ndim(x + y))
    u = np.exp(-y / 0.08) * np.sin(5 * x - 1.3 * t) + y * np.cos(3 * x - 0.05 * t)
    return u, 10 + y * np.sin(2 * x + 0.2 * t) + np.exp(-y / 0.1) * np.cos(0.9 * t)


def create_grid_dataset(y, names):
    fields = zip(names, create_fields(y[:, None], X), strict=False)
    return xr.Dataset({name: (("time", "y", "x"), field) for name, field in fields}, {"y": y, "x": X})


@pytest.mark.parametrize("names", [["u"], ["u", "T"]])
def test_cell_weights_make_score_but_not_metrics_independent_of_grid_spacing(names):
    uniform, graded = (
        bench.run(create_grid_dataset(y, names), "mean,pod", settings={"pod.rank": 2})
        for y in (UNIFORM_Y, GRADED_Y)
    )
    np.testing.assert_allclose(graded.runs.score, uniform.runs.score, rtol=0.05)
    assert get_metrics_row(graded, "persistence").mse > 1.5 * get_metrics_row(uniform, "persistence").mse
    graded.write("out", figures=False)
    assert "weights them" in repr(bench.read_results("out"))


def test_cell_weights_of_scattered_points_match_uniform_grid_score():
    generator = np.random.default_rng(0)
    y, x = np.interp(generator.random(4000), UNIFORM_Y, GRADED_Y), generator.random(4000)
    points = xr.Dataset({"u": (("time", "n"), create_fields(y, x)[0])}, {"x": ("n", x), "y": ("n", y)})
    scattered, uniform = (
        bench.run(data, "persistence").runs.score[0] for data in (points, create_grid_dataset(UNIFORM_Y, "u"))
    )
    assert scattered == pytest.approx(uniform, rel=0.1)


def test_cell_weights_follow_cosine_of_latitude_and_ignore_coordinate_rounding():
    data = create_grid_dataset(UNIFORM_Y, "u")
    assert read_test_dataset(data.assign_coords(y=UNIFORM_Y.round(5))).compute_weights() is None
    weights = read_test_dataset(
        data.assign_coords(y=("y", 80 * UNIFORM_Y, {"units": "degrees_north"}))
    ).compute_weights()
    np.testing.assert_allclose(weights[:, 0] / weights[0, 0], np.cos(np.radians(80 * UNIFORM_Y)))


@pytest.mark.parametrize("data_attribute", ["cell_data", "point_data"])
def test_cell_weights_come_from_mesh_cell_areas(data_attribute):
    pyvista = pytest.importorskip("pyvista")
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [7, 3, 0.0]])
    mesh = pyvista.PolyData(points, [3, 0, 1, 2, 3, 1, 3, 2])  # the areas are 1 and 7.5
    expected = np.array([1, 7.5] if data_attribute == "cell_data" else [1, 8.5, 8.5, 7.5])
    getattr(mesh, data_attribute)["p"] = expected / 7
    mesh.save("f.vtp")
    np.testing.assert_allclose(read_test_dataset("f.vtp").compute_weights(), expected / expected.mean())


LATITUDES = np.linspace(0, 80, 6)
COSINES = np.outer(np.cos(np.radians(LATITUDES)), np.ones(8))
EDGES = np.array([0, 1, 2, 3, 10, 50, 80.0])
AREAS = np.random.default_rng(0).uniform(1, 2, (6, 8))


def create_described_dataset(dimension, coordinates, **attributes):
    values = np.random.default_rng(0).normal(size=(3, 6, 8))
    return xr.Dataset({"p": (("time", dimension, "x"), values, attributes)}, coordinates)


def create_bounded_dataset(name):
    coordinates = {
        name: (name, (EDGES[:-1] + EDGES[1:]) / 2, {"bounds": "edges"}),
        "edges": ((name, "side"), np.c_[EDGES[:-1], EDGES[1:]]),
    }
    return create_described_dataset(name, coordinates)


def create_curvilinear_dataset(**positions):
    arrays = dict(zip(positions, np.broadcast_arrays(*positions.values()), strict=True))
    return create_described_dataset("y", {name: (("y", "x"), array) for name, array in arrays.items()})


RADII, ANGLES = np.linspace(1, 3, 6)[:, None], np.linspace(0, 1, 8)
STATED_SIZES = {
    "measures": (create_described_dataset("y", {"a": (("x", "y"), AREAS.T)}, cell_measures="area: a"), AREAS),
    "depth bounds": (create_bounded_dataset("depth"), np.outer(np.diff(EDGES), np.ones(8))),
    "latitude bounds": (create_bounded_dataset("lat"), np.outer(np.diff(np.sin(np.radians(EDGES))), np.ones(8))),
    "rotated pole": (create_described_dataset("rlat", {"rlat": ("rlat", LATITUDES, {"units": "degrees"})}), COSINES),
    "2-D latitudes": (
        create_curvilinear_dataset(nav_lat=LATITUDES[:, None], nav_lon=(350 + 5 * np.arange(8)) % 360), COSINES
    ),
    "annulus": (
        create_curvilinear_dataset(X=RADII * np.cos(ANGLES), Y=RADII * np.sin(ANGLES)), RADII * np.ones(8)
    ),
}  # fmt: skip


@pytest.mark.parametrize("is_cropped", [False, True])
@pytest.mark.parametrize("kind", STATED_SIZES)
def test_cell_weights_follow_cf_description(kind, is_cropped):
    data, sizes = STATED_SIZES[kind]
    options = {"crop": "x=1:", "downsample": 2} if is_cropped else {}
    expected = sizes[::2, 1::2] if is_cropped else sizes
    weights = read_test_dataset(data, **options).compute_weights()
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=1e-3)


def create_section(z_sign=1, z_attributes=None, x_units="m", w_attributes=None):
    """Return a data set of a divergence-free flow in the x-z plane, whose w points upwards."""
    t, z, x = np.ogrid[:3, -2:0:16j, 0:6:24j]
    dims = ("time", "z", "x")
    arrays = {
        "u": (dims, np.cos(x - t) * np.cos(z), {"units": "m s-1"}),
        "w": (dims, np.sin(x - t) * np.sin(z), w_attributes),
    }
    coordinates = {
        "z": ("z", z_sign * z.ravel(), {"units": "m"} | (z_attributes or {})),
        "x": ("x", x.ravel() / (1000 if x_units == "km" else 1), {"units": x_units}),
    }
    return read_test_dataset(xr.Dataset(arrays, coordinates))


@pytest.mark.parametrize(
    "description",
    [
        {"x_units": "km"},
        {"w_attributes": {"units": "meter second-1"}},
        {
            "z_sign": -1,
            "z_attributes": {"positive": "down"},
            "w_attributes": {"standard_name": "upward_air_velocity"},
        },
    ],
)
def test_divergence_is_independent_of_units_and_direction(description):
    dataset = create_section(**description)
    assert can_check_physics(dataset)
    assert compute_physical_checks(dataset.values, dataset.values, dataset)["divergence"] < 0.01


@pytest.mark.parametrize(
    "description",
    [
        {"z_attributes": {"units": "hPa"}},
        {"z_attributes": {"positive": "down"}},
        {"w_attributes": {"units": "cm/s"}},
    ],
)
def test_physical_checks_are_skipped_where_they_cannot_be_right(description):
    assert not can_check_physics(create_section(**description))
