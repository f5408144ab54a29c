"""An LSTM on POD coefficients, which forecasts their change from the last snapshot."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.interface import call_predict
from forecasters.core.windows import Windows
from forecasters.modal.basis import Basis
from forecasters.modal.linear import MAX_TUNING_WINDOWS, ModalForecaster
from forecasters.neural.forecaster import TorchForecaster
from forecasters.neural.weights import BuiltinModule

CANDIDATE_RANKS = (16, 48, 128, 256)
"""The POD ranks that are compared if `rank` is None. A higher rank truncates less, but has more weights to fit."""
MAX_SEQUENCE_LENGTH = 20
"""The most snapshots of a history that the LSTM reads, as a step's time grows with their number."""


class LstmNetwork(BuiltinModule):
    """An LSTM over POD coefficients and their changes, whose output is added to the last coefficients."""

    history_indices: Tensor
    coefficient_scale: Tensor
    change_scale: Tensor

    def __init__(self, p: int, rank: int, hidden_size: int, input_count: int, history_indices: np.ndarray):
        super().__init__()
        self.lstm = nn.LSTM(2 * rank + input_count, hidden_size, batch_first=True)
        self.future_input_layer = (
            nn.Linear(hidden_size + p * input_count, hidden_size) if input_count else None
        )
        feature_count = hidden_size + 2 * rank
        if input_count:
            feature_count += (1 + p) * input_count + hidden_size
        self.head = nn.Linear(feature_count, p * rank)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("history_indices", torch.from_numpy(history_indices), persistent=False)
        self.register_buffer("coefficient_scale", torch.ones(rank))
        self.register_buffer("change_scale", torch.ones(rank))

    def forward(self, past: Tensor, inputs: Tensor | None = None) -> Tensor:
        """Map `past`, (batch, k, rank), to (batch, p, rank).

        Of the k + p `inputs`, those at `history_indices` enter the LSTM, and the last p are combined with its final
        hidden state.
        """
        _, k, rank = past.shape
        snapshots = past.index_select(1, self.history_indices)
        changes = (
            snapshots - past.index_select(1, (self.history_indices - 1).clamp(min=0))
        ) / self.change_scale
        past_inputs = [] if inputs is None else [inputs.index_select(1, self.history_indices)]
        sequence = torch.cat([snapshots / self.coefficient_scale, changes, *past_inputs], 2)
        hidden_state = self.lstm(sequence)[0][:, -1]
        features = torch.cat([hidden_state, sequence[:, -1]], 1)
        if self.future_input_layer and inputs is not None:
            future_inputs = inputs[:, k:].flatten(1)
            input_features = self.future_input_layer(torch.cat([hidden_state, future_inputs], 1)).relu()
            features = torch.cat([features, future_inputs, input_features], 1)
        return past[:, -1:] + self.head(features).unflatten(1, (-1, rank)) * self.change_scale


@dataclass
class PodLstm(TorchForecaster, ModalForecaster):
    """An LSTM (Hochreiter and Schmidhuber, 1997) on POD coefficients.

    Settings: `rank`, which if None is chosen on validation windows among CANDIDATE_RANKS; `hidden` units; `steps`
    for each rank; `batch`; and the peak `learning_rate`.
    """

    steps: PositiveInt = 3000
    batch: PositiveInt = 32
    learning_rate: PositiveFloat = 3e-3
    rank: PositiveInt | None = None
    hidden: PositiveInt = 256
    codec_type = Basis
    supports_cuda_graphs = True

    def memory(self, train: Windows) -> int:
        """Return the estimated bytes of the POD of `train` at the largest rank that is fitted."""
        return Basis.estimate_memory(train, self.rank or CANDIDATE_RANKS[-1])

    def fit(self, train: Windows, validation: Windows) -> None:
        """Train on `train` at `rank`, or at each of CANDIDATE_RANKS and keep the best model on `validation`."""
        if self.rank:
            self.state["history_indices"] = select_history_indices(train.k)
            return super().fit(train, validation)
        trials = []
        checkpoint = self.context.checkpoint
        for rank in CANDIDATE_RANKS:
            model = replace(self, rank=rank)
            rank_checkpoint = checkpoint and checkpoint.with_stem(f"{checkpoint.stem}-{rank}")
            model.context = replace(self.context, checkpoint=rank_checkpoint)
            model.fit(train, validation)
            trials.append(
                (model._compute_field_error(validation.subsample_evenly(MAX_TUNING_WINDOWS)), model)
            )
            if model.basis.rank < rank:  # the data have no more modes
                break
        _, best_model = min(trials, key=lambda trial: trial[0])
        self.state = best_model.state
        self.summary = replace(best_model.summary, trials=len(trials))
        self.summary.steps = sum(model.summary.steps for _, model in trials)
        self.summary.resumed_s = sum(model.summary.resumed_s for _, model in trials)
        self.summary.chosen["rank"] = best_model.basis.rank

    def _compute_field_error(self, windows: Windows) -> float:
        """Return the summed squared error of the scaled fields of `windows`, which is comparable across ranks."""
        scale_fields = self.basis.scaling.encode
        error_sum = 0.0
        for batch in windows.batches():
            forecast = scale_fields(call_predict(self, batch.past, batch.known_inputs))
            errors = (forecast - scale_fields(batch.future)) * batch.scored
            error_sum += np.square(errors).sum(dtype=float)
        return error_sum

    def fit_codec(self, train: Windows) -> Basis:
        """Return the POD basis of `train`, with at most `rank` modes."""
        assert self.rank
        return Basis.from_windows(train, self.rank)

    def build(self, k: int, p: int, shape: tuple[int, ...], inputs: int = 0) -> nn.Module:
        """Return an LstmNetwork for `p` horizons and `inputs` known inputs. `shape` is (rank,)."""
        history_indices = self.state.get(
            "history_indices", np.arange(k)
        )  # formats 1 and 2 read all snapshots
        return LstmNetwork(p, shape[0], self.hidden, inputs, history_indices)

    def initialise_network(self, encoded_snapshots: np.ndarray, train: Windows) -> None:
        """Set the network's two scales from `encoded_snapshots`, the POD coefficients of `train`."""
        assert isinstance(self.network, LstmNetwork)
        coefficients = train.kept(encoded_snapshots)
        self.network.coefficient_scale[:] = _compute_scale(coefficients)
        self.network.change_scale[:] = _compute_scale(np.diff(coefficients, axis=0))


def select_history_indices(k: int) -> np.ndarray:
    """Return up to MAX_SEQUENCE_LENGTH ascending indices below `k`: half the latest, half geometrically spaced."""
    if k <= MAX_SEQUENCE_LENGTH:
        return np.arange(k)
    recent_count = MAX_SEQUENCE_LENGTH // 2
    older_lags = np.geomspace(recent_count + 1, k, MAX_SEQUENCE_LENGTH - recent_count).round().astype(int)
    return np.sort(k - np.union1d(np.arange(1, recent_count + 1), older_lags))


def _compute_scale(series: np.ndarray) -> Tensor:
    """Return the geometric mean of each column's standard deviation in `series` and the largest one.

    This partial whitening makes weak modes visible to the network, without letting their noise dominate.
    """
    std = series.std(0)
    return torch.from_numpy(np.sqrt(std * std.max()) + 1e-12)
