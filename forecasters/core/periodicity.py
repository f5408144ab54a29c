"""Detection of grids on which Fourier methods apply."""

import numpy as np

from forecasters.core.interface import NotApplicable
from forecasters.core.windows import Windows

PERIODICITY_TOLERANCE = 2.0
"""The largest ratio of the difference across an axis's ends to the differences beside them on a periodic axis."""


def is_unmasked_and_periodic(train: Windows) -> bool:
    """Return whether no cell is masked, and each axis is declared periodic or is continuous across its ends."""
    sample = train.snapshots[:: 1 + len(train.snapshots) // 32]
    for axis, size in enumerate(train.layout.space):
        if axis not in train.layout.periodic and size > 1:
            differences = np.diff(sample.take([-2, -1, 0, 1], axis + 1).astype(float), axis=axis + 1)
            end_norm, wrap_norm, start_norm = map(np.linalg.norm, differences.swapaxes(0, axis + 1))
            if size < 8 or wrap_norm > PERIODICITY_TOLERANCE * min(end_norm, start_norm):
                return False
    return bool(train.layout.valid.all())


def require_periodic_grid(train: Windows) -> None:
    """Raise NotApplicable unless `is_unmasked_and_periodic(train)`."""
    if not is_unmasked_and_periodic(train):
        raise NotApplicable(
            "needs a grid without masked cells that is periodic along every axis; see --periodic"
        )
