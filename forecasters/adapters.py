"""The adapter that uses a scikit-learn regressor to forecast POD coefficients."""

import importlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PositiveInt

from forecasters.core.archive import add_key_prefix, extract_by_prefix
from forecasters.core.scaling import Scaling
from forecasters.core.windows import Windows, gather_windows, map_window_snapshots
from forecasters.modal.basis import Basis
from forecasters.modal.gappy import reestimate_gaps
from forecasters.modal.linear import ModalForecaster


@dataclass
class PodRegressor(ModalForecaster):
    """A forecaster that applies a scikit-learn regressor to proper orthogonal decomposition (POD) coefficients.

    The features are the history's k × `rank` coefficients, followed by any known inputs, and the targets are the
    future's p × `rank` coefficients. Pass the regressor as `estimator`, as in `PodRegressor(SVR(), rank=8)`, or
    override `regressor` in a subclass. An estimator that supports only one output is fitted once per target.
    """

    estimator: Any = None
    """An unfitted scikit-learn regressor. Not needed if a subclass overrides `regressor`."""
    rank: PositiveInt = 16
    """The number of POD modes to keep, or fewer if the training snapshots span fewer."""

    def regressor(self) -> Any:
        """Return the unfitted regressor, by default `estimator`. `fit` trains a clone and leaves it unchanged."""
        return self.estimator

    def memory(self, train: Windows) -> int:
        """Return an estimate of the bytes that the POD of `train` needs. The regressor is not counted."""
        return Basis.estimate_memory(train, self.rank)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit the POD basis and the regressor to `train`. Nothing is tuned, so `validation` is unused."""
        train, _ = reestimate_gaps(train, train)
        self.basis = Basis.from_windows(train, self.rank)
        coefficients = self.basis.encode(train.snapshots).astype(float)
        scale = coefficients[:, 0].std() or 1.0  # kernels and networks expect features of order 1
        self.state.update(self.basis.to_state(), unit=np.array(scale))
        if train.inputs is not None:
            self.state.update(add_key_prefix("inputs", Scaling.fit_inputs(train.inputs).to_state()))
        windows = gather_windows(coefficients / scale, train.origins - train.k, train.k + train.p)
        past, future = np.hsplit(windows, [train.k])
        features = self._build_features(past, train.known_inputs)
        self.model = self._fit_estimator(features, future.reshape(len(train), -1))

    @cached_property
    def model(self) -> Any:
        """The fitted scikit-learn estimator, set by `fit` or deserialised from `state`.

        Deserialisation raises ValueError if the estimator contains untrusted types from outside scikit-learn.
        """
        import skops.io

        serialised = self.state["model"].tobytes()
        type_names = skops.io.get_untrusted_types(data=serialised)
        if rejected_names := [name for name in type_names if not _is_scikit_learn_class(name)]:
            raise ValueError(
                f"its estimator holds {', '.join(rejected_names)}, which scikit-learn does not define"
            )
        return skops.io.loads(serialised, trusted=type_names)

    def export_state(self) -> dict[str, np.ndarray]:
        """Return `state` plus the fitted estimator in skops format, which contains no executable code."""
        import skops.io

        return self.state | {"model": np.frombuffer(skops.io.dumps(self.model), np.uint8)}

    def _build_features(self, history: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """Return one row per window: the coefficients in `history`, then the standardised `inputs`, if any."""
        blocks = [history]
        if inputs is not None:
            blocks.append(Scaling.from_state(extract_by_prefix(self.state, "inputs")).encode(inputs))
        return np.hstack([block.reshape(len(history), -1) for block in blocks])

    def _fit_estimator(self, features: np.ndarray, targets: np.ndarray) -> Any:
        """Return one fitted multi-output model if the estimator supports that, else one model per target."""
        from sklearn.base import clone
        from sklearn.multioutput import MultiOutputRegressor
        from sklearn.utils import get_tags

        estimator = self.regressor()
        output_count = targets.shape[1]
        model = clone(estimator)
        if get_tags(model).target_tags.multi_output:
            model.fit(features, targets)
            return model
        if output_count > 1:
            # Some multi-output estimators, such as MLPRegressor, lack the tag, so a trial fit is the only test.
            # Libraries raise different exception types here, and an unrelated error recurs in the fit below.
            with suppress(Exception):
                model.fit(features, targets)
                if np.shape(model.predict(features[:1])) == (1, output_count):
                    return model
            self.summary.notes.append(
                f"{type(estimator).__name__} takes one output, so {output_count} models were fitted, one for each"
            )
        return MultiOutputRegressor(clone(estimator)).fit(features, targets)

    def predict(self, past: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        """Return the forecast for `past`, reconstructed from the regressor's predicted POD coefficients.

        `inputs`, (batch, k + p, inputs), is required if the training data had known inputs.
        """
        scale = self.state["unit"]
        history = map_window_snapshots(self.basis.encode, past).astype(float) / scale
        predicted = self.model.predict(self._build_features(history, inputs))
        return self.basis.decode(predicted.reshape(len(past), -1, self.basis.rank) * scale)


def _is_scikit_learn_class(qualified_name: str) -> bool:
    """Return whether `qualified_name` is a class that a scikit-learn module defines, and does not just import."""
    module_name, _, attribute_name = qualified_name.rpartition(".")
    if not module_name.startswith("sklearn.") or "test" in module_name:
        return False
    attribute = getattr(importlib.import_module(module_name), attribute_name, None)
    return isinstance(attribute, type) and attribute.__module__ == module_name
