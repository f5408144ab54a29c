"""Compare `gnn` with `pod` on `jet-irregular`, given as shuffled points that are too irregular for a grid."""

import numpy as np
import xarray as xr

import bench
from bench.data.config import resolve_config
from bench.data.dataset import load_dataset

MAX_X_SHIFT, MAX_Y_SHIFT = 0.03, 0.0064
"""The limits on the random shift of each position: a tenth of the grid's spacing."""

dataset = load_dataset(resolve_config("jet-irregular"))
y, x = np.meshgrid(*dataset.layout.coordinates, indexing="ij")
generator = np.random.default_rng(1)
x = x + generator.uniform(-MAX_X_SHIFT, MAX_X_SHIFT, x.shape)
y = y + generator.uniform(-MAX_Y_SHIFT, MAX_Y_SHIFT, y.shape)
order = np.random.default_rng(0).permutation(x.size)
values = dataset.values.reshape(len(dataset.values), -1, 2)[:, order]
variables = {name: (("time", "point"), values[..., index]) for index, name in enumerate("uv")}
points = xr.Dataset(variables, {"x": ("point", x.ravel()[order]), "y": ("point", y.ravel()[order])})
print(bench.run(points, "gnn,pod", threads=1))
