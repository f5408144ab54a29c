"""A 2×2×2 convolution, ReLU, spatial max pooling and batch normalisation, fused into one operation.

torch's CPU kernels pad a few channels to a whole vector register, and spend most of their time on the padding.
These kernels vectorise along the flattened (t, y, x) axis instead, where each of the eight taps is a fixed offset.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor, nn

from forecasters.core.jit import compile_kernel
from forecasters.neural.cnn.batch_norm import backpropagate_batch_norm, normalise_batch

VALUES_PER_BLOCK = 4096
"""The number of values that are convolved at a time, so that they stay in the L1 cache."""


def apply_stage(x: Tensor, convolution: nn.Module, pool_size: tuple[int, int], norm: nn.Module) -> Tensor:
    """Apply `convolution`, ReLU, max pooling and `norm` to `x`, (batch, channel, t, y, x).

    `pool_size` is 1 or 2 along each of y and x.
    """
    if x.device.type != "cpu":
        x = nn.functional.max_pool3d(convolution(x), (1, *pool_size)).relu()
        # torch raises an error when normalising a single value per channel.
        return norm(x) if x.numel() > x.shape[1] else norm(torch.cat([x, x]))[:1]
    _match_thread_counts()
    arguments = x.contiguous(), convolution.weight, convolution.bias, pool_size
    if norm.training:
        return _StageFunction.apply(*arguments, norm, norm.weight, norm.bias)
    return norm(_StageFunction.apply(*arguments, None, None, None))


def _match_thread_counts() -> None:
    """Set Numba's thread count to torch's, up to the size of Numba's thread pool."""
    torch_thread_count = torch.get_num_threads()
    numba_thread_count = min(torch_thread_count, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    if numba.get_num_threads() != numba_thread_count:
        numba.set_num_threads(numba_thread_count)
    # Starting Numba's threads resets the OpenMP thread count that the two libraries share.
    if torch.get_num_threads() != torch_thread_count:
        torch.set_num_threads(torch_thread_count)


class _StageFunction(torch.autograd.Function):
    """One stage on the CPU, as an autograd function. If `norm` is None, it stops after the pooling."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        pool_size: tuple[int, int],
        norm: Any,
        norm_weight: Any,
        norm_bias: Any,
    ) -> Tensor:
        batch_size, channel_count, frame_count, height, width = x.shape
        filter_count = len(weight)
        pooled_space = (height - 1) // pool_size[0], (width - 1) // pool_size[1]
        output_shape = (batch_size, filter_count, frame_count - 1, *pooled_space)
        pooled = np.empty(output_shape, np.float32)
        argmax_indices = np.empty(output_shape, np.uint32)
        inputs = x.numpy(force=True).reshape(batch_size, channel_count, -1)
        taps = weight.numpy(force=True).reshape(-1, channel_count, 8)
        _convolve_and_pool(
            inputs, taps, bias.numpy(force=True), height, width, *pool_size, pooled, argmax_indices
        )
        ctx.convolution_state = inputs, taps, argmax_indices.reshape(batch_size, filter_count, -1), x.shape
        ctx.norm_state = None
        if norm is None:
            return torch.from_numpy(pooled)
        activations = pooled.reshape(batch_size, filter_count, -1)
        norm_weight, norm_bias = norm_weight.numpy(force=True), norm_bias.numpy(force=True)
        running_moments = norm.running_mean.numpy(), norm.running_var.numpy()
        output, inverse_stds = normalise_batch(
            activations, norm_weight, norm_bias, *running_moments, norm.momentum, norm.eps
        )
        ctx.norm_state = activations, norm_weight * inverse_stds  # `activations` is now standardised
        return torch.from_numpy(output.reshape(output_shape))

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, taps, argmax_indices, input_shape = ctx.convolution_state
        height, width = input_shape[3:]
        needs_input_gradient = ctx.needs_input_grad[0]
        tap_gradients = np.empty((len(inputs), *taps.shape), np.float32)
        bias_gradients = np.empty(argmax_indices.shape[:2], np.float32)
        input_gradient = np.zeros(inputs.shape if needs_input_gradient else (0, 0, 0), np.float32)
        pooled_gradient = output_gradient.contiguous().numpy().reshape(argmax_indices.shape)
        norm_gradients = [None, None]
        if ctx.norm_state:
            pooled_gradient, *norm_gradients = backpropagate_batch_norm(pooled_gradient, *ctx.norm_state)
        # Leading zeros in the unpooled gradient make the input gradient one more convolution.
        # It is allocated here, because NumPy requests huge pages and Numba does not.
        padded_length = (height + 1) * width + 1 + inputs.shape[2]
        unpooled_gradients = np.empty((len(input_gradient), len(taps), padded_length), np.float32)
        _backpropagate_convolution(
            pooled_gradient,
            argmax_indices,
            inputs,
            taps,
            height,
            width,
            unpooled_gradients,
            input_gradient,
            tap_gradients,
            bias_gradients,
        )
        gradients = (
            input_gradient.reshape(input_shape) if input_gradient.size else None,
            tap_gradients.sum(0).reshape(len(taps), -1, 2, 2, 2),
            bias_gradients.sum(0),
            None,
            None,
            *norm_gradients,
        )
        return tuple(None if gradient is None else torch.from_numpy(gradient) for gradient in gradients)


@njit(inline="always")
def _get_tap_views(values: np.ndarray, frame_size: int, width: int) -> Any:
    """Return the views of `values`, a flattened (t, y, x) array, at the offsets of the eight taps."""
    return (
        values,
        values[1:],
        values[width:],
        values[width + 1 :],
        values[frame_size:],
        values[frame_size + 1 :],
        values[frame_size + width :],
        values[frame_size + width + 1 :],
    )


@compile_kernel(fastmath=True)
def _add_convolution(
    total: np.ndarray, values: np.ndarray, taps: np.ndarray, frame_size: int, width: int
) -> None:
    """Add the convolution of one flattened channel, `values`, with the eight `taps` to `total`."""
    x0, x1, x2, x3, x4, x5, x6, x7 = _get_tap_views(values, frame_size, width)
    w0, w1, w2, w3, w4, w5, w6, w7 = taps
    for n in range(len(total)):
        total[n] += (
            w0 * x0[n] + w1 * x1[n] + w2 * x2[n] + w3 * x3[n] + w4 * x4[n] + w5 * x5[n] + w6 * x6[n] + w7 * x7[n]
        )  # fmt: skip


@compile_kernel(fastmath=True)
def _compute_tap_gradients(
    gradient: np.ndarray, values: np.ndarray, frame_size: int, width: int, out: np.ndarray
) -> None:
    """Write the dot products of `gradient` with the flattened channel `values` at the eight tap offsets to `out`."""
    x0, x1, x2, x3, x4, x5, x6, x7 = _get_tap_views(values, frame_size, width)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = np.float32(0)
    for n in range(len(gradient)):
        g = gradient[n]
        s0, s1, s2, s3 = s0 + g * x0[n], s1 + g * x1[n], s2 + g * x2[n], s3 + g * x3[n]
        s4, s5, s6, s7 = s4 + g * x4[n], s5 + g * x5[n], s6 + g * x6[n], s7 + g * x7[n]
    out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7] = s0, s1, s2, s3, s4, s5, s6, s7


@compile_kernel()
def _compute_sliding_maxima(
    values: np.ndarray,
    x_offset: int,
    y_offset: int,
    first_index: int,
    maxima: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Write the rectified maximum of the pool that starts at each of `values` to `maxima`, and its index to `indices`.

    A pool spans `x_offset` and `y_offset` in the flattened array, and indices count from `first_index`. Where the ReLU
    gives zero the index is 0, whose gradient the backward pass discards.
    """
    right, below, diagonal = values[x_offset:], values[y_offset:], values[y_offset + x_offset :]
    for n in range(len(values) - y_offset - x_offset):
        maximum, index = np.float32(0), np.uint32(0)
        pool = (values[n], 0), (right[n], x_offset), (below[n], y_offset), (diagonal[n], y_offset + x_offset)
        for value, offset in pool:
            index = np.uint32(first_index + n + offset) if value > maximum else index
            maximum = value if value > maximum else maximum
        maxima[n], indices[n] = maximum, index


@compile_kernel(parallel=True)
def _convolve_and_pool(
    inputs: np.ndarray,
    taps: np.ndarray,
    bias: np.ndarray,
    height: int,
    width: int,
    pool_y: int,
    pool_x: int,
    pooled: np.ndarray,
    argmax_indices: np.ndarray,
) -> None:
    """Convolve `inputs`, (batch, channel, t × `height` × `width`), and write the rectified pool maxima to `pooled`.

    `argmax_indices` receives the index of each maximum in the zero-padded gradient of `_backpropagate_convolution`.
    """
    batch_size, filter_count, frame_count, row_count, column_count = pooled.shape
    frame_size = height * width
    max_tap_offset = frame_size + width + 1
    frames_per_block = max(1, VALUES_PER_BLOCK // frame_size)
    for task in prange(batch_size * filter_count):
        sample, f = task // filter_count, task % filter_count
        buffer = np.empty(frames_per_block * frame_size, np.float32)
        maxima = np.empty(frames_per_block * frame_size, np.float32)
        indices = np.empty(frames_per_block * frame_size, np.uint32)
        for first_frame in range(0, frame_count, frames_per_block):
            block_frame_count = min(frames_per_block, frame_count - first_frame)
            start = first_frame * frame_size
            convolved = buffer[: block_frame_count * frame_size - width - 1]
            for n in range(len(convolved)):
                convolved[n] = bias[f]
            for channel in range(inputs.shape[1]):
                _add_convolution(
                    convolved, inputs[sample, channel, start:], taps[f, channel], frame_size, width
                )
            _compute_sliding_maxima(
                convolved, pool_x - 1, (pool_y - 1) * width, max_tap_offset + start, maxima, indices
            )
            for t in range(block_frame_count):
                for y in range(row_count):
                    for x in range(column_count):
                        corner = np.uint64(t * frame_size + y * pool_y * width + x * pool_x)
                        maximum, index = maxima[corner], indices[corner]
                        pooled[sample, f, first_frame + t, y, x] = maximum
                        argmax_indices[sample, f, first_frame + t, y, x] = index


@compile_kernel(parallel=True)
def _backpropagate_convolution(
    pooled_gradient: np.ndarray,
    argmax_indices: np.ndarray,
    inputs: np.ndarray,
    taps: np.ndarray,
    height: int,
    width: int,
    unpooled_gradients: np.ndarray,
    input_gradient: np.ndarray,
    tap_gradients: np.ndarray,
    bias_gradients: np.ndarray,
) -> None:
    """Backpropagate `pooled_gradient` into `input_gradient`, and each sample's `tap_gradients` and `bias_gradients`.

    `unpooled_gradients` is workspace. It and `input_gradient` are empty if the input needs no gradient.
    """
    batch_size, channel_count, input_length = inputs.shape
    filter_count = len(taps)
    frame_size = height * width
    max_tap_offset = frame_size + width + 1
    for task in prange(batch_size * filter_count):
        sample, f = task // filter_count, task % filter_count
        # If no input gradient needs it later, a temporary array is faster, because it stays in cache.
        unpooled = (
            unpooled_gradients[sample, f]
            if len(unpooled_gradients)
            else np.empty(unpooled_gradients.shape[2], np.float32)
        )
        unpooled.fill(0)
        for n in range(pooled_gradient.shape[2]):
            unpooled[argmax_indices[sample, f, n]] = pooled_gradient[sample, f, n]
        unpooled[0] = 0
        bias_gradients[sample, f] = _compute_sum(unpooled)
        for channel in range(channel_count):
            _compute_tap_gradients(
                unpooled[max_tap_offset:input_length],
                inputs[sample, channel],
                frame_size,
                width,
                tap_gradients[sample, f, channel],
            )
    for task in prange(len(input_gradient) * channel_count):
        sample, channel = task // channel_count, task % channel_count
        for f in range(filter_count):
            reversed_taps = taps[f, channel, ::-1]
            _add_convolution(
                input_gradient[sample, channel],
                unpooled_gradients[sample, f],
                reversed_taps,
                frame_size,
                width,
            )


@compile_kernel(fastmath=True)
def _compute_sum(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for n in range(len(values)):
        total += values[n]
    return total
