"""The 3D convolutional network of Lopez-Martin, Le Clainche and Carro (2021)."""

import itertools
import math

import torch
from torch import Tensor, nn

from forecasters.neural.cnn.stage import apply_stage
from forecasters.neural.factored_adam import WideWeights, apply_wide_layer
from forecasters.neural.weights import BuiltinModule

FILTER_COUNTS = (5, 10, 20)
"""The paper's number of filters in each convolutional stage."""
MIN_AXIS_LENGTH = len(FILTER_COUNTS) + 1
"""The length to which shorter axes are padded, because each valid convolution removes one point from every axis."""


def plan_pooling(length: int) -> tuple[list[int], int]:
    """Return each stage's pool size along an axis of `length` points, and the axis's length after the last stage.

    A pool size is 1 where 2 would leave too few points for the later stages, which happens below 15 points.
    """
    length = max(length, MIN_AXIS_LENGTH)
    pool_sizes = []
    for remaining_stages in reversed(range(len(FILTER_COUNTS))):
        pool_sizes.append(2 if (length - 1) // 2 > remaining_stages else 1)
        length = (length - 1) // pool_sizes[-1]
    return pool_sizes, length


class CnnNetwork(BuiltinModule):
    """Three convolutional stages, a dense layer that the horizons share, and a dense head for each horizon.

    For k = 10, p = 6, snapshots of 35×50×2 and a width of 80, it has 1,711,791 parameters and these outputs:

        3 × (valid 2×2×2 convolution, ReLU, 1×2×2 max pool, batch norm)   7×3×5×20
        1×1×1 convolution to p channels, ReLU, flatten                    6×105
        shared dense layer, ReLU                                          6×80
        p dense heads, sigmoid                                            6×3500

    The layers follow the paper's text and its authors' ModelFLOWs-app, and are not checked against its Table I. The
    text's output length of 35000 is read as 3500. Initialisation and batch norm use Keras's defaults, like the paper.
    """

    def __init__(self, k: int, p: int, shape: tuple[int, ...], width: int):
        super().__init__()
        self.shape = shape
        y_pool_sizes, row_count = plan_pooling(shape[0])
        x_pool_sizes, column_count = plan_pooling(shape[1])
        self.pool_sizes = list(zip(y_pool_sizes, x_pool_sizes, strict=True))
        self.padding: list[int] = []
        for length in (shape[1], shape[0], k):
            self.padding += [max(0, MIN_AXIS_LENGTH - length), 0]
        self.feature_frame_count = max(k, MIN_AXIS_LENGTH) - len(FILTER_COUNTS)
        self.convolutions = nn.ModuleList(
            nn.Conv3d(in_channels, out_channels, 2)
            for in_channels, out_channels in itertools.pairwise((shape[-1], *FILTER_COUNTS))
        )
        self.norms = nn.ModuleList(nn.BatchNorm3d(count, eps=1e-3, momentum=0.01) for count in FILTER_COUNTS)
        self.horizon_projection = nn.Linear(FILTER_COUNTS[-1], p)  # the 1×1×1 convolution
        self.shared_dense = nn.Linear(self.feature_frame_count * row_count * column_count, width)
        self.heads = WideWeights(torch.empty(p, width, math.prod(shape)))
        self.head_biases = nn.Parameter(torch.zeros(p, 1, math.prod(shape)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d | nn.Linear):
                assert layer.bias is not None
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        for head in self.heads:
            nn.init.xavier_uniform_(head)

    def forward(self, past: Tensor) -> Tensor:
        """Map `past`, (batch, k, y, x, c), to a forecast, (batch, p, y, x, c)."""
        return self._decode_features(self._extract_features(past).flatten(2))

    def forecast_sliding_windows(self, frames: Tensor) -> Tensor:
        """Return the forecast from every k consecutive `frames`, (n, y, x, c), convolving each frame only once."""
        features = self._extract_features(frames[None])[0]
        window_features = features.unfold(1, self.feature_frame_count, 1).permute(1, 0, 4, 2, 3)
        return self._decode_features(window_features.flatten(2))

    def _extract_features(self, past: Tensor) -> Tensor:
        """Apply the convolutions to `past`, (batch, t, y, x, c), and return (batch, p, t', y', x')."""
        x = past.permute(0, 4, 1, 2, 3)
        if any(self.padding):
            x = nn.functional.pad(x, self.padding, "replicate")
        for convolution, pool_size, norm in zip(self.convolutions, self.pool_sizes, self.norms, strict=True):
            x = apply_stage(x, convolution, pool_size, norm)
        weight = self.horizon_projection.weight.expand(len(x), -1, -1)
        bias = self.horizon_projection.bias[:, None]
        return torch.baddbmm(bias, weight, x.flatten(2)).relu_().unflatten(2, x.shape[2:])

    def _decode_features(self, features: Tensor) -> Tensor:
        """Apply the dense layers to `features`, (batch, p, features), and return (batch, p, y, x, c)."""
        outputs = apply_wide_layer(self.shared_dense(features), self.heads, self.head_biases)
        return outputs.unflatten(2, self.shape)
