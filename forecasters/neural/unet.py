"""A U-Net of ConvNeXt blocks, forecasting the change from the last snapshot."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from forecasters.neural.convolution import Convolution, pad_to_even, upsample_by_pixel_shuffle
from forecasters.neural.increments import IncrementForecaster, IncrementNetwork
from forecasters.neural.weights import BuiltinModule

KERNEL_SIZES = {1: 7, 2: 5, 3: 3}
"""The size of a depthwise kernel by the grid's dimension count. It shrinks because its cost is size ** dimensions."""
EXPANSION_RATIO = 2
"""The hidden width of a block's perceptron, as a multiple of the block's width."""


class ConvNextBlock(nn.Module):
    """A residual block of a depthwise convolution, a layer norm and a pointwise two-layer perceptron."""

    def __init__(self, width: int, periodic: list[bool]):
        super().__init__()
        self.spatial = Convolution(width, width, KERNEL_SIZES[len(periodic)], periodic, groups=width)
        self.norm = nn.LayerNorm(width)
        self.perceptron = nn.Sequential(
            Convolution(width, EXPANSION_RATIO * width, 1, periodic),
            nn.GELU(),
            Convolution(EXPANSION_RATIO * width, width, 1, periodic, gain=0.3),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return `x`, (batch, width, *space), plus the block's residual."""
        normalised = self.norm(self.spatial(x).movedim(1, -1)).movedim(-1, 1)
        return x + self.perceptron(normalised)


class UnetLevel(BuiltinModule):
    """One resolution of the U-Net: an encoder block, `coarser_level_count` nested levels, and a decoder block.

    Each nested level has half the points along each axis, and twice the width.
    """

    def __init__(self, width: int, periodic: list[bool], coarser_level_count: int):
        super().__init__()
        self.encoder_block = ConvNextBlock(width, periodic)
        self.decoder_block = ConvNextBlock(width, periodic)
        self.coarser_levels = nn.Sequential()
        if coarser_level_count:
            self.coarser_levels += nn.Sequential(
                Convolution(width, 2 * width, 2, periodic, stride=2),
                UnetLevel(2 * width, periodic, coarser_level_count - 1),
                Convolution(2 * width, 2 ** len(periodic) * width, 1, periodic, gain=0.5),
            )

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, (batch, width, *space), to the same shape. The skip connection is additive."""
        x = self.encoder_block(x)
        if self.coarser_levels:
            x = x + upsample_by_pixel_shuffle(self.coarser_levels(pad_to_even(x)), x.shape[2:])
        return self.decoder_block(x)


class UnetNetwork(IncrementNetwork):
    """A U-Net with the past frames as input channels and the horizons as output channels."""

    def __init__(
        self,
        frame_count: int,
        p: int,
        shape: tuple[int, ...],
        settings: Unet,
        input_count: int,
        static_field_count: int = 0,
    ):
        super().__init__(frame_count, p, shape, input_count, static_field_count)
        periodic, width = settings.periodic, settings.width
        self.stem = Convolution(self.channel_count, width, 3, periodic)
        # One position embedding per axis, as in GatedNetwork.
        self.positions = nn.ParameterList()
        for axis, length in enumerate(shape[:-1]):
            embedding_shape = [1] * len(periodic)
            embedding_shape[axis] = length
            self.positions.append(torch.zeros(width, *embedding_shape))
        self.levels = UnetLevel(width, periodic, settings.levels - 1)
        self.head = Convolution(width, p * shape[-1], 3, periodic, gain=0)

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Apply the U-Net to `channels`, (batch, channel_count, *space), and return (batch, p × c, *space)."""
        return self.head(self.levels(self.stem(channels) + sum(self.positions)))


@dataclass
class Unet(IncrementForecaster):
    """A U-Net (Ronneberger and others, 2015) of ConvNeXt blocks, for 1-D to 3-D grids.

    Settings: the `width` of its finest level; `levels`; the number of past `frames` in the input; `steps`; `batch`;
    the peak `learning_rate`; the `noise` on training histories; and the successive forecasts to `unroll`.

    This architecture is the best on most datasets of The Well (Ohana and others, 2024). The default `learning_rate`
    was the best of 0.005, 0.01 and 0.02 in a short fit, on the validation windows of `jet-irregular`.
    """

    width: PositiveInt = 24
    levels: PositiveInt = 3

    def build(
        self, k: int, p: int, shape: tuple[int, ...], inputs: int = 0, static_fields: int = 0
    ) -> nn.Module:
        """Return a UnetNetwork from at most `k` snapshots of `shape`, `inputs` and `static_fields` to `p` snapshots."""
        return UnetNetwork(min(k, self.frames), p, shape, self, inputs, static_fields)
