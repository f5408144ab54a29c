"""Print the time of a training step and of a rollout on a GPU, eager and as CUDA graphs, and of stock PyTorch."""

import math
import time
from functools import partial

import numpy as np
import torch
from tabulate import tabulate
from torch import nn

from bench.asv_suite.inputs import create_vortex_street
from bench.data.config import DatasetConfig
from bench.data.dataset import load_dataset
from bench.data.task import make_task
from bench.running.execution.isolation import isolate_global_state
from forecasters.core.interface import Context
from forecasters.neural.cnn.forecasters import Cnn, PaperCnn
from forecasters.neural.cuda_graphs import GraphedFunction
from forecasters.neural.fno import Fno
from forecasters.neural.gated import GatedForecaster
from forecasters.neural.pod_lstm import PodLstm
from forecasters.neural.spectral import Spectral
from forecasters.neural.unet import Unet

SNAPSHOT_COUNT, STEP_COUNT, ROLLOUT_STEP_COUNT = 600, 320, 1200
NETWORKS = {
    "cnn-paper": (partial(PaperCnn, epochs=6), (35, 50)),
    "cnn": (partial(Cnn, steps=STEP_COUNT), (35, 50)),
    "pod-lstm": (partial(PodLstm, steps=STEP_COUNT, rank=48), (35, 50)),
    "unet": (partial(Unet, steps=STEP_COUNT), (32, 32)),
    "fno": (partial(Fno, steps=STEP_COUNT), (32, 32)),
    "hybrid's convolutions": (partial(GatedForecaster, steps=STEP_COUNT), (35, 50)),
    "spectral": (partial(Spectral, steps=STEP_COUNT, batch=4), (32, 32)),
}


def create_task(space):
    config = DatasetConfig(name="street", variables=("u", "v"), periodic="xy" if space == (32, 32) else "")
    return make_task(config, load_dataset(config, create_vortex_street((SNAPSHOT_COUNT, *space))))


def time_network(create_model, task, use_graphs):
    """Return the milliseconds of a training step, and of one forecast within a rollout."""
    model = create_model()
    model.context, model.supports_cuda_graphs = Context(device="cuda"), use_graphs
    model.fit(task.train, task.validation)
    window_count = len(task.train.find_all_origins(1, 1) if isinstance(model, Spectral) else task.train)
    step_ms = 1000 * model.summary.epoch_s / math.ceil(window_count / model.batch)
    if isinstance(model, Spectral):  # it rolls out only within a blend
        return step_ms, None
    start = time.perf_counter()
    forecasts = list(model.roll_out_on_device(task.test[:1].past, ROLLOUT_STEP_COUNT, None))
    return step_ms, 1000 * (time.perf_counter() - start) / len(forecasts)


class StockCnn(nn.Module):
    """The paper's network for 10 snapshots of 35×50×2 in and 6 out, in torch's own layers."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential()
        for channels in (2, 5), (5, 10), (10, 20):
            self.body += nn.Sequential(
                nn.Conv3d(*channels, 2), nn.ReLU(), nn.MaxPool3d((1, 2, 2)), nn.BatchNorm3d(channels[1])
            )
        self.body += nn.Sequential(
            nn.Conv3d(20, 6, 1), nn.ReLU(), nn.Flatten(2), nn.Linear(105, 80), nn.ReLU()
        )
        self.heads = nn.ModuleList(nn.Linear(80, 3500) for _ in range(6))

    def forward(self, past):
        features = self.body(past.movedim(-1, 1).contiguous()).unbind(1)
        outputs = [head(feature) for head, feature in zip(self.heads, features, strict=True)]
        return torch.stack(outputs, 1).sigmoid().unflatten(2, past.shape[2:])


def time_stock_step(task, use_graphs):
    """Return the milliseconds of a step with the record on the GPU, fused Adam, TF32 and kernels picked by timing."""
    network, record = StockCnn().cuda(), torch.tensor(task.train.snapshots, device="cuda")
    optimiser = torch.optim.Adam(network.parameters(), fused=True, capturable=True)

    def take_step(times):
        windows = record[times]
        loss = nn.functional.mse_loss(network(windows[:, :10]), windows[:, 10:])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    step = GraphedFunction(take_step) if use_graphs else take_step
    batches = (torch.randint(len(record) - 16, (STEP_COUNT, 5, 1)) + torch.arange(16)).cuda()
    durations = []
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=False, allow_tf32=True):
        for _ in range(3):
            start = time.perf_counter()
            sum(step(times) for times in batches).item()
            durations.append(time.perf_counter() - start)
    return 1000 * np.median(durations) / STEP_COUNT


def main():
    with isolate_global_state(seed=0, threads=2):
        rows = []
        for name, (create_model, space) in NETWORKS.items():
            eager, graphed = (time_network(create_model, create_task(space), flag) for flag in (False, True))
            rows.append([name, f"{space[0]}×{space[1]}", eager[0], graphed[0], eager[1], graphed[1]])
        stock = [time_stock_step(create_task((35, 50)), flag) for flag in (False, True)]
    rows.append(["the paper's CNN in stock PyTorch", "35×50", *stock])
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    headers = ["Milliseconds", "Grid", "Step, eager", "Step, graph", "Forecast, eager", "Forecast, graph"]
    print(tabulate(rows, headers, "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
