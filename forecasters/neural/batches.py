"""A network's training and validation windows, as tensors on its device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forecasters.core.streaming import StreamedArray, iterate_blocks, prefetch
from forecasters.core.windows import Windows

RMSE_EPSILON = 1e-20
"""The offset under the square root of an RMSE, which keeps its gradient finite at zero error."""
MAX_GPU_MEMORY_FRACTION = 0.5
"""The fraction of a GPU's free memory that the snapshots may take. The rest is for the network's activations."""


class BatchLoader:
    """Gathers the windows of encoded snapshots by their origins, with no transfer from the host.

    `windows` has the encoded histories, inputs and static fields, and a mask of the targets that are excluded from
    errors. `targets` is its snapshots, unless their missing values were estimated separately. Errors are multiplied by
    `error_weights`, which broadcasts against one encoded snapshot.

    If the snapshots are streamed or exceed the device's memory, it holds only those of the batch that `load_batches`
    last yielded, in buffers at fixed addresses.
    """

    def __init__(self, windows: Windows, targets: np.ndarray, error_weights: np.ndarray, device: str):
        self.windows, self.host_targets, self.device = windows, targets, device
        self.k, self.p = windows.k, windows.p
        is_unweighted = (error_weights == 1).all()
        self.error_weights = None if is_unweighted else self.upload_array(error_weights.astype(np.float32))
        self.inputs = None if windows.inputs is None else self.upload_array(windows.inputs)
        self.static_fields = (
            None if windows.static_fields is None else self.upload_array(windows.static_fields)
        )
        self._run_starts = self.upload_array(np.array(windows.run_starts))
        self._offsets = self.upload_array(np.arange(-self.k, self.p))
        self._sources = {"histories": windows.snapshots}
        if targets is not windows.snapshots:
            self._sources["targets"] = targets
        if windows.filled is not None:
            self._sources["imputed_mask"] = windows.filled
        self.is_resident = _fits_on_device([*self._sources.values()], device)
        self._series = {
            name: self._upload_series(values) for name, values in self._sources.items() if self.is_resident
        }
        self._buffer_rows = torch.zeros(len(targets), dtype=torch.int64, device=device)

    def upload_array(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the device. On a CPU the two share their memory."""
        return torch.from_numpy(array).to(self.device)

    def _upload_series(self, series: np.ndarray) -> Tensor:
        """Return all of `series` on the device. A streamed or read-only array is copied a chunk at a time."""
        if isinstance(series, np.ndarray) and series.flags.writeable:
            return self.upload_array(series)
        tensor = self._allocate_rows(series, len(series))
        for rows, block in iterate_blocks(series):
            tensor[rows] = torch.tensor(block)
        return tensor

    def _allocate_rows(self, series: np.ndarray, row_count: int) -> Tensor:
        """Return an uninitialised tensor on the device for `row_count` rows of `series`."""
        dtype = torch.bool if series.dtype == bool else torch.float32
        return torch.empty((row_count, *series.shape[1:]), dtype=dtype, device=self.device)

    def reserve_buffers(self, snapshot_count: int) -> None:
        """Allocate room for batches of up to `snapshot_count` snapshots, unless all snapshots are resident."""
        if not self.is_resident:
            self._series = {
                name: self._allocate_rows(values, snapshot_count) for name, values in self._sources.items()
            }

    def split_into_batches(self, windows: Windows) -> list[np.ndarray]:
        """Return the origins of `windows` in batches that `load_batches` has room for."""
        if self.is_resident:
            return [batch.origins for batch in windows.batches()]
        batch_size = len(self._series["histories"]) // (self.k + self.p)
        return np.split(windows.origins, range(batch_size, len(windows), batch_size))

    def load_batches(self, origin_batches: Sequence[np.ndarray], offsets: range) -> Iterator[np.ndarray]:
        """Yield each of `origin_batches` once its snapshots at `offsets` are on the device, and read ahead."""
        if self.is_resident:
            yield from origin_batches
            return

        def read_batch(origins: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            times = np.unique(origins[:, None] + np.array(offsets))
            return times, {name: values[times] for name, values in self._sources.items()}

        for origins, (times, blocks) in zip(
            origin_batches, prefetch(read_batch, origin_batches), strict=True
        ):
            self._buffer_rows[self.upload_array(times)] = torch.arange(len(times), device=self.device)
            for name, block in blocks.items():
                self._series[name][: len(times)].copy_(torch.from_numpy(block))
            yield origins

    def gather_histories(self, origins: Tensor, frame_count: int | None = None) -> Tensor:
        """Return the `frame_count` (by default k) snapshots before each of `origins`, as (windows, frames, *shape)."""
        return self._gather_snapshots("histories", origins, -(frame_count or self.k), 0)

    def gather_inputs(self, origins: Tensor) -> list[Tensor]:
        """Return the network's extra arguments at `origins`: any inputs, and then any static fields."""
        arguments = [] if self.inputs is None else [self.inputs[origins[:, None] + self._offsets]]
        if self.static_fields is not None:
            arguments.append(
                self.static_fields[torch.searchsorted(self._run_starts, origins, right=True) - 1]
            )
        return arguments

    def get_shared_frames(self, origins: np.ndarray) -> Tensor | None:
        """Return each history snapshot of consecutive `origins` once; None if the network cannot share them."""
        is_consecutive = origins[-1] - origins[0] == len(origins) - 1
        has_inputs = self.inputs is not None or self.static_fields is not None
        if not is_consecutive or has_inputs or not self.is_resident:
            return None
        return self._series["histories"][origins[0] - self.k : origins[-1]]

    def compute_mse(self, forecast: Tensor, origins: Tensor) -> Tensor:
        """Return the mean squared error of `forecast` over all targets of the windows at `origins`."""
        return nn.functional.mse_loss(*self._pair_with_truth(forecast, origins))

    def compute_rmse(self, forecast: Tensor, origins: Tensor) -> Tensor:
        """Return the root-mean-square error of `forecast` over all targets of the windows at `origins`."""
        return (self.compute_mse(forecast, origins) + RMSE_EPSILON).sqrt()

    def compute_window_rmse(self, forecast: Tensor, origins: Tensor) -> Tensor:
        """Return the root-mean-square error of `forecast` for each window at `origins`, as (windows,)."""
        squared_errors = nn.functional.mse_loss(*self._pair_with_truth(forecast, origins), reduction="none")
        return (squared_errors.flatten(1).mean(1) + RMSE_EPSILON).sqrt()

    def _pair_with_truth(self, forecast: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return `forecast`, with its error masked and weighted, and the targets at `origins`."""
        truth = self._gather_snapshots(
            "targets" if "targets" in self._series else "histories", origins, 0, self.p
        )
        if forecast.shape != truth.shape:
            raise ValueError(f"the module returned shape {tuple(forecast.shape)}, not {tuple(truth.shape)}")
        if "imputed_mask" in self._series:
            forecast = torch.where(
                self._gather_snapshots("imputed_mask", origins, 0, self.p), truth, forecast
            )
        if self.error_weights is not None:
            forecast = torch.lerp(truth, forecast, self.error_weights)
        return forecast, truth

    def _gather_snapshots(self, name: str, origins: Tensor, start: int, stop: int) -> Tensor:
        """Return the rows from `origin + start` to `origin + stop` of the series `name` for each of `origins`."""
        times = origins[:, None] + self._offsets[self.k + start : self.k + stop]
        rows = times if self.is_resident else self._buffer_rows[times]
        return self._series[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _fits_on_device(arrays: Sequence[np.ndarray], device: str) -> bool:
    """Return whether `device` can hold all of `arrays`. A CPU holds any that is not streamed, at no cost."""
    if device.startswith("cuda"):
        return (
            sum(array.nbytes for array in arrays)
            < MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        )
    return not any(isinstance(array, StreamedArray) for array in arrays)
