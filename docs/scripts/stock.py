"""The methods as a competent user would write them with each library's defaults, for speed_ratios.py.

Nothing here imports flowcast-bench, and nothing may be tuned for speed. `snapshots` is (t, y, x, c), scaled to the unit
range, and `origins` holds the index of each window's first target. Each function imports its own library, so that the
peak memory of one excludes the others.
"""

import statistics
import time

import numpy as np

K, P = 10, 6
TRAINING_BATCH_SIZE, INFERENCE_BATCH_SIZE = 5, 64


def gather_windows(snapshots, origins):
    """Return the histories and the targets of the windows at `origins`."""
    return snapshots[origins[:, None] + np.arange(-K, 0)], snapshots[origins[:, None] + np.arange(P)]


def create_cnn():
    """Return the network of Lopez-Martin and others (2021) for 35×50×2 snapshots, in torch's own layers."""
    import torch
    from torch import nn

    class Cnn(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential()
            for input_count, output_count in (2, 5), (5, 10), (10, 20):
                self.body.append(nn.Conv3d(input_count, output_count, 2))
                self.body.extend([nn.ReLU(), nn.MaxPool3d((1, 2, 2)), nn.BatchNorm3d(output_count)])
            self.body.extend([nn.Conv3d(20, P, 1), nn.ReLU(), nn.Flatten(2), nn.Linear(105, 80), nn.ReLU()])
            self.heads = nn.ModuleList(nn.Linear(80, 3500) for _ in range(P))

        def forward(self, past):
            features = self.body(past.movedim(-1, 1).contiguous()).unbind(1)
            outputs = [head(feature) for head, feature in zip(self.heads, features, strict=True)]
            return torch.stack(outputs, 1).sigmoid().unflatten(2, past.shape[2:])

    return Cnn()


def time_cnn(snapshots, train_origins, test_origins, epoch_count=3):
    """Return the seconds of the median training epoch in eager PyTorch, and of forecasting every test window."""
    import torch

    network, rng = create_cnn(), np.random.default_rng(0)
    optimiser = torch.optim.Adam(network.parameters())
    epoch_seconds = []
    for _ in range(epoch_count):
        start = time.perf_counter()
        for origins in np.array_split(
            rng.permutation(train_origins), len(train_origins) // TRAINING_BATCH_SIZE
        ):
            past, future = map(torch.from_numpy, gather_windows(snapshots, origins))
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(past), future).backward()
            optimiser.step()
        epoch_seconds.append(time.perf_counter() - start)

    network.eval()
    batches = np.array_split(test_origins, len(test_origins) // INFERENCE_BATCH_SIZE)
    inference_seconds = []
    for _ in range(2):  # the first pass warms up
        start = time.perf_counter()
        with torch.inference_mode():
            histories = (snapshots[origins[:, None] + np.arange(-K, 0)] for origins in batches)
            torch.cat([network(torch.from_numpy(past)) for past in histories])
        inference_seconds.append(time.perf_counter() - start)
    return statistics.median(epoch_seconds), inference_seconds[-1]


def time_hodmd(snapshots, rank):
    """Return the seconds that PyDMD takes to fit HODMD with K delays to `snapshots`, reduced to `rank` modes."""
    from pydmd import HODMD

    start = time.perf_counter()
    HODMD(svd_rank=-1, svd_rank_extra=rank, d=K).fit(snapshots.reshape(len(snapshots), -1).T)
    return time.perf_counter() - start


def time_pod(snapshots, origins, rank):
    """Return the seconds that scikit-learn takes for a PCA of `rank` modes and a ridge regression on them."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge

    start = time.perf_counter()
    coefficients = PCA(rank).fit_transform(snapshots.reshape(len(snapshots), -1)).astype(np.float64)
    past, future = gather_windows(coefficients, origins)
    Ridge(alpha=1e-6).fit(past.reshape(len(origins), -1), future.reshape(len(origins), -1))
    return time.perf_counter() - start


def time_metrics(truth, forecast, low, high):
    """Return the seconds for the six metrics of each horizon, variable and scale, in scikit-learn and NumPy.

    `truth` and `forecast` are (windows, P, y, x, c). `low` and `high` give each variable's min-max scale.
    """
    from sklearn.metrics import mean_absolute_error, mean_squared_error, median_absolute_error, r2_score

    def compute_rrmse(expected, actual):
        return np.linalg.norm(expected - actual) / np.linalg.norm(expected)

    def compute_smape(expected, actual):
        return 200 * np.mean(abs(expected - actual) / (abs(expected) + abs(actual) + 1e-30))

    metrics = (
        mean_squared_error,
        mean_absolute_error,
        median_absolute_error,
        r2_score,
        compute_rrmse,
        compute_smape,
    )
    start = time.perf_counter()
    for horizon in range(P):
        physical = [truth[:, horizon], forecast[:, horizon]]
        for fields in physical, [(values - low) / (high - low) for values in physical]:
            for variables in slice(None), *range(truth.shape[-1]):
                expected, actual = (values[..., variables].ravel() for values in fields)
                for metric in metrics:
                    metric(expected, actual)
    return time.perf_counter() - start
