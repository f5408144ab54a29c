"""Convolution and resampling on 1-D, 2-D and 3-D grids whose axes may be periodic."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Module):
    """A convolution with circular padding on the axes where `periodic` is True, and zero padding on the others.

    The initial weights are normal, with standard deviation `gain` / sqrt(fan-in).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        periodic: list[bool],
        dilation: int = 1,
        stride: int = 1,
        gain: float = 1,
        groups: int = 1,
    ):
        super().__init__()
        self.periodic, self.dilation, self.stride, self.groups = periodic, dilation, stride, groups
        self.padding = dilation * ((kernel_size - 1) // 2)
        weight = torch.randn(out_channels, in_channels // groups, *[kernel_size] * len(periodic))
        weight *= gain / math.sqrt(weight[0].numel())
        # The channels-last memory layout is faster.
        self.weight = nn.Parameter(weight.movedim(1, -1).contiguous().movedim(-1, 1))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, (batch, in_channels, *space), to (batch, out_channels, *space), with space divided by the stride."""
        for axis, is_periodic in enumerate(self.periodic, 2):
            if is_periodic and self.padding:
                x = _pad_circularly(x, axis, self.padding)
        zero_padding = [0 if is_periodic else self.padding for is_periodic in self.periodic]
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(self.periodic) - 1]
        return convolve(x, self.weight, self.bias, self.stride, zero_padding, self.dilation, self.groups)


def _pad_circularly(x: Tensor, axis: int, padding: int) -> Tensor:
    """Return `x` extended periodically by `padding` points at both ends of `axis`. `padding` may exceed its length."""
    length = x.shape[axis]
    period_count, remainder = divmod(padding, length)
    prefix = x.narrow(axis, length - remainder, remainder)
    suffix = x.narrow(axis, 0, remainder)
    return torch.cat([prefix, *[x] * (2 * period_count + 1), suffix], axis)


def pad_to_even(x: Tensor) -> Tensor:
    """Return `x`, (batch, channels, *space), with a zero appended along each space axis of odd length."""
    padding = []
    for length in reversed(x.shape[2:]):
        padding += [0, length % 2]
    return functional.pad(x, padding)


def upsample_by_pixel_shuffle(x: Tensor, space: torch.Size) -> Tensor:
    """Return the pixel shuffle of `x`, (batch, channels, *coarse space), cropped to the shape `space`.

    Each group of 2, 4 or 8 channels (in 1-D, 2-D or 3-D) becomes one channel at twice the resolution.
    """
    dimension_count = len(space)
    blocks = x.unflatten(1, (-1, *[2] * dimension_count))
    interleaved_axes = []
    for subcell_axis in range(2, 2 + dimension_count):
        interleaved_axes += [subcell_axis + dimension_count, subcell_axis]
    fine_space = [2 * length for length in x.shape[2:]]
    upsampled = blocks.permute(0, *interleaved_axes, 1).reshape(len(x), *fine_space, -1)
    return upsampled[(slice(None), *map(slice, space))].movedim(-1, 1)
