"""Training-mode batch normalisation of (batch, channel, values). torch's is slow with so few channels.

Each float32 sum is a separate kernel with one loop. In a nested loop, it rounds differently once the kernel is cached.
"""

import numpy as np
from numba import prange

from forecasters.core.jit import compile_kernel


@compile_kernel(parallel=True)
def normalise_batch(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    running_means: np.ndarray,
    running_variances: np.ndarray,
    momentum: float,
    eps: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Standardise each channel of `x` in place, and update `running_means` and `running_variances` by `momentum`.

    Return the standardised `x` times `weight` plus `bias`, and each channel's inverse standard deviation.
    """
    batch_size, channel_count, length = x.shape
    value_count = batch_size * length
    output = np.empty_like(x)
    inverse_stds = np.empty(channel_count, np.float32)
    for channel in prange(channel_count):
        mean, variance, inverse_stds[channel] = _normalise_channel(
            x, channel, weight[channel], bias[channel], eps, output
        )
        unbiased_variance = variance * value_count / max(value_count - 1, 1)
        running_means[channel] += momentum * (mean - running_means[channel])
        running_variances[channel] += momentum * (unbiased_variance - running_variances[channel])
    return output, inverse_stds


@compile_kernel(fastmath=True)
def _normalise_channel(
    x: np.ndarray, channel: int, weight: np.float32, bias: np.float32, eps: float, output: np.ndarray
) -> tuple[np.float32, float, np.float32]:
    """Standardise one `channel` of `x` in place, and write it times `weight` plus `bias` to `output`.

    Return the channel's mean, biased variance and inverse standard deviation.
    """
    batch_size, _, length = x.shape
    value_count = batch_size * length
    value_sum = square_sum = 0.0
    for sample in range(batch_size):
        for n in range(length):
            value = np.float64(x[sample, channel, n])
            value_sum += value
            square_sum += value * value
    mean = np.float32(value_sum / value_count)
    variance = max(square_sum / value_count - (value_sum / value_count) ** 2, 0.0)
    inverse_std = np.float32(1 / np.sqrt(variance + eps))
    for sample in range(batch_size):
        for n in range(length):
            x[sample, channel, n] = (x[sample, channel, n] - mean) * inverse_std
            output[sample, channel, n] = x[sample, channel, n] * weight + bias
    return mean, variance, inverse_std


@compile_kernel(parallel=True)
def backpropagate_batch_norm(
    output_gradient: np.ndarray, standardised: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients with respect to the input, weight and bias of `normalise_batch`, from `output_gradient`.

    `standardised` is the standardised input, and `slopes` is each channel's weight over its standard deviation.
    """
    batch_size, channel_count, length = output_gradient.shape
    input_gradient = np.empty_like(output_gradient)
    weight_gradient = np.empty_like(slopes)
    bias_gradient = np.empty_like(slopes)
    for channel in prange(channel_count):
        gradient_sum = product_sum = np.float32(0)
        for sample in range(batch_size):
            sample_gradient_sum, sample_product_sum = _compute_sum_and_dot(
                output_gradient[sample, channel], standardised[sample, channel]
            )
            gradient_sum = gradient_sum + sample_gradient_sum
            product_sum = product_sum + sample_product_sum
        weight_gradient[channel] = product_sum
        bias_gradient[channel] = gradient_sum
        slope = slopes[channel]
        mean_gradient = gradient_sum / np.float32(batch_size * length)
        mean_product = product_sum / np.float32(batch_size * length)
        for sample in range(batch_size):
            for n in range(length):
                centred = output_gradient[sample, channel, n] - mean_gradient
                input_gradient[sample, channel, n] = slope * (
                    centred - mean_product * standardised[sample, channel, n]
                )
    return input_gradient, weight_gradient, bias_gradient


@compile_kernel(fastmath=True)
def _compute_sum_and_dot(gradient: np.ndarray, standardised: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the sum of `gradient` and its dot product with `standardised`."""
    gradient_sum = product_sum = np.float32(0)
    for n in range(len(gradient)):
        gradient_sum += gradient[n]
        product_sum += gradient[n] * standardised[n]
    return gradient_sum, product_sum
