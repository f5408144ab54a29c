"""`hybrid`: its members, blend weights, rollout stability and model selection."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import fft, ndimage, signal
from synthetic import create_test_task, create_waves, fit_on_task, get_quick_settings

import bench
from bench.support.errors import InputError
from forecasters.baselines.naive import Mean, Persistence
from forecasters.core.scaling import Statistics
from forecasters.hybrid import forecaster
from forecasters.hybrid.blend import Blend, ErrorCovariance, solve_convex_weights
from forecasters.hybrid.members import select_networks
from forecasters.hybrid.model_selection import select_blend
from forecasters.hybrid.patches import PatchRegression, StackedPatchRegression, build_patches
from forecasters.hybrid.stability import RolloutStability
from forecasters.hybrid.stencil import Stencil
from forecasters.modal.linear import Reduction
from forecasters.modal.pod import Pod
from forecasters.neural.filters import SplineFilterBank, compute_wavevectors


def simulate_burgers(trajectory_count, space, length=16):
    """Integrate u_t + u (u_x + u_y + …) = ∇²u / 10 from random initial conditions, with small Euler steps."""
    axes = range(1, 1 + len(space))
    wavenumbers = np.array(np.meshgrid(*(fft.fftfreq(size, 1 / size) for size in space), indexing="ij"))
    squared_norms = np.square(wavenumbers).sum(0)
    noise = np.random.default_rng(0).normal(size=(trajectory_count, *space))
    field = fft.ifftn(fft.fftn(noise, axes=axes) * (squared_norms < 5) * (squared_norms > 0), axes=axes).real
    field = field / field.std() / len(space)
    snapshots = []
    for _ in range(length):
        snapshots.append(field)
        for _ in range(10):
            spectrum = fft.fftn(field, axes=axes) - 0.005j * wavenumbers.sum(0) * fft.fftn(
                field**2, axes=axes
            )
            field = fft.ifftn(spectrum * np.exp(-0.001 * squared_norms), axes=axes).real
    return np.stack(snapshots, 1)[..., None].astype(np.float32)


def compute_test_errors(model, task):
    """Fit `model` to `task`, and return its forecasts minus the truth on the test windows."""
    model.fit(task.train, task.validation)
    return model.predict(task.test.past) - task.test.future


@pytest.mark.parametrize("axes, space", [("rtxc", (48,)), ("rtyxc", (15, 16)), ("rtzyxc", (8, 9, 8))])
def test_hybrid_learns_burgers_equation_without_declared_periodicity(axes, space):
    options = {"axes": axes, "k": 1, "p": 2, "split": (70, 15, 15), "settings": {"hybrid.steps": 300}}
    results = bench.run(simulate_burgers(20, space), "hybrid,ar,opinf,pod", **options)
    score = results.runs.set_index("label").score
    assert score.iloc[0] < 0.3 * score.iloc[1:].min()


def test_network_selection_omits_spectral_on_bounded_or_masked_grid():
    periodic = simulate_burgers(6, (48,), 30)
    bounded = periodic[:, :, :30]
    masked = np.where(np.arange(48)[:, None] == 9, np.nan, periodic)
    actual = [
        select_networks(create_test_task(data, axes="rtxc").train) for data in (periodic, bounded, masked)
    ]
    assert actual == [["spectral", "network"], ["network"], ["network"]]


def test_filter_basis_spans_derivative_laplacian_and_pressure_projection():
    vectors = compute_wavevectors((12, 16), np.array([1.0, 0.5]))
    basis = SplineFilterBank(vectors, {"one": (1,)}).basis.numpy().view(np.complex64)
    squared_norms = np.maximum(np.square(vectors).sum(0), 1e-30)
    design_matrix = np.hstack([basis.real, basis.imag]).T
    for expected in (1j * vectors[1], -squared_norms, 1j * vectors[0] * vectors[1] ** 2 / squared_norms):
        coefficients = np.linalg.lstsq(design_matrix, np.r_[np.real(expected), np.imag(expected)])[0]
        np.testing.assert_allclose(coefficients @ basis, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_convex_weights_minimise_squared_error(seed):
    generator = np.random.default_rng(seed)
    errors = (
        generator.normal(size=(4, 4)) @ generator.normal(size=(4, 50)) * generator.uniform(0.1, 3, (4, 1))
    )
    weights = solve_convex_weights(errors @ errors.T)
    other_weights = np.r_[np.eye(4), generator.dirichlet([0.5] * 4, 5000)]
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert np.square(weights @ errors).sum() <= np.square(other_weights @ errors).sum(1).min() * (1 + 1e-5)


def test_cross_validated_weights_generalise_better_than_per_horizon_weights_with_few_windows():
    generator = np.random.default_rng(0)
    # Member "a" alone is optimal, and a blend's excess squared error is the sum of the other squared weights.
    mixing_matrix = np.c_[np.ones(5), np.diag([0, 1, 1, 1, 1])]
    cross_validated_excess, per_horizon_excess = [], []
    for _ in range(60):
        errors = mixing_matrix @ generator.normal(size=(4, 3, 1, 1, 6, 2))
        products = errors @ errors.swapaxes(4, 5)
        weights, _ = ErrorCovariance(tuple("abcde"), products, np.zeros(1, int)).fit_weights()
        cross_validated_excess.append(sum(np.square(weights[name]).mean() for name in weights if name != "a"))
        for horizon_products in products.sum(0):
            per_horizon_excess.append(np.square(solve_convex_weights(horizon_products[0, 0])[1:]).sum())
    assert np.mean(cross_validated_excess) < 0.8 * np.mean(per_horizon_excess)


@pytest.mark.parametrize("axes", ["rtxc", "rtnc"])
def test_patch_regression_learns_local_dynamics_from_fewer_windows_than_pod(axes):
    """Each cell oscillates at a different frequency, so `pod` needs 2 × 160 features but has only 200 windows."""
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (280, 1, 160, 1))
    trajectories = np.cos(np.linspace(0.6, 1.4, 160)[:, None] * np.arange(3)[:, None, None] + phases)
    task = create_test_task(trajectories, axes=axes, k=2, p=1, outliers="keep")
    if axes == "rtnc":
        layout = replace(task.train.layout, points=np.arange(160.0)[:, None])
        task = replace(
            task, train=replace(task.train, layout=layout), validation=replace(task.validation, layout=layout)
        )
    patch_error = np.linalg.norm(compute_test_errors(PatchRegression(), task))
    pod_error = np.linalg.norm(compute_test_errors(Pod(), task))
    assert patch_error < 0.1 * pod_error


@pytest.mark.parametrize("axes, space", [("txc", (300,)), ("tyxc", (12, 60)), ("tzyxc", (4, 5, 60))])
def test_stencil_learns_advection_of_non_repeating_field(axes, space):
    """A fixed noise field moves by one cell per step, so every cell except the inflow is exactly predictable."""
    noise = np.random.default_rng(0).normal(size=(*space[:-1], space[-1] + 40, 1))
    task = create_test_task(
        np.stack([noise[..., t : t + space[-1], :] for t in range(40)]), axes=axes, k=2, p=1
    )
    assert compute_test_errors(Stencil(), task)[..., :-1, :].std() < 0.2
    assert compute_test_errors(Pod(), task)[..., :-1, :].std() > 0.8


def test_stacked_patch_regression_uses_nonlinearity_of_inaccurate_base_model():
    """Each cell is a logistic map with a different rate. The base model supplies the square, but not the rate."""

    class Square(Persistence):
        def predict(self, past):
            return past[:, -1:] ** 2

    rates = np.linspace(3.9, 4, 12)[:, None]
    snapshots = [np.random.default_rng(0).uniform(0.1, 0.9, (12, 1))]
    for _ in range(400):
        snapshots.append(rates * snapshots[-1] * (1 - snapshots[-1]))
    task = create_test_task(np.array(snapshots), axes="txc", k=2, p=1, outliers="keep")
    reduction = Reduction.from_windows(task.train, task.validation, 12)
    patches = build_patches(reduction)
    standalone, stacked = PatchRegression(), StackedPatchRegression()
    standalone.fit_patches(patches, reduction)
    stacked.fit_on_base(Square(), task.validation, patches, reduction, 1000)
    past = task.test.past
    assert (stacked.predict_from_base(past, Square().predict(past)) - task.test.future).std() < 0.02
    assert (standalone.predict(past) - task.test.future).std() > 0.2


def test_regional_weights_favour_locally_accurate_member():
    noise = np.random.default_rng(0).normal(size=(400, 96, 1))
    data = np.where(np.arange(96)[:, None] < 48, noise, noise.cumsum(0))  # half white noise, half random walk
    task = create_test_task(data, axes="txc", k=1, p=1, outliers="keep")
    members = {"mean": Mean(), "persistence": Persistence()}
    for member in members.values():
        member.fit(task.train, task.validation)
    covariance = ErrorCovariance.from_members(members, task.validation, np.ones(1), 12)
    weights, _ = covariance.fit_weights()
    persistence_weights = covariance.expand_to_cells(weights["persistence"]).ravel()
    assert persistence_weights[:36].max() < 0.2 and persistence_weights[60:].min() > 0.9


def test_hybrid_forecast_decays_to_mean_and_forced_rollout_keeps_variance_on_stochastic_flow(tmp_path):
    noise = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=(1500, 24, 1)), 2, 1)
    data = signal.lfilter([1], [1, -0.8], noise, 0)
    options = {"axes": "txc", "k": 2, "p": 3}
    results = bench.run(
        data, "hybrid,pod", long_run=400, settings=get_quick_settings("hybrid"), calibrate=False, **options
    )
    runs = results.runs.set_index("forecaster")
    assert runs.score["hybrid"] < 1.02 * runs.score["pod"]
    assert runs.long_forced.tolist() == [True, False, False]
    assert runs.long_variance["hybrid"] == pytest.approx(1, abs=0.25) and runs.long_variance["pod"] < 0.01
    results.write(tmp_path / "out", figures=False)
    assert "kept going by random forcing" in (tmp_path / "out/report.md").read_text()

    path = tmp_path / "hybrid.npz"
    results.fitted(runs.label["hybrid"]).save(path)
    unforced, sample, same_seed_sample, other_seed_sample = (
        bench.forecast(path, data, steps=300, sample=seed).to_dataarray().values[0, 100:]
        for seed in (None, 0, 0, 1)
    )
    assert unforced.std(0).max() < 0.05 * data.std()  # each horizon settles on a slightly different mean
    assert sample.std() == pytest.approx(data.std(), rel=0.25)
    assert (sample == same_seed_sample).all() and (sample != other_seed_sample).any()
    with pytest.raises(InputError, match="no forcing"):
        bench.forecast(results.fitted("pod"), data, sample=0)

    spread_skill = results.scores.query("metric == 'spread_skill' and forecaster == 'hybrid'").value
    assert spread_skill.tolist() == pytest.approx([1] * 3, abs=0.1)
    ensemble = bench.forecast(path, data, steps=60, members=8, out=tmp_path / "members.npy")
    members = np.load(tmp_path / "members.npy")
    assert ensemble.sizes["member"] == 8 and members.shape == (8, 60, 24, 1)
    assert len(np.unique(members[:, 0], axis=0)) == 8
    assert members[:, 30:].std(0, ddof=1).mean() == pytest.approx(data.std(), rel=0.25)
    with pytest.raises(InputError, match="needs a forecaster with `sample`"):
        bench.forecast(results.fitted("pod"), data, members=8)


class DivergingPod(Pod):
    def predict(self, past, inputs=None):
        return 1.02 * super().predict(past)


def test_rollout_stability_distinguishes_stable_decaying_and_diverging_members():
    task = create_test_task(create_waves(300))
    statistics = Statistics.from_windows(task.train)
    actual = []
    for member in (Pod(), Mean(), DivergingPod()):
        member.fit(task.train, task.validation)
        blend = Blend({"member": member}, {"member": np.ones(1)})
        stability = RolloutStability.from_blend(blend, task.validation, statistics, 1 / statistics.std)
        actual.append((stability.is_stable, stability.diverged))
    assert actual == [(True, False), (False, False), (False, True)]


def test_hybrid_prefers_bounded_member_to_more_accurate_diverging_member(monkeypatch):
    class BoundedPod(Pod):
        def predict(self, past, inputs=None):
            return 1.022 * super().predict(past) * (abs(past).max() < 3)

    def fit_stub_members(train, validation, reduction):
        members = {"pod": DivergingPod(), "dmd": BoundedPod()}
        for member in members.values():
            member.fit(train, validation)
        return members

    monkeypatch.setattr(forecaster, "fit_fast_regressions", fit_stub_members)
    monkeypatch.setattr(forecaster, "select_networks", lambda train: [])
    monkeypatch.setattr(forecaster, "fit_patch_regression", lambda *arguments: {})
    assert "dmd" in fit_on_task("hybrid", create_test_task(create_waves(300))).summary.chosen["weights"]


def test_fallback_with_inflation_stabilises_accurate_diverging_blend():
    class AccurateUnstablePod(Pod):
        def predict(self, past, inputs=None):
            last_snapshot = past[:, -1:]
            residual = last_snapshot - self.project_snapshots(last_snapshot)
            return 1.0005 * super().predict(past) + 50 * residual + 1e-3 * noise

    class DecayingPod(Pod):
        def predict(self, past, inputs=None):
            mean_field = statistics.mean_field
            return mean_field + 0.99 * (super().predict(past) - mean_field) + 1e-3 * noise

    task = create_test_task(create_waves(600))
    statistics = Statistics.from_windows(task.train)
    inverse_std = 1 / statistics.std
    noise = np.random.default_rng(0).normal(size=task.train.snapshots.shape[1:])
    members = {"pod": AccurateUnstablePod(rank=8), "network": DecayingPod(rank=8)}
    for member in members.values():
        member.fit(task.train, task.validation)
    blend, _ = select_blend(members, task.validation, statistics, inverse_std)
    uninflated_blend = replace(blend, fallback=replace(blend.fallback, inflation=0))
    uninflated = RolloutStability.from_blend(uninflated_blend, task.validation, statistics, inverse_std)
    inflated = RolloutStability.from_blend(blend, task.validation, statistics, inverse_std)
    assert uninflated.variance_ratio < 0.3 and inflated.is_stable
    blend_error = (blend.predict(task.test.past, None) - task.test.future).std()
    fallback_error = (members["network"].predict(task.test.past, None) - task.test.future).std()
    assert blend_error < 0.3 * fallback_error


def test_hybrid_keeps_residual_that_pod_truncates():
    random_walk = np.random.default_rng(0).normal(size=(80, 600, 1)).cumsum(0)
    results = bench.run(random_walk, "hybrid,pod,dmd,mean", axes="tnc", settings={"hybrid.steps": 16})
    score = results.runs.set_index("forecaster").score
    assert score["hybrid"] < 1.02 * score.drop("hybrid").min() < 0.7 * score["pod"]
