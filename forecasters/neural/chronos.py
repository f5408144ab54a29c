"""The `chronos` forecaster: a pretrained time-series model, applied without training."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
import xxhash
from chronos import BaseChronosPipeline, Chronos2Pipeline, ForecastType
from huggingface_hub import snapshot_download
from pydantic import PositiveInt

from forecasters.core.capabilities import Capabilities
from forecasters.core.interface import BadSetting
from forecasters.core.scaling import Scaling
from forecasters.core.windows import Windows, map_window_snapshots
from forecasters.modal.basis import Basis
from forecasters.modal.linear import ModalForecaster

MAX_SERIES_COUNT = 64
"""The default limit on the POD rank. A snapshot with at most this many values is forecast value by value."""
MAX_TUNING_WINDOWS = 32
MAX_BATCH_VALUES = 2**14
"""The limit on series × history length in one call of the model, which bounds its activations."""


@dataclass
class Chronos(ModalForecaster):
    """A pretrained Chronos model (Ansari and others, 2025), on POD coefficients or on each value of a small snapshot.

    Settings: `model`, the Hugging Face name or the directory of a Chronos-2 or Chronos-Bolt model; and the POD `rank`,
    which is selected on validation windows if None. It sees only the k snapshots of a window, so give it a large k.
    """

    model: str = "amazon/chronos-2"
    rank: PositiveInt | None = None
    capabilities = Capabilities(deterministic=True)

    @cached_property
    def depends_on(self) -> list[Path]:  # type: ignore[override]
        """The directory of the model's files. A name on the hub is downloaded, at a loaded forecaster's revision."""
        if Path(self.model).expanduser().is_dir():
            return [Path(self.model).expanduser()]
        revision = str(self.state["revision"]) if "revision" in self.state else None
        try:
            directory = snapshot_download(
                self.model, revision=revision, allow_patterns=["*.json", "*.safetensors"], max_workers=1
            )
        except (OSError, ValueError) as error:
            raise BadSetting(
                f"model={self.model} is not a directory, and could not be downloaded: {' '.join(str(error).split())}"
            ) from error
        return [Path(directory)]

    @cached_property
    def _pipeline(self) -> BaseChronosPipeline:
        """The model. Raise BadSetting if its weights differ from those that the fit used."""
        (directory,) = self.depends_on
        digest = _compute_weights_digest(directory)
        if str(self.state.setdefault("weights_digest", np.array(digest))) != digest:
            raise BadSetting(f"the weights of model={self.model} have changed since the fit; fit it again")
        return _load_pipeline(directory, digest)

    def check(self, train: Windows) -> None:
        """Raise BadSetting unless `model` is available and forecasts quantiles."""
        if self._pipeline.forecast_type != ForecastType.QUANTILES:
            raise BadSetting(
                f"model={self.model} draws random samples; use a Chronos-2 or Chronos-Bolt model"
            )

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the POD and for the model's activations."""
        return Basis.estimate_memory(train, self.rank or MAX_SERIES_COUNT) + 2**29

    def fit(self, train: Windows, validation: Windows) -> None:
        """Compute the POD of `train`. Select its rank, and whether to forecast the series jointly, on `validation`."""
        is_pointwise = self.rank is None and train.layout.valid.size <= MAX_SERIES_COUNT
        if is_pointwise:
            identity = np.eye(train.layout.valid.size, dtype=np.float32)
            basis = Basis(Scaling.fit_standard(train), identity[train.layout.valid.ravel()])
        else:
            basis = Basis.from_windows(train, self.rank or MAX_SERIES_COUNT)
        windows = validation.subsample_evenly(MAX_TUNING_WINDOWS)
        history, truth = (map_window_snapshots(basis.encode, part) for part in (windows.past, windows.future))

        def compute_errors(rank: int, is_joint: bool) -> np.ndarray:
            self.summary.trials += 1
            forecast = self._forecast_series(history[..., :rank], train.p, is_joint)
            return np.square(forecast - truth[..., :rank]).sum((0, 1))

        errors, rank = compute_errors(basis.rank, is_joint=False), basis.rank
        if self.rank is None and not is_pointwise:  # an omitted mode is forecast as zero
            rank = 1 + int(np.cumsum(errors - np.square(truth).sum((0, 1))).argmin())
        is_joint = (
            rank > 1
            and isinstance(self._pipeline, Chronos2Pipeline)
            and bool(compute_errors(rank, is_joint=True).sum() < errors[:rank].sum())
        )
        self.basis = basis.truncate_modes(rank)
        self.state.update(self.basis.to_state(), p=np.array(train.p), is_joint=np.array(is_joint))
        if not Path(self.model).expanduser().is_dir():
            self.state["revision"] = np.array(self.depends_on[0].name)
            self.summary.chosen["revision"] = self.depends_on[0].name
        self.summary.chosen.update(rank=None if is_pointwise else rank, is_joint=is_joint)
        self.summary.parameters = self._pipeline.inner_model.num_parameters() + self.basis.modes.size

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the fields of the model's forecast for the series in `past`."""
        history = map_window_snapshots(self.basis.encode, past)
        return self.basis.decode(
            self._forecast_series(history, int(self.state["p"]), bool(self.state["is_joint"]))
        )

    def _forecast_series(self, history: np.ndarray, p: int, is_joint: bool) -> np.ndarray:
        """Return the next `p` values of `history`, (windows, k, series), as the mean of the model's nine deciles.

        If `is_joint`, the series of one window attend to each other. Different windows never do.
        """
        window_count, _, series_count = history.shape
        series = torch.tensor(history).mT
        items = series if is_joint else series.flatten(0, 1)
        deciles = []
        for batch in items.split(max(1, MAX_BATCH_VALUES // max(items[0].numel(), 32))):
            deciles += list(self._pipeline.predict_quantiles(list(batch), p)[0])
        return torch.stack(deciles).mean(-1).view(window_count, series_count, p).mT.numpy()


def _compute_weights_digest(directory: Path) -> str:
    """Return a digest of the safetensors files in `directory`. Raise BadSetting if there are none."""
    paths = sorted(directory.glob("*.safetensors"))
    if not paths:
        raise BadSetting(f"the model in {directory} has no .safetensors file")
    digest = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)  # type: ignore[arg-type, return-value]
    return digest.hexdigest()


@lru_cache(1)
def _load_pipeline(directory: Path, weights_digest: str) -> BaseChronosPipeline:
    """Return the model in `directory`, on the CPU. `weights_digest` only keys the cache."""
    return BaseChronosPipeline.from_pretrained(directory)
