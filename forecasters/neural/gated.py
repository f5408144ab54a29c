"""The convolutional member of `hybrid`: gated residual blocks at half resolution."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.neural.convolution import Convolution, pad_to_even, upsample_by_pixel_shuffle
from forecasters.neural.increments import IncrementForecaster, IncrementNetwork

DILATIONS = (1, 2, 4, 1)
"""The dilation of each of the four residual blocks. Dilating widens the receptive field at no extra cost."""
POSITION_EMBEDDING_KEYS = ("planes", "rows", "columns")
"""The stored keys of the position embeddings along z, y and x."""


class GatedNetwork(IncrementNetwork):
    """A stem of stride 2, a gated residual block for each of DILATIONS, and a head that restores the resolution.

    At half resolution the blocks process only a half, a quarter or an eighth of the cells, in 1-D, 2-D or 3-D.
    """

    def __init__(
        self,
        frame_count: int,
        p: int,
        shape: tuple[int, ...],
        periodic: list[bool],
        width: int,
        input_count: int = 0,
    ):
        super().__init__(frame_count, p, shape, input_count)
        self.stem = Convolution(self.channel_count, width, 4, periodic, stride=2)
        # One embedding per axis can represent walls and forcing, but is too small to memorise snapshots.
        self.embedding_keys = POSITION_EMBEDDING_KEYS[-len(periodic) :]
        for axis, key in enumerate(self.embedding_keys):
            embedding_shape = [1] * len(periodic)
            embedding_shape[axis] = (shape[axis] + 1) // 2
            self.register_parameter(key, nn.Parameter(torch.zeros(width, *embedding_shape)))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Convolution(width, 2 * width, 3, periodic, dilation),
                _GatedLinearUnit(),
                Convolution(width, width, 1, periodic, gain=0.3),
            )
            for dilation in DILATIONS
        )
        self.head = Convolution(width, 2 ** len(periodic) * p * shape[-1], 3, periodic, gain=0)

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Map `channels`, (batch, channel_count, *space), to (batch, p × c, *space), padding odd axes internally."""
        x = self.stem(pad_to_even(channels))
        for key in self.embedding_keys:
            x = x + self.get_parameter(key)
        for block in self.blocks:
            x = x + block(x)
        return upsample_by_pixel_shuffle(self.head(x), channels.shape[2:])


class _GatedLinearUnit(nn.Module):
    """A GLU over the channel axis that preserves the channels-last memory layout."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.glu(x.movedim(1, -1)).movedim(-1, 1)


@dataclass
class GatedForecaster(IncrementForecaster):
    """The member of `hybrid` for any grid, designed for this benchmark. `width` is the number of hidden channels.

    `hybrid` sets `steps` and `batch` from the size of the dataset.
    """

    learning_rate: PositiveFloat = 5e-3
    width: PositiveInt = 48

    def build(self, k: int, p: int, shape: tuple[int, ...], inputs: int = 0) -> nn.Module:
        """Return a GatedNetwork from at most `k` snapshots of `shape` and `inputs` known inputs to `p` snapshots."""
        return GatedNetwork(min(k, self.frames), p, shape, self.periodic, self.width, inputs)
