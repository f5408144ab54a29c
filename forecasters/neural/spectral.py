"""The `spectral` forecaster for periodic grids: a learned time stepper in the form of a pseudo-spectral solver.

With F the state's spectrum, each stage of a step adds L F + M N + M' (N - N_previous), where N is the spectrum of
products of filtered fields. The equations of fluids have this form, but the filters are learned from the data alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.chunks import iterate_chunks
from forecasters.core.periodicity import require_periodic_grid
from forecasters.core.windows import Windows
from forecasters.neural.filters import SplineFilterBank, compute_wavevectors
from forecasters.neural.increments import IncrementForecaster, IncrementNetwork
from forecasters.neural.training import TrainingConfig

MAX_CALIBRATION_VALUES = 2**24
"""The maximum number of snapshot values to which the initial linear step is fitted, given at least 64 windows."""
MAX_FACTOR_STD = 8.0
"""The bound on each factor of a product, in standard deviations. Larger factors would diverge within one step."""
WEAK_SHELL_FRACTION = 0.03
"""A shell (a half-octave of wavenumbers) is weak if its peak training energy is under this fraction of their sum."""
MAX_SHELL_ENERGY_RATIO = 1.5
"""A weak shell is damped above this multiple of its peak training energy, because divergence starts in small scales."""
MAX_TOTAL_ENERGY_RATIO = 1.25
"""The bound on the state's total energy, as a multiple of its peak in training, so that a rollout cannot diverge."""


class SpectralNetwork(IncrementNetwork):
    """One time step of `stage_count` stages, from the last snapshot alone.

    Each step projects out the directions that have no energy in training, such as the divergence of an incompressible
    flow, so that errors cannot accumulate in them.

    Spectra are (batch, channels, modes), and a matrix of filters is (out channels, in channels, modes).
    """

    linear_step: Tensor
    """The least-squares change of each mode in one step, (c, c + 1, modes). The last column is a constant forcing."""
    correction_scale: Tensor
    """The scale of the learned `correction` to `linear_step`: small where the least-squares residual is small."""
    projection: Tensor
    """The projection of each mode onto the directions that have energy in training, (c, c, modes)."""
    shell_membership: Tensor
    """The one-hot shell of each mode, (modes, shells)."""
    max_shell_energies: Tensor
    max_total_energy: Tensor

    def __init__(self, shape: tuple[int, ...], spacing: np.ndarray, stage_count: int):
        super().__init__(frame_count=1, p=1, shape=shape, input_count=0)
        self.space = shape[:-1]
        self.stage_count = stage_count
        c = shape[-1]
        product_count = c + 2
        vectors = compute_wavevectors(self.space, spacing)
        mode_count = vectors.shape[1]
        group_shapes = {
            "factors": (2 * product_count, c),
            "linear": (stage_count, c, c),
            "products": (2 * stage_count - 1, c, product_count),
        }
        self.filters = SplineFilterBank(vectors, group_shapes)
        self.filters.randomise_weights(2 * product_count * c, 0.7 / c**0.5)
        # These have a value per mode: the linear step, the forcing and spectral cut-offs need not be smooth.
        self.correction = nn.Parameter(torch.zeros(c, c + 1, mode_count, 2))
        self.gains = nn.Parameter(torch.zeros(2, mode_count))
        half_octaves = np.round(2 * np.log2(np.linalg.norm(vectors, axis=0) + 1e-300))
        shells, shell_indices = np.unique(half_octaves, return_inverse=True)
        self.register_buffer("shell_membership", torch.eye(len(shells))[shell_indices], persistent=False)
        self.register_buffer("max_shell_energies", torch.zeros(len(shells)))
        self.register_buffer("max_total_energy", torch.zeros(()))
        self.register_buffer("linear_step", torch.zeros(c, c + 1, mode_count, dtype=torch.cfloat))
        self.register_buffer("correction_scale", torch.zeros(c, c + 1, mode_count))
        self.register_buffer("projection", torch.zeros(c, c, mode_count, dtype=torch.cfloat))

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Return the change of `channels`, (batch, c, *space), in one time step, in units of `change_scale`."""
        filters = self.filters()
        change_scale = self.change_scale.view(-1, 1, 1)
        factor_filters = filters["factors"] * (1 + self.gains[0])
        base_filter, *stage_filters = (filters["products"] * (change_scale * (1 + self.gains[1]))).unbind()
        product_filters = [base_filter, *(base_filter + offset for offset in stage_filters[::2])]
        difference_filters = stage_filters[1::2]
        corrected_step = self.linear_step + torch.view_as_complex(self.correction) * self.correction_scale
        stage_step = corrected_step / self.stage_count
        initial_state = state = self._compute_spectra(channels)
        linear_increment = _apply_filters(stage_step[:, :-1], state) + stage_step[:, -1]
        previous_products = None
        for stage, linear_filter in enumerate(filters["linear"] * change_scale):
            factors = self._compute_fields(_apply_filters(factor_filters, state))
            left_factors, right_factors = factors.clamp(-MAX_FACTOR_STD, MAX_FACTOR_STD).chunk(2, 1)
            products = self._compute_spectra(left_factors * right_factors)
            state = (
                state
                + linear_increment
                + _apply_filters(linear_filter, state)
                + _apply_filters(product_filters[stage], products)
            )
            if previous_products is not None:
                state = state + _apply_filters(difference_filters[stage - 1], products - previous_products)
            previous_products = products
        state = _apply_filters(self.projection, state)
        if not self.training:
            state = self._limit_energy(state, initial_state)
        return (self._compute_fields(state) - channels) / self.change_scale.view(-1, *[1] * len(self.space))

    def _limit_energy(self, state: Tensor, initial_state: Tensor) -> Tensor:
        """Return the spectra `state`, damped where a shell's energy or the total energy exceeds its limit.

        A limit that `initial_state` already exceeds is raised to the energy of `initial_state`.
        """
        initial_energies = self._compute_shell_energies(initial_state)
        shell_limits = torch.maximum(self.max_shell_energies, initial_energies) + 1e-30
        shell_ratios = (self._compute_shell_energies(state) / shell_limits).clamp(min=1)
        # A diverging shell is damped to below its limit; at the limit it would keep transferring energy to others.
        state = state * (shell_ratios**-2 @ self.shell_membership.T)[:, None]
        total_limit = torch.maximum(self.max_total_energy, initial_energies.sum(1)) + 1e-30
        total_ratio = self._compute_shell_energies(state).sum(1) / total_limit
        return state * total_ratio.clamp(min=1).rsqrt()[:, None, None]

    @torch.no_grad()
    def calibrate_buffers(self, snapshots: np.ndarray, origins: np.ndarray) -> None:
        """Fit the energy limits, the projection and the linear step to the pairs of `snapshots` ending at `origins`."""
        moments = torch.zeros(())
        for rows in iterate_chunks(len(origins), 8 * snapshots[0].size):
            previous = self._compute_spectra(torch.from_numpy(snapshots[origins[rows] - 1]).movedim(-1, 1))
            current = self._compute_spectra(torch.from_numpy(snapshots[origins[rows]]).movedim(-1, 1))
            energies = torch.cat(
                [self._compute_shell_energies(previous), self._compute_shell_energies(current)]
            )
            self.max_shell_energies = torch.maximum(self.max_shell_energies, energies.amax(0))
            self.max_total_energy = torch.maximum(
                self.max_total_energy, MAX_TOTAL_ENERGY_RATIO * energies.sum(1).max()
            )
            terms = torch.cat([previous, torch.ones_like(previous[:, :1]), current - previous], 1)
            terms = terms.permute(2, 0, 1).to(torch.cdouble).contiguous()
            moments = moments + terms.mH @ terms / len(origins)
        peak_energies = self.max_shell_energies
        is_weak = peak_energies < WEAK_SHELL_FRACTION * peak_energies.sum()
        self.max_shell_energies = torch.where(is_weak, MAX_SHELL_ENERGY_RATIO * peak_energies, torch.inf)
        self._fit_linear_step(moments)

    def _fit_linear_step(self, moments: Tensor) -> None:
        """Set `projection`, `linear_step` and `correction_scale` by ridge regression on each mode.

        `moments`, (modes, 2 c + 1, 2 c + 1), holds the second moments of the state, a constant 1 and the change.
        """
        c = len(self.projection)
        gram = moments[:, : c + 1, : c + 1]
        cross_moments = moments[:, : c + 1, c + 1 :]
        eigenvalues, eigenvectors = torch.linalg.eigh(gram[:, :c, :c])
        max_eigenvalues = eigenvalues[:, -1:]
        # The other directions hold only round-off, such as the divergence of an incompressible flow.
        has_energy = (eigenvalues > 1e-12) & (eigenvalues > 1e-7 * max_eigenvalues)
        self.projection[:] = ((eigenvectors * has_energy[:, None]) @ eigenvectors.mH).permute(2, 1, 0)
        ridge = 1e-11 + 1e-6 * max_eigenvalues[..., None]
        coefficients = torch.linalg.solve(gram + ridge * torch.eye(c + 1), cross_moments)
        self.linear_step[:] = coefficients.permute(2, 1, 0)
        residual_rms = _compute_rms(moments[:, c + 1 :, c + 1 :] - cross_moments.mH @ coefficients)
        state_rms = _compute_rms(gram)[:c]
        self.correction_scale[:, :c] = 0.3 * (residual_rms[:, None] / (state_rms + 1e-4)).clamp(max=1)
        self.correction_scale[:, c] = 0.3 * (residual_rms + gram[:, c, :c].abs().T)

    def _compute_spectra(self, fields: Tensor) -> Tensor:
        """Return the orthonormal real FFT of `fields`, (batch, channels, *space), as (batch, channels, modes)."""
        return torch.fft.rfftn(fields, self.space, norm="ortho").flatten(2)

    def _compute_fields(self, spectra: Tensor) -> Tensor:
        """Return the inverse FFT of `spectra`, (batch, channels, modes), as (batch, channels, *space)."""
        return torch.fft.irfftn(spectra.unflatten(2, (*self.space[:-1], -1)), self.space, norm="ortho")

    def _compute_shell_energies(self, spectra: Tensor) -> Tensor:
        """Return the energy of `spectra` in each shell, summed over channels, as (batch, shells)."""
        return (spectra.real.square() + spectra.imag.square()).sum(1) @ self.shell_membership


def _apply_filters(filters: Tensor, spectra: Tensor) -> Tensor:
    """Return the product, for each mode, of `filters`, (out, in, modes), and `spectra`, (batch, in, modes)."""
    return filters[:, 0] * spectra if spectra.shape[1] == 1 else (filters * spectra[:, None]).sum(2)


def _compute_rms(moments: Tensor) -> Tensor:
    """Return the square roots of the diagonals of the second `moments`, (modes, n, n), as (n, modes)."""
    return moments.diagonal(0, 1, 2).real.clamp(min=0).sqrt().T


@dataclass
class Spectral(IncrementForecaster):
    """A pseudo-spectral solver with learned filters for periodic grids, designed for this benchmark.

    The network learns one time step of `stages` stages, and a forecast applies it p times. Training uses twice the
    `noise` of the other networks, and samples bursts more often, since most errors and divergences start in them.
    """

    batch: PositiveInt = 4
    learning_rate: PositiveFloat = 2.5e-2
    unroll: PositiveInt | None = 2
    noise: NonNegativeFloat = 0.3
    stages: PositiveInt = 6
    base_sampling_weight = 0.25
    max_default_steps = 4000

    def check(self, train: Windows) -> None:
        """Raise NotApplicable unless `train` is on a periodic grid without masked cells."""
        require_periodic_grid(train)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Train on every pair of consecutive snapshots in `train`, and select by the one-step loss on `validation`."""
        layout = train.layout
        spacing = [np.ptp(values) / max(1, len(values) - 1) or 1 for values in layout.coordinates]
        self.state.update(p=np.array(train.p), spacing=np.array(spacing or [1.0] * len(layout.space)))
        pair_origins = np.union1d(train.origins, train.find_all_origins(1, 1))
        super().fit(replace(train, origins=pair_origins, k=1, p=1), replace(validation, k=1, p=1))

    def build(self, k: int, p: int, shape: tuple[int, ...]) -> nn.Module:
        """Return a SpectralNetwork for snapshots of `shape`. `k` and `p` are both 1."""
        return SpectralNetwork(shape, self.state["spacing"], self.stages)

    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return the one-cycle schedule with Adam alone, because the network has no kernels for Muon."""
        return replace(super().create_training_config(train), use_muon=False, betas=(0.9, 0.98), eps=1e-10)

    def initialise_network(self, encoded_snapshots: np.ndarray, train: Windows) -> None:
        """Fit the network's scales, linear step and energy limits to the `encoded_snapshots` of `train`.

        The energy limits are removed if a variable has a trend, which they would stop.
        """
        super().initialise_network(encoded_snapshots, train)
        assert isinstance(self.network, SpectralNetwork)
        origins = train.subsample_evenly(max(64, MAX_CALIBRATION_VALUES // encoded_snapshots[0].size)).origins
        self.network.calibrate_buffers(encoded_snapshots, origins)
        has_trend = np.isinf(self.state["limits"]).any()
        if has_trend:
            self.network.max_shell_energies.fill_(torch.inf)
            self.network.max_total_energy.fill_(torch.inf)

    def roll_out_on_device(self, *arguments: object, **options: object) -> None:  # type: ignore[override]
        """Return None, as the network's own sizes are those of one step and not of a forecast."""

    def create_forward(self) -> Callable[..., Tensor]:
        """Return the function that takes p steps from one encoded snapshot of each window."""
        return partial(_take_steps, self.network, int(self.state["p"]))


def _take_steps(network: nn.Module, step_count: int, snapshots: Tensor) -> Tensor:
    """Return `step_count` successive outputs of `network` from `snapshots`, (batch, 1, *shape), along axis 1."""
    states = [snapshots]
    for _ in range(step_count):
        states.append(network(states[-1]))
    return torch.cat(states[1:], 1)
