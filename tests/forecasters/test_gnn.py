"""`gnn`: its edge weights against polynomials, its gradient, and learning on scattered points."""

import numpy as np
import pytest
import torch
import xarray as xr

import bench
from forecasters.core.archive import extract_by_prefix
from forecasters.core.layout import Layout
from forecasters.neural.graph import EdgeSum, create_graph_state


def create_edge_sum(layout, name="0/local"):
    return EdgeSum(extract_by_prefix(create_graph_state(layout, 2), name), layout.valid.size)


def create_point_layout(points):
    return Layout(("u",), np.ones((len(points), 1), bool), points=points)


@pytest.mark.parametrize("dimension_count", [1, 2, 3])
def test_edge_sums_give_the_value_and_gradient_direction_of_a_linear_field(dimension_count):
    points = np.random.default_rng(0).uniform(size=(300, dimension_count))
    gradient = np.array([1.0, -2.0, 0.5])[:dimension_count]
    field = torch.tensor(points @ gradient, dtype=torch.float32)
    terms = create_edge_sum(create_point_layout(points))(field[:, None, None])[..., 0, 0].numpy()
    np.testing.assert_allclose(terms[0], field)
    slopes = terms[1 : 1 + dimension_count].T  # in units of each axis's estimated spacing
    directions = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    assert np.median(directions @ np.median(directions, 0)) > 0.999
    assert np.median(directions, 0) @ gradient > 0.98 * np.linalg.norm(gradient)


def test_neighbours_lie_in_every_direction_on_a_stretched_grid():
    layout = Layout.from_grid((np.arange(60.0), 40 * np.arange(20.0)), ("u",))
    sources = create_graph_state(layout, 1)["0/local/sources"].reshape(60, 20, -1)
    assert set(sources[30, 10]) == set(np.arange(1200).reshape(60, 20)[29:32, 9:12].ravel())


def test_edges_wrap_around_a_periodic_grid():
    x = np.arange(32) / 32
    edge_sum = create_edge_sum(Layout.from_grid((x,), ("u",), periodic=(0,)))
    slopes = edge_sum(torch.tensor(np.sin(2 * np.pi * x), dtype=torch.float32)[:, None, None])[1].ravel()
    np.testing.assert_allclose(slopes / slopes[0], np.cos(2 * np.pi * x), atol=1e-5)


@pytest.mark.parametrize("name", ["0/local", "0/down"])
def test_edge_sum_gradient_is_its_adjoint(name):
    edge_sum = create_edge_sum(create_point_layout(np.random.default_rng(0).uniform(size=(50, 2))), name)
    features = torch.randn(50, 2, 3, generator=torch.manual_seed(0), requires_grad=True)
    sums = edge_sum(features)
    probe = torch.randn_like(sums)
    (gradient,) = torch.autograd.grad(sums, features, probe)
    assert (gradient * features).sum().item() == pytest.approx((probe * sums).sum().item(), rel=1e-4)


@pytest.mark.parametrize(
    "points", [np.zeros((1, 2)), np.zeros((20, 2)), np.tile(np.arange(9.0)[:, None], (2, 3))]
)
def test_graph_is_finite_for_coincident_and_collinear_points(points):
    state = create_graph_state(create_point_layout(points), 4)
    assert state and all(np.isfinite(array).all() for array in state.values())


def test_gnn_learns_advection_on_scattered_points_from_fewer_snapshots_than_pod():
    generator = np.random.default_rng(0)
    x, y = generator.uniform(0, 10, (2, 400))
    wavevectors, phases = generator.normal(size=(2, 300, 1, 1)), generator.uniform(0, 7, (300, 1, 1))
    values = np.cos(wavevectors[0] * (x - 0.3 * np.arange(60)[:, None]) + wavevectors[1] * y + phases).sum(0)
    dataset = xr.Dataset({"u": (("time", "point"), values)}, {"x": ("point", x), "y": ("point", y)})
    settings = {"gnn.steps": 100, "gnn.width": 12, "gnn.levels": 2}
    runs = bench.run(dataset, "gnn,pod", k=1, p=1, settings=settings, calibrate=False).runs
    assert runs.score[0] < 0.5 * runs.score[1:].min()
