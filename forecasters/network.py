"""The public import path of TorchForecaster, the adapter for torch modules."""

from forecasters.neural.forecaster import TorchForecaster

__all__ = ["TorchForecaster"]
