"""Partitioning of a domain into compact regions by k-means clustering."""

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from forecasters.core.layout import Layout


def compute_region_distances(layout: Layout, max_region_count: int) -> np.ndarray:
    """Return the squared distances, (regions, cells), from up to `max_region_count` cluster centres to each cell.

    The unit is the mean squared distance from a valid cell to its nearest centre.
    """
    coordinates = np.argwhere(np.ones(layout.space)) if layout.points is None else layout.points
    coordinates = coordinates.astype(float)
    valid_mask = layout.valid.any(-1).ravel()
    unique_coordinates = np.unique(coordinates[valid_mask], axis=0)
    centres, _ = kmeans2(
        unique_coordinates, min(max_region_count, len(unique_coordinates)), minit="++", seed=0
    )
    squared_distances = cdist(centres, coordinates, "sqeuclidean")
    return squared_distances / (squared_distances.min(0).mean(where=valid_mask) or 1)
