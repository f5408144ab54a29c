"""Flattening the layers of a mesh into one axis of scattered points, so that no forecaster takes them for a grid."""

from dataclasses import replace

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.weights import compute_cell_sizes


def flatten_layers(lazy_dataset: LazyDataset) -> LazyDataset:
    """Return `lazy_dataset` with the axes z and n, if it has both, as points in three dimensions, layer by layer."""
    if lazy_dataset.sizes.keys() != {"z", "n"}:
        return lazy_dataset
    layer_count, point_count = lazy_dataset.sizes.values()
    points = None
    if lazy_dataset.points is not None:
        horizontal_points = lazy_dataset.points[:, :2]
        layers = np.zeros((layer_count, point_count, 3))
        layers[..., : horizontal_points.shape[1]] = horizontal_points
        layers[..., 2] = lazy_dataset.coordinates.get("z", np.arange(layer_count))[:, None]
        points = layers.reshape(-1, 3)
    geometry = replace(lazy_dataset, trajectories=[])
    return lazy_dataset.map_values(
        lambda values: values.reshape(len(values), -1, values.shape[-1]),
        sizes={"n": layer_count * point_count},
        coordinates={},
        points=points,
        compute_cell_sizes=lambda: compute_cell_sizes(geometry).ravel(),
        measured_axes="n",
    ).add_note(f"{layer_count} layers of {point_count} scattered points; --crop z=0 selects the first layer")
