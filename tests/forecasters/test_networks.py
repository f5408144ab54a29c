"""The networks' layers, optimisers and training loop, mostly against torch's implementations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import NETWORKS, create_network_task
from synthetic import (
    QUICK_SETTINGS,
    create_forecaster_spec,
    create_test_task,
    create_waves,
    fit_on_task,
    get_quick_settings,
)
from torch import nn

from forecasters.core.interface import Context, Summary, call_predict
from forecasters.core.rollout import roll_out
from forecasters.neural.cnn.forecasters import PaperCnn
from forecasters.neural.cnn.network import CnnNetwork
from forecasters.neural.convolution import Convolution
from forecasters.neural.factored_adam import FactoredAdam, WideWeights, apply_wide_layer
from forecasters.neural.gated import GatedForecaster
from forecasters.neural.muon import Muon
from forecasters.neural.optimisers import Adam
from forecasters.neural.pod_lstm import select_history_indices
from forecasters.neural.training import TrainingConfig, TrainingLoss, train_network


def create_quick_forecaster(name):
    """Return the unfitted forecaster `name` with a short budget, and one rank if it is `pod-lstm`."""
    fixed_rank = {"pod-lstm.rank": 4} if name == "pod-lstm" else {}
    return create_forecaster_spec(name, get_quick_settings(name) | fixed_rank).build_forecaster()


def test_accumulated_gradients_give_the_fit_of_whole_batches(monkeypatch):
    def fit_unet():
        model, task = replace(NETWORKS["unet"](), steps=4, batch=5, noise=0), create_network_task()
        model.fit(task.train, task.validation)
        return model.summary.curves["training_loss"]

    expected = fit_unet()
    monkeypatch.setattr(
        "forecasters.neural.increments.MAX_PASS_CELLS", 2 * 2 * 16 * 17
    )  # passes of 2, 2 and 1
    assert fit_unet() == pytest.approx(expected, rel=1e-4)


def test_lstm_reads_a_bounded_number_of_snapshots_that_span_a_long_history():
    indices = select_history_indices(600)
    assert len(indices) == 20 and indices[0] == 0 and indices[-10:].tolist() == list(range(590, 600))
    assert select_history_indices(20).tolist() == list(range(20))


class ReferenceCnn(nn.Module):
    """The paper's architecture in standard torch layers, with the weights of the CnnNetwork `network`."""

    def __init__(self, network):
        super().__init__()
        layers = []
        for convolution, norm in zip(network.convolutions, network.norms, strict=True):
            reference_convolution = nn.Conv3d(convolution.in_channels, convolution.out_channels, 2)
            reference_norm = nn.BatchNorm3d(norm.num_features, 1e-3, 0.01)
            reference_convolution.load_state_dict(convolution.state_dict())
            reference_norm.load_state_dict(norm.state_dict())
            layers += [reference_convolution, nn.ReLU(), nn.MaxPool3d((1, 2, 2)), reference_norm]
        projection = nn.Conv3d(20, 6, 1)
        weight, bias = network.horizon_projection.weight, network.horizon_projection.bias
        projection.load_state_dict({"weight": weight[..., None, None, None], "bias": bias})
        shared_dense = nn.Linear(105, 80)
        shared_dense.load_state_dict(network.shared_dense.state_dict())
        self.body = nn.Sequential(*layers, projection, nn.ReLU(), nn.Flatten(2), shared_dense, nn.ReLU())
        self.heads = nn.ModuleList(nn.Linear(80, 3500) for _ in range(6))
        for head, weight, bias in zip(self.heads, network.heads, network.head_biases, strict=True):
            head.load_state_dict({"weight": weight.T, "bias": bias[0]})

    def forward(self, past):
        features = self.body(past.permute(0, 4, 1, 2, 3))
        outputs = [head(features[:, horizon]).sigmoid() for horizon, head in enumerate(self.heads)]
        return torch.stack(outputs, 1).view(-1, 6, 35, 50, 2)


def test_cnn_matches_torch_layers_in_outputs_gradients_and_parameter_count():
    torch.set_num_threads(2)
    torch.manual_seed(0)
    network = CnnNetwork(10, 6, (35, 50, 2), 80)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)
    reference = ReferenceCnn(network)
    frames = torch.rand(14, 35, 50, 2)
    target = torch.rand(5, 6, 35, 50, 2)
    past = torch.stack([frames[start : start + 10] for start in range(5)])
    for module in (network, reference):
        assert sum(weight.numel() for weight in module.parameters()) == 1_711_791
    forecasts = [network(past), reference(past)]
    torch.testing.assert_close(*forecasts, atol=5e-5, rtol=0)
    for forecast in forecasts:
        (forecast - target).square().sum().backward()
    for stage in range(3):
        norm, reference_norm = network.norms[stage], reference.body[4 * stage + 3]
        actual_weights = [*network.convolutions[stage].parameters(), *norm.parameters()]
        expected_weights = [*reference.body[4 * stage].parameters(), *reference_norm.parameters()]
        for actual, expected in zip(actual_weights, expected_weights, strict=True):
            assert (actual.grad - expected.grad).norm() < 1e-3 * expected.grad.norm()
        torch.testing.assert_close(norm.running_mean, reference_norm.running_mean)
        torch.testing.assert_close(norm.running_var, reference_norm.running_var)
    torch.testing.assert_close(network.eval()(past), reference.eval()(past))
    torch.testing.assert_close(network.forecast_sliding_windows(frames), reference(past))


def test_cnn_paper_training_config_matches_the_paper():
    train = replace(create_test_task(create_waves()).train, origins=np.arange(5813))
    expected = TrainingConfig(5, 70 * 1163, 1e-3, 1163, use_one_cycle=False, early_stopping_rounds=10)
    assert PaperCnn().create_training_config(train) == expected


# The untrained `spectral` is already optimal on linear waves, so a fit restores its zero filters.
@pytest.mark.parametrize("name", [name for name in QUICK_SETTINGS if name != "spectral"])
def test_backward_pass_gives_every_parameter_a_gradient(name):
    task = create_test_task(create_waves(120, 16, 17, noise=0.05))
    model = GatedForecaster(steps=16, width=8) if name == "hybrid" else create_quick_forecaster(name)
    model.fit(task.train, task.validation)
    past = torch.from_numpy(np.stack([model.codec.encode(window) for window in task.train[:4].past]))
    model.network.train()(past).square().sum().backward()
    parameters = model.network.named_parameters()
    assert [key for key, weight in parameters if weight.grad is None or not weight.grad.any()] == []


def test_early_stopping_ends_training_and_restores_the_best_weights():
    network = nn.Linear(1, 1)
    summary = Summary()
    validation_losses = iter([9, 5, 1, 4, 3, 0])
    validated_weights = []

    def compute_loss(window_indices):
        return network(torch.ones(1)).sum()

    def compute_validation_loss():
        validated_weights.append(network.weight.item())
        return next(validation_losses)

    training_config = TrainingConfig(1, 100, 0.1, 2, use_one_cycle=False, early_stopping_rounds=2)
    train_network(
        network, TrainingLoss(compute_loss), compute_validation_loss, 4, training_config, Context(), summary
    )
    assert len(set(validated_weights)) == 5
    assert network.weight.item() == validated_weights[2]
    assert summary.steps == 8


@pytest.mark.parametrize("name", QUICK_SETTINGS)
def test_checkpoint_resume_matches_uninterrupted_fit(name, tmp_path):
    task = create_test_task(create_waves(120, 4, 5, noise=0.05), periodic="xy" if name == "spectral" else "")
    first_rounds = []

    def interrupt_after_one_round(rounds):
        yield rounds.start
        raise KeyboardInterrupt

    def record_first_round(rounds):
        first_rounds.append(rounds.start)
        return rounds

    def fit_with_checkpoint(track):
        model = create_quick_forecaster(name)
        model.context = Context(checkpoint=tmp_path / "checkpoint.npz", track=track)
        model.fit(task.train, task.validation)
        return model

    with pytest.raises(KeyboardInterrupt):
        fit_with_checkpoint(interrupt_after_one_round)
    actual = fit_with_checkpoint(record_first_round)
    for path in tmp_path.glob("checkpoint*"):
        path.unlink()
    expected = fit_with_checkpoint(iter)
    assert first_rounds[0] == 1
    assert actual.summary.curves == expected.summary.curves
    assert all(np.array_equal(actual.state[key], expected.state[key]) for key in expected.state)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cnn", {"steps": 500}),
        ("fno", {"steps": 160, "width": 8}),
        ("pod-lstm", {"steps": 300, "hidden": 64}),
    ],
)
def test_network_halves_the_persistence_error_on_travelling_waves(name, settings):
    task = create_test_task(create_waves(800, 8, 8))
    model = fit_on_task(name, task, {f"{name}.{key}": value for key, value in settings.items()})
    error = np.linalg.norm(model.predict(task.test.past) - task.test.future)
    persistence_error = np.linalg.norm(task.test.past[:, -1:] - task.test.future)
    assert error < 0.5 * persistence_error


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_adam_matches_torch_adam_and_skips_weights_without_a_gradient(dtype):
    torch.manual_seed(0)
    actual = [nn.Parameter(torch.ones(3, 4, dtype=dtype)) for _ in range(2)]
    expected = [nn.Parameter(torch.ones(3, 4, dtype=dtype)) for _ in range(2)]
    adam = Adam(actual, torch.tensor(0.1), 1e-3, (0.8, 0.9))
    torch_adam = torch.optim.Adam(expected, 0.1, (0.8, 0.9), 1e-3)
    for step, target in enumerate(torch.randn(6, 3, 4, dtype=dtype)):
        torch_adam.zero_grad()
        for weights, optimiser in (actual, adam), (expected, torch_adam):
            used_weights = weights[: 1 + step % 2]
            (sum(used_weights) - target).abs().square().sum().backward()
            optimiser.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon to compare with")
def test_muon_matches_torch_muon_on_a_matrix():
    torch.manual_seed(0)
    actual = nn.Parameter(torch.zeros(12, 30))
    expected = nn.Parameter(torch.zeros(12, 30))
    muon = Muon([actual], torch.tensor(0.1))
    torch_muon = torch.optim.Muon([expected], 0.1, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(4, 12, 30):
        for weight, optimiser in (actual, muon), (expected, torch_muon):
            weight.grad = gradient.clone()
            optimiser.step()
    assert (actual - expected).norm() < 0.03 * expected.norm()


def test_muon_batched_update_matches_separate_updates():
    torch.manual_seed(0)
    shapes = [(4, 3, 2), (6, 4), (4, 6)]
    learning_rate = torch.tensor(0.1)
    batched_kernels = [nn.Parameter(torch.zeros(shape)) for shape in shapes]
    separate_kernels = [nn.Parameter(torch.zeros(shape)) for shape in shapes]
    batched_muon = Muon(batched_kernels, learning_rate)
    separate_muons = [Muon([kernel], learning_rate) for kernel in separate_kernels]
    for _ in range(3):
        for batched_kernel, separate_kernel in zip(batched_kernels, separate_kernels, strict=True):
            batched_kernel.grad = separate_kernel.grad = torch.randn(batched_kernel.shape)
        for optimiser in (batched_muon, *separate_muons):
            optimiser.step()
    assert len(batched_muon.groups) == 1
    torch.testing.assert_close(batched_kernels, separate_kernels)


def test_periodic_convolution_matches_torch_circular_padding():
    convolution = Convolution(2, 3, 3, [True, True], dilation=2)
    reference = nn.Conv2d(2, 3, 3, 1, 2, 2, padding_mode="circular")
    reference.load_state_dict(convolution.state_dict())
    x = torch.randn(1, 2, 5, 6)
    torch.testing.assert_close(convolution(x), reference(x))


def test_factored_adam_matches_torch_dense_layer_with_adam():
    torch.manual_seed(0)
    actual_weights = WideWeights(torch.randn(2, 11, 4500))
    expected_weights = nn.Parameter(actual_weights.detach().clone())
    # The weights hold only a weak reference to their optimiser.
    _factored_adam = FactoredAdam(actual_weights, torch.tensor(0.05), 1e-3, (0.9, 0.95))
    torch_adam = torch.optim.Adam([expected_weights], 0.05, (0.9, 0.95), 1e-3)
    for _ in range(20):
        inputs = torch.randn(7, 2, 11, requires_grad=True)
        biases = torch.randn(2, 1, 4500, requires_grad=True)
        actual = apply_wide_layer(inputs, actual_weights, biases)
        expected = (torch.einsum("bgi,gio->bgo", inputs.relu(), expected_weights) + biases[:, 0]).sigmoid()
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
        actual_gradients = torch.autograd.grad(actual.square().sum(), [inputs, biases])
        *expected_gradients, expected_weights.grad = torch.autograd.grad(
            expected.square().sum(), [inputs, biases, expected_weights]
        )
        torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-3, rtol=0)
        torch_adam.step()
    torch.testing.assert_close(actual_weights, expected_weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["cnn", "pod-lstm", "unet"])
def test_device_rollout_matches_repeated_forecasts(name):
    task = create_network_task(has_gaps_and_inputs=True)
    model = NETWORKS[name]()
    model.fit(task.train, task.validation)
    windows = task.test[:2]
    inputs = task.get_rollout_inputs(windows.origins, 13)
    expected = roll_out(lambda *window: call_predict(model, *window), windows.p, windows.past, 13, inputs)
    actual = model.roll_out_on_device(windows.past, 13, inputs)
    np.testing.assert_allclose(np.hstack(list(actual)), np.hstack(list(expected)), atol=1e-4)
