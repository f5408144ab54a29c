"""The registry of built-in forecasters, which imports none of them. To add one, add a module and an entry here."""

from typing import NamedTuple


class BuiltinForecaster(NamedTuple):
    """A built-in forecaster's import path, description, citations and optional dependency."""

    path: str
    """The forecaster's class, as `module:Class` relative to this package."""
    description: str
    """The one-line description that `bench list` and the report's glossary show."""
    citation_keys: str = ""
    """The space-separated keys of the bibliography sections that a report includes for the forecaster."""
    extra: str = ""
    """The package extra that the forecaster requires, or an empty string."""
    is_pretrained: bool = False
    """Whether it has weights that were trained on other data. Its `depends_on` then lists their files."""

    @property
    def module(self) -> str:
        """The absolute name of the module that defines the forecaster."""
        return f"forecasters.{self.path.partition(':')[0]}"


DEFAULT_FORECASTERS = "cnn,dmd,pod"
ENTRY_POINT_GROUP = "flowcast_bench.forecasters"
FORECASTERS = {
    "persistence": BuiltinForecaster(
        "baselines.naive:Persistence", "the last snapshot, repeated; always scored"
    ),
    "mean": BuiltinForecaster("baselines.naive:Mean", "the mean training field"),
    "linear": BuiltinForecaster("baselines.naive:Linear", "extrapolation of the last two snapshots"),
    "analog": BuiltinForecaster(
        "baselines.analog:Analog", "what followed the most similar history in training", "pod analog"
    ),
    "ar": BuiltinForecaster(
        "baselines.autoregression:Ar", "autoregression of each cell or wavenumber on its own past"
    ),
    "pod": BuiltinForecaster(
        "modal.pod:Pod", "linear regression of proper orthogonal decomposition (POD) coefficients", "pod"
    ),
    "dmd": BuiltinForecaster(
        "modal.dmd:Dmd", "higher-order dynamic mode decomposition, from PyDMD", "pod dmd"
    ),
    "opinf": BuiltinForecaster(
        "modal.opinf:OpInf", "operator inference: a quadratic model of POD coefficients", "pod opinf"
    ),
    "cnn": BuiltinForecaster(
        "neural.cnn.forecasters:Cnn",
        "the 3-D convolutional network of Lopez-Martin and others, trained briefly",
    ),
    "cnn-paper": BuiltinForecaster(
        "neural.cnn.forecasters:PaperCnn", "the network of Lopez-Martin and others, trained as in their paper"
    ),
    "pod-lstm": BuiltinForecaster(
        "neural.pod_lstm:PodLstm", "a recurrent network (LSTM) on POD coefficients", "pod lstm"
    ),
    "fno": BuiltinForecaster(
        "neural.fno:Fno", "a Fourier neural operator (needs the fno extra)", "fno", extra="fno"
    ),
    "unet": BuiltinForecaster(
        "neural.unet:Unet", "a U-Net, a convolutional network that works at several resolutions", "unet"
    ),
    "gnn": BuiltinForecaster(
        "neural.gnn:Gnn", "a graph network that passes messages between neighbouring points", "gnn"
    ),
    "spectral": BuiltinForecaster(
        "neural.spectral:Spectral", "a pseudo-spectral solver whose filters are learned, for periodic grids"
    ),
    "chronos": BuiltinForecaster(
        "neural.chronos:Chronos",
        "a pretrained time-series model on POD coefficients (needs the chronos extra)",
        "pod chronos",
        extra="chronos",
        is_pretrained=True,
    ),
    "pde": BuiltinForecaster(
        "pde.forecaster:Pde", "sparse regression of the governing equation, for periodic grids", "pde"
    ),
    "hybrid": BuiltinForecaster(
        "hybrid.forecaster:Hybrid",
        "this benchmark's own blend of regressions, networks and pde",
        "pod opinf pde",
    ),
}
