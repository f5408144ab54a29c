"""A Fourier neural operator from the `neuraloperator` package, forecasting the change from the last snapshot."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import FNO
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.windows import Windows
from forecasters.neural.increments import IncrementForecaster, IncrementNetwork

DOMAIN_PADDING_FRACTION = 0.1
"""The zero padding of a non-periodic axis, as a fraction of its length. It keeps the FFT from coupling the ends."""


class AlignedSpectralConv(SpectralConv):
    """A Fourier layer that keeps each mode at its wavenumber.

    The layer of `neuraloperator` 2.0.0 inverts `fftshift` with `fftshift`, which moves every mode by one wavenumber
    along an axis of odd length.
    """

    def forward(self, x: Tensor, output_shape: Any = None) -> Tensor:
        """Return the spectral convolution of `x`, (batch, channels, *space). `output_shape` is ignored.

        Only the retained modes are transformed, by DFT matrices. That needs no shift, and is faster than an FFT.
        """
        weight = self.weight.to_tensor()
        *complex_transforms, (real_forward, real_inverse) = (
            _create_dft_matrices(length, mode_count, axis == x.ndim - 1, x.device)
            for axis, (length, mode_count) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True), 2)
        )
        modes = torch.view_as_complex((x @ real_forward).unflatten(-1, (-1, 2)))
        for axis, (forward, _) in enumerate(complex_transforms, 2):
            modes = torch.tensordot(modes, forward, ([axis], [0])).movedim(-1, axis)
        mode_matrices = modes.movedim((0, 1), (-2, -1)).contiguous()
        weight_matrices = weight.movedim((0, 1), (-2, -1)).contiguous()
        modes = (mode_matrices @ weight_matrices).movedim((-2, -1), (0, 1))
        for axis, (_, inverse) in enumerate(complex_transforms, 2):
            modes = torch.tensordot(modes, inverse, ([axis], [0])).movedim(-1, axis)
        return torch.view_as_real(modes).flatten(-2) @ real_inverse + self.bias


@cache
def _create_dft_matrices(
    length: int, mode_count: int, is_last_axis: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the forward and inverse DFT matrices between `length` points and their lowest `mode_count` modes.

    If `is_last_axis`, the transform is real, with the real and imaginary parts of each mode interleaved.
    """
    wavenumbers = np.arange(mode_count) - (0 if is_last_axis else mode_count // 2)
    basis = np.exp(-2j * np.pi * np.outer(np.arange(length), wavenumbers) / length).astype(np.complex64)
    if not is_last_axis:
        return torch.tensor(basis / length, device=device), torch.tensor(basis.conj().T, device=device)
    # Every mode but the mean and the Nyquist mode also represents its complex conjugate.
    multiplicities = np.where(2 * wavenumbers % length, 2, 1).astype(np.float32)
    forward = (basis / length).view(np.float32)
    inverse = (basis * multiplicities).view(np.float32).T
    return torch.tensor(forward, device=device), torch.tensor(inverse, device=device)


class FnoNetwork(IncrementNetwork):
    """A Fourier neural operator with the past frames as input channels and the horizons as output channels."""

    def __init__(
        self,
        frame_count: int,
        p: int,
        shape: tuple[int, ...],
        settings: Fno,
        input_count: int = 0,
        static_field_count: int = 0,
    ):
        super().__init__(frame_count, p, shape, input_count, static_field_count)
        periodic = settings.periodic
        is_aligned = "aligned" in settings.state
        padding = [0 if is_periodic else DOMAIN_PADDING_FRACTION for is_periodic in periodic]
        self.operator = FNO(
            n_modes=tuple(min(settings.modes, length) for length in shape[:-1]),
            in_channels=self.channel_count,
            out_channels=p * shape[-1],
            hidden_channels=settings.width,
            n_layers=settings.layers,
            # A positional embedding helps on a bounded domain; on a periodic one it breaks translation symmetry.
            positional_embedding=None if all(periodic) else "grid",
            domain_padding=None if all(periodic) else padding,
            # Weights that were saved in format 1 were trained with the package's layer.
            conv_module=AlignedSpectralConv if is_aligned else SpectralConv,
        )
        if is_aligned:  # a zero output layer makes the untrained network equal to persistence
            nn.init.zeros_(self.operator.projection.fcs[-1].weight)
            nn.init.zeros_(self.operator.projection.fcs[-1].bias)

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Apply the operator to `channels`, (batch, channel_count, *space), and return (batch, p × c, *space)."""
        return self.operator(channels.contiguous())


@dataclass
class Fno(IncrementForecaster):
    """A Fourier neural operator (Li and others, 2021) for 1-D to 3-D grids, from the `neuraloperator` package.

    Settings: Fourier `modes` along each axis; `width`; `layers`; the number of past `frames` in the input; `steps`;
    `batch`; the peak `learning_rate`; the `noise` on training histories; and the successive forecasts to `unroll`.

    The default `learning_rate` was the best of 0.005, 0.01 and 0.02 in a short fit, on the validation windows of
    `jet-irregular`.
    """

    learning_rate: PositiveFloat = 2e-2
    modes: PositiveInt = 16
    width: PositiveInt = 24
    layers: PositiveInt = 4
    max_default_steps = 1800

    def fit(self, train: Windows, validation: Windows) -> None:
        """Record in `state` that the network uses AlignedSpectralConv, then fit it on `train` and `validation`."""
        self.state["aligned"] = np.array(True)
        super().fit(train, validation)

    def build(
        self, k: int, p: int, shape: tuple[int, ...], inputs: int = 0, static_fields: int = 0
    ) -> nn.Module:
        """Return an FnoNetwork from at most `k` snapshots of `shape`, `inputs` and `static_fields` to `p` snapshots."""
        return FnoNetwork(min(k, self.frames), p, shape, self, inputs, static_fields)
