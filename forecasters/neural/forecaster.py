"""Base classes that adapt a torch module to the Forecaster interface."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.archive import add_key_prefix, extract_by_prefix
from forecasters.core.chunks import CHUNK_VALUES, map_snapshots
from forecasters.core.interface import Forecaster, check_applicable, get_parameter_names, takes_inputs
from forecasters.core.rollout import is_finite, iterate_forecasts, pad_inputs
from forecasters.core.scaling import Scaling
from forecasters.core.streaming import transform_snapshots
from forecasters.core.windows import Windows, get_shared_snapshots
from forecasters.modal.basis import Basis
from forecasters.modal.gappy import reestimate_gaps
from forecasters.neural.batches import BatchLoader
from forecasters.neural.cuda_graphs import GraphedFunction
from forecasters.neural.training import TrainingConfig, TrainingLoss, train_network
from forecasters.neural.weights import export_weights, load_weights


class NetworkForecaster(Forecaster):
    """Trains `build`'s module, from (batch, k, *shape) to (batch, p, *shape), on the RMSE of encoded fields.

    The loss weights each cell by its size, as the ranking does, and excludes imputed values.
    """

    codec_type: type[Scaling] | type[Basis] = Scaling
    max_validation_windows: int | None = None
    """The maximum number of evenly spaced windows in the validation loss; None uses all of them."""
    supports_cuda_graphs = False
    """Whether the module only launches kernels, so that a GPU can replay them without running its Python code."""

    @abstractmethod
    def build(self, k: int, p: int, shape: tuple[int, ...]) -> nn.Module:
        """Return a new module from (batch, `k`, *shape) to (batch, `p`, *shape), where `shape` is (*space, c).

        To use known inputs, take their number as a fourth argument, `inputs`. If it is not 0, the module also
        receives their standardised values, as (batch, k + p, inputs). An argument `static_fields` works likewise,
        and the module then receives those last, as (batch, *space, fields).
        """

    def has_inputs_parameter(self) -> bool:
        """Return whether both `predict` and `build` have an `inputs` parameter."""
        return super().has_inputs_parameter() and "inputs" in get_parameter_names(self.build)[3:]

    def takes_static_fields(self) -> bool:
        """Return whether both `predict` and `build` have a `static_fields` parameter."""
        return super().takes_static_fields() and "static_fields" in get_parameter_names(self.build)[3:]

    def _build_network(self) -> nn.Module:
        """Return an untrained network for the sizes and the known inputs that `state` records."""
        k, p, *shape = self.state["sizes"].tolist()
        input_counts = {
            name: len(self.state.get(f"{name}/scale", ()))
            for name in ("inputs", "static_fields")
            if name in get_parameter_names(self.build)[3:]
        }
        return self.build(k, p, tuple(shape), **input_counts)

    def _encode_inputs(self, name: str, values: np.ndarray | None) -> np.ndarray | None:
        """Return the `values` of "inputs" or "static_fields", by `name`, standardised; None if the fit had none."""
        if values is None or f"{name}/scale" not in self.state:
            return None
        return Scaling.from_state(extract_by_prefix(self.state, name)).encode(values)

    @abstractmethod
    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return the batch size, step count, schedule and optimiser options for fitting on `train`."""

    def fit_codec(self, train: Windows) -> Scaling | Basis:
        """Return the map from fields to the module's units, fitted on `train`; by default, standardisation."""
        return Scaling.fit_standard(train, about_mean_field=False)

    def initialise_network(self, encoded_snapshots: np.ndarray, train: Windows) -> None:
        """Set the data-dependent initial weights of `network`. `encoded_snapshots` is `train.snapshots`, encoded."""

    def create_loss(self, loader: BatchLoader, train: Windows) -> TrainingLoss:
        """Return the loss on batches of indices into `train`, whose windows `loader` gathers."""
        train_origins = loader.upload_array(train.origins.copy())

        def compute_loss(window_indices: Tensor) -> Tensor:
            origins = train_origins[window_indices]
            forecast = self.network(loader.gather_histories(origins), *loader.gather_inputs(origins))
            return loader.compute_rmse(forecast, origins)

        return self._attach_loader(compute_loss, loader, train, train.origins, range(-train.k, train.p))

    def _attach_loader(
        self,
        compute_loss: Callable[[Tensor], Tensor],
        loader: BatchLoader,
        train: Windows,
        origins: np.ndarray,
        offsets: range,
    ) -> TrainingLoss:
        """Return `compute_loss` on `train`, for which `loader` loads `offsets` from each of a batch's `origins`."""
        batch_size = self.create_training_config(train).batch_size
        loader.reserve_buffers(max(batch_size * len(offsets), train.k + train.p))
        return TrainingLoss(
            compute_loss, lambda batches: loader.load_batches([origins[batch] for batch in batches], offsets)
        )

    def create_forward(self) -> Callable[..., Tensor]:
        """Return the function from encoded histories and any known inputs to forecasts, (batch, p, *shape)."""
        return self.network

    def forecast_sliding_windows(self, frames: Tensor) -> Tensor:
        """Return the forecast from every k consecutive encoded `frames`, (n, *shape), as (n - k + 1, p, *shape)."""
        k = int(self.state["sizes"][0])
        return self.network(frames.unfold(0, k, 1).movedim(-1, 1).contiguous())

    @cached_property
    def codec(self) -> Scaling | Basis:
        """The map between physical fields and the module's units, set by `fit` or restored from `state`."""
        return self.codec_type.from_state(self.state)

    @cached_property
    def network(self) -> nn.Module:
        """The trained module on the context's device, set by `fit` or restored from `state`."""
        network = self._build_network()
        load_weights(network, extract_by_prefix(self.state, "weights"))
        return network.to(self.context.device).eval()

    def fit(self, train: Windows, validation: Windows) -> None:
        """Train a new network on `train`, and store the weights with the lowest loss on `validation` in `state`."""
        check_applicable(self, train)
        if train.inputs is not None and takes_inputs(self):
            self.state.update(add_key_prefix("inputs", Scaling.fit_inputs(train.inputs).to_state()))
        if train.static_fields is not None and self.takes_static_fields():
            cells = train.static_fields.reshape(-1, train.static_fields.shape[-1])
            self.state.update(
                add_key_prefix("static_fields", Scaling.fit_inputs(cells.astype(float)).to_state())
            )
        loader = self._create_loader(train, validation)
        encoded_snapshots = loader.windows.snapshots
        sizes = np.array([train.k, train.p, *encoded_snapshots.shape[1:]])
        self.state.update(self.codec.to_state(), sizes=sizes)
        self.state["periodic"] = np.array(train.layout.periodic, int)
        torch.manual_seed(self.context.seed)
        self.network = network = self._build_network()
        vars(self).pop("_forward", None)  # its graphs would read the weights of an earlier fit
        self.initialise_network(encoded_snapshots[: len(train.snapshots)], train)
        network.to(self.context.device)
        loss = self.create_loss(loader, train)
        validation_sample = validation.subsample_evenly(self.max_validation_windows or len(validation))
        validate = partial(self._compute_validation_loss, loader, validation_sample)
        training_config = replace(
            self.create_training_config(train),
            use_cuda_graphs=self.supports_cuda_graphs and loader.is_resident,
        )
        train_network(network, loss, validate, len(train), training_config, self.context, self.summary)
        network.eval()
        self.state.update(add_key_prefix("weights", export_weights(network)))

    def _create_loader(self, train: Windows, validation: Windows) -> BatchLoader:
        """Fit `codec` on `train`, and return a loader for the encoded windows of both splits.

        A loss on fields masks out imputed values. A loss on POD coefficients cannot, so it uses gappy-POD estimates.
        """
        target_windows, imputed_mask = validation, validation.filled
        if self.codec_type is Basis:
            train, target_windows = reestimate_gaps(train, validation)
            imputed_mask = None
        self.codec = self.fit_codec(train)
        # POD coefficients are small enough to store, and too slow to compute again for each batch.
        encode_snapshots = map_snapshots if self.codec_type is Basis else transform_snapshots
        histories = targets = encode_snapshots(self.codec.encode, validation.snapshots)
        if target_windows is not validation:
            targets = encode_snapshots(self.codec.encode, target_windows.snapshots)
        if isinstance(self.codec, Scaling):
            error_weights = (self.codec.scale > 0) * train.layout.sqrt_weights
        else:
            error_weights = np.ones(())
        encoded_windows = replace(
            validation,
            snapshots=histories,
            filled=imputed_mask,
            inputs=self._encode_inputs("inputs", validation.inputs),
            static_fields=self._encode_inputs("static_fields", validation.static_fields),
        )
        return BatchLoader(encoded_windows, targets, error_weights, self.context.device)

    @torch.no_grad()
    def _compute_validation_loss(self, loader: BatchLoader, windows: Windows) -> float:
        """Return the network's RMSE on `windows` in encoded units, and leave the network in evaluation mode."""
        self.network.eval()
        mse_sum = torch.zeros((), dtype=torch.float64, device=self.context.device)
        for batch in loader.load_batches(loader.split_into_batches(windows), range(-windows.k, windows.p)):
            frames = loader.get_shared_frames(batch)
            origins = loader.upload_array(batch.copy())
            if frames is None:
                forecast = self.network(loader.gather_histories(origins), *loader.gather_inputs(origins))
            else:
                forecast = self.forecast_sliding_windows(frames)
            mse_sum += loader.compute_mse(forecast, origins).double() * len(batch)
        return math.sqrt(mse_sum.item() / len(windows))

    @torch.no_grad()
    def predict(
        self, past: np.ndarray, inputs: np.ndarray | None = None, static_fields: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecasts from `past`, `inputs` and `static_fields`. Overlapping windows share their encoding."""
        past = past[:, -self.state["sizes"][0] :]
        frames = get_shared_snapshots(past)
        input_arguments = [
            *self._upload_inputs("inputs", inputs),
            *self._upload_inputs("static_fields", static_fields),
        ]
        if frames is not None and not input_arguments:
            forecast = self.forecast_sliding_windows(self._upload_array(self.codec.encode(frames)))
        else:
            forecast = self._forward(self._upload_histories(past), *input_arguments)
        return self.codec.decode(forecast.cpu().numpy())

    @torch.no_grad()
    def roll_out_on_device(
        self,
        past: np.ndarray,
        step_count: int,
        inputs: np.ndarray | None,
        static_fields: np.ndarray | None = None,
    ) -> Iterator[np.ndarray]:
        """Yield `step_count` snapshots of the rollout from `past` and `inputs`, p at a time, while they are finite.

        The result equals repeated calls of `predict` up to rounding, but the histories stay encoded on the device,
        and the forecasts return to the host a chunk at a time.
        """
        p = int(self.state["sizes"][1])
        # Constant cells are set to zero, as decoding and encoding again would do.
        varying_mask = self._upload_array(
            self.codec.scale > 0 if isinstance(self.codec, Scaling) else np.ones((), bool)
        )

        field_arguments = self._upload_inputs("static_fields", static_fields)

        def forecast_encoded(histories: Tensor, inputs: Tensor | None) -> Tensor:
            return (
                self._forward(histories, *([] if inputs is None else [inputs]), *field_arguments)
                * varying_mask
            )

        input_arguments = self._upload_inputs("inputs", pad_inputs(inputs, past.shape[1], p, step_count))
        padded_inputs = input_arguments[0] if input_arguments else None
        histories = self._upload_histories(past)
        forecasts = iterate_forecasts(forecast_encoded, p, histories, step_count, padded_inputs, torch.cat)
        forecasts_per_chunk = max(1, CHUNK_VALUES // (p * past[:, 0].size))
        for chunk in itertools.batched(forecasts, forecasts_per_chunk, strict=False):
            fields = self.codec.decode(torch.cat(chunk, 1).cpu().numpy())
            for forecast in np.split(fields, range(p, fields.shape[1], p), 1):
                if not is_finite(forecast):
                    return
                yield forecast.astype(past.dtype, copy=False)

    @cached_property
    def _forward(self) -> Callable[..., Tensor]:
        """The function from `create_forward`, replayed as a CUDA graph if `supports_cuda_graphs` is True."""
        return GraphedFunction(self.create_forward()) if self.supports_cuda_graphs else self.create_forward()

    def _upload_histories(self, past: np.ndarray) -> Tensor:
        """Return `past`, (batch, k, *space, c), encoded and on the device."""
        encoded_snapshots = self.codec.encode(past.reshape(-1, *past.shape[2:]))
        return self._upload_array(encoded_snapshots).unflatten(0, past.shape[:2])

    def _upload_inputs(self, name: str, values: np.ndarray | None) -> list[Tensor]:
        """Return `_encode_inputs(name, values)` on the device, as a list of no or one argument of the network."""
        encoded_values = self._encode_inputs(name, values)
        return [] if encoded_values is None else [self._upload_array(encoded_values)]

    def _upload_array(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the device."""
        return torch.from_numpy(array).to(self.context.device)


@dataclass
class TorchForecaster(NetworkForecaster):
    """Trains any torch module with Adam on the RMSE of standardised fields. Implement `build`.

    Settings: `steps`; `batch`; and the `learning_rate`, which rises to this peak and then falls to zero.
    """

    steps: PositiveInt = 2000
    batch: PositiveInt = 16
    learning_rate: PositiveFloat = 3e-3

    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return a one-cycle schedule with the settings `batch`, `steps` and `learning_rate`."""
        return TrainingConfig.create_one_cycle(self.batch, self.steps, self.learning_rate)
