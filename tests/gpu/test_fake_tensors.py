"""Device mismatches and host reads, detected without a GPU by torch's fake tensors.

The tensors are on the `meta` device, because autograd needs a driver even for fake CUDA tensors.
"""

import pytest
import torch
from networks import NETWORKS, create_network_task
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from forecasters.core.interface import Context
from forecasters.neural.training import TrainingStep
from forecasters.neural.unet import Unet, UnetNetwork


class PlaceholderValues(TorchFunctionMode):
    """Substitutes ones where the set-up of a fit reads the values of a meta tensor."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.cpu, torch.Tensor.__bool__) and args[0].is_meta:
            return function(torch.ones_like(args[0], device="cpu"))
        return function(*args, **kwargs or {})


def run_fake_step_and_forecast(model, task, monkeypatch):
    """Return the loss of one training step and one encoded forecast, both computed on fake tensors."""
    training_steps = []

    def create_step(network, loss, compute_validation_loss, window_count, training_config, *args):
        training_steps.append(TrainingStep(network, loss.compute, training_config, "meta"))

    def check_adam_devices(*tensor_lists, lr, **kwargs):
        assert all(tensor.is_meta for tensors in (*tensor_lists, [lr]) for tensor in tensors)

    monkeypatch.setattr(torch, "_fused_adam_", check_adam_devices)  # this operator has no fake kernel
    monkeypatch.setattr("forecasters.neural.forecaster.train_network", create_step)
    model.context = Context(device="meta")
    with PlaceholderValues():
        model.fit(task.train, task.validation)
    k, p, *shape = model.state["sizes"].tolist()
    with FakeTensorMode(allow_non_fake_inputs=True):
        model.network.train()
        loss = training_steps[0](torch.arange(3, device="meta"), torch.ones((), device="meta"))
        model.network.eval()
        inputs = [torch.ones(3, k + p, 1, device="meta")] if "inputs/scale" in model.state else []
        return loss, model.create_forward()(torch.ones(3, k, *shape, device="meta"), *inputs)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("has_gaps_and_inputs", [False, True])
def test_training_step_and_forecast_stay_on_the_device(name, has_gaps_and_inputs, monkeypatch):
    task = create_network_task(has_gaps_and_inputs)
    loss, forecast = run_fake_step_and_forecast(NETWORKS[name](), task, monkeypatch)
    assert loss.device.type == forecast.device.type == "meta" and forecast.shape[:2] == (3, task.train.p)


@pytest.mark.parametrize(
    ("get_offset", "message"),
    [(lambda x: torch.ones(x.shape), "same device"), (lambda x: x.mean().item(), "_local_scalar_dense")],
)
def test_fake_tensors_detect_a_host_tensor_and_a_host_read(get_offset, message, monkeypatch):
    original = UnetNetwork.compute_increments
    monkeypatch.setattr(
        UnetNetwork, "compute_increments", lambda network, x: original(network, x + get_offset(x))
    )
    with pytest.raises(RuntimeError, match=message):
        run_fake_step_and_forecast(Unet(width=4), create_network_task(), monkeypatch)
