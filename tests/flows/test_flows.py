"""The solvers against exact solutions and known physics, and the cache of simulated flows."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy.integrate import simpson
from synthetic import read_test_dataset

from bench.data.config import resolve_config
from bench.data.splits import compute_split_ends, compute_window_origins
from bench.flows.cylinder import compute_strouhal_number
from bench.flows.flow import Flow
from bench.flows.jet import AxisymmetricSolver
from bench.flows.navier_stokes import NavierStokes
from bench.flows.simulation import create_flow, load_flow_snapshots
from bench.flows.spectral_solver import SpectralSolver
from bench.flows.vorticity import INTERIOR
from bench.support import cache
from bench.support.errors import InputError


def create_card_flow(card_name, **overrides) -> Flow:
    return create_flow(resolve_config(card_name).flow | overrides)


def collect_snapshots(flow: Flow):
    return np.array(list(itertools.islice(flow.simulate_snapshots(), flow.snapshots)))


@pytest.fixture(scope="module")
def manufactured_solution():
    """φ, Ω, the source, u and v of a steady flow, derived from the standard ψ-ω equations and not the solver's."""
    x, r = sympy.symbols("x r", positive=True)
    psi = r**2 * sympy.exp(-2 * r**2) * (1 + sympy.cos(sympy.pi * x / 2) / 2) / 2
    u, v = psi.diff(r) / r, -psi.diff(x) / r
    w = v.diff(x) - u.diff(r)
    source = (
        u * w.diff(x)
        + v * w.diff(r)
        - v * w / r
        - (w.diff(x, 2) + w.diff(r, 2) + w.diff(r) / r - w / r**2) / 50
    )
    return [sympy.lambdify((x, r), expression) for expression in (psi / r**2, w / r, source / r, u, v)]


def compute_velocity_error(manufactured_solution, cell_count, dt):
    """Return the sampled velocity minus the exact one, after half a time unit on `cell_count`² cells."""
    phi, omega, source, u, v = manufactured_solution
    solver = AxisymmetricSolver((2, 3), (cell_count, cell_count), 50, dt, np.float64)
    grid = solver.x[:, None], solver.r
    solver.omega[INTERIOR] = omega(*grid)
    forcing = source(*grid)
    wall_phi = phi(0, solver.r)
    for _ in range(round(0.5 / dt) + 1):
        solver.step(wall_phi, forcing)
    r, x = np.linspace(0.1, 1.5, 8), np.linspace(0.2, 1.8, 9)
    return solver.create_sampler(r, x)() - np.dstack([u(x, r[:, None]), v(x, r[:, None])])


def test_jet_solver_has_second_order_convergence(manufactured_solution):
    errors = [
        np.linalg.norm(compute_velocity_error(manufactured_solution, cell_count, 5e-4))
        for cell_count in (16, 32, 64)
    ]
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx(2, abs=0.2)
    assert errors[-1] < 1e-2


@pytest.fixture(scope="module")
def jet_cycle():
    """The velocity snapshots of the jet's second period, and the coordinates r and x."""
    jet = create_card_flow("jet", snapshots=1248, keep_every=1)
    return collect_snapshots(jet)[624:], *jet.create_layout().coordinates


def test_jet_has_zero_net_mass_flux_and_unit_momentum_velocity(jet_cycle):
    snapshots, r, _ = jet_cycle
    flux = simpson(snapshots[:, :, 0, 0] * 2 * np.pi * r, x=r)
    assert abs(flux.mean()) < 1e-4 * abs(flux).max()
    assert flux.max() == pytest.approx(np.sqrt(2) * np.pi / 4, rel=0.02)
    assert np.sqrt(np.mean(snapshots[:, 0, 0, 0] ** 2)) == pytest.approx(1, rel=0.01)


def test_jet_injection_forms_vortex_ring(jet_cycle):
    snapshots, r, x = jet_cycle
    psi = np.cumsum(snapshots[156, ..., 0] * r[:, None], 0)
    row, column = np.unravel_index(psi.argmax(), psi.shape)
    assert 0.5 < r[row] < 1.3 and 1 < x[column] < 5
    # The velocity points forward below the core, outward ahead of it, backward above it and inward behind it.
    u, v = np.moveaxis(snapshots[156], -1, 0)
    assert min(u[row - 8, column], v[row, column + 2], -u[row + 8, column], -v[row, column - 2]) > 0.1


def test_jet_suction_forms_saddle_point_on_axis(jet_cycle):
    snapshots, _, x = jet_cycle
    u, v = np.moveaxis(snapshots[468], -1, 0)
    (crossing,) = np.flatnonzero(np.diff(np.sign(u[0])))
    assert u[0, 0] < 0 < u[0, crossing + 1] and 0.3 < x[crossing] < 3
    assert v[3, crossing] < 0


def test_jet_card_windows_match_paper_and_test_origins_are_independent_of_k():
    config = resolve_config("jet")
    origins = compute_window_origins(config, compute_split_ends(config, 16112), (0,))
    assert np.diff([0, *compute_split_ends(config, 16112)]).tolist() == [11642, 2054, 2416]
    assert list(map(len, origins)) == [5813, 2038, 2400] and origins[2][0] == 13706
    assert create_card_flow("jet").create_layout().shape == (35, 50, 2)
    assert np.array_equal(
        compute_window_origins(config.override_options(k=50), compute_split_ends(config, 16112), (0,))[2],
        origins[2],
    )


def test_irregular_jet_piston_varies_between_cycles_and_is_seeded():
    speed = create_card_flow("jet-irregular").compute_piston_speed()
    starts = np.flatnonzero((speed[:-1] < 0) & (speed[1:] >= 0))
    peaks = np.maximum.reduceat(speed, starts)[:-1] / np.sqrt(2)
    assert 0.69 < peaks.min() < 0.8 and 1.05 < peaks.max() < 1.151
    assert np.ptp(np.diff(starts)) > 0.3 * np.diff(starts).mean()
    assert np.array_equal(speed, create_card_flow("jet-irregular").compute_piston_speed())
    assert not np.array_equal(speed, create_card_flow("jet-irregular", seed=1).compute_piston_speed())


def test_cylinder_strouhal_number_matches_reference_on_coarse_grid():
    cylinder = create_card_flow(
        "cylinder", cells=[80, 96], steps_per_snapshot=36, snapshots=130, points=[16, 8]
    )
    assert compute_strouhal_number(collect_snapshots(cylinder), cylinder.create_layout()) == pytest.approx(
        0.164, rel=0.03
    )


def test_spectral_solver_decays_taylor_green_vortices_at_exact_rate():
    y, x = np.mgrid[:32, :32] * 2 * np.pi / 32
    solver = SpectralSolver(2 * np.sin(x) * np.sin(y), 40, np.zeros_like(x))
    solver.run_steps(100, 0.05)
    expected = np.dstack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)]) * np.exp(-2 * 5 / 40)
    np.testing.assert_allclose(solver.compute_velocity(), expected, atol=1e-12)


def test_spectral_solver_advection_matches_analytic_tendency():
    y, x = np.mgrid[:32, :32] * 2 * np.pi / 32
    initial_vorticity = np.cos(x) + 4 * np.cos(2 * y)  # u = -2 sin 2y, v = sin x
    solver = SpectralSolver(initial_vorticity, 1e12, np.zeros_like(x))
    solver.run_steps(1, 1e-6)
    tendency = (solver.compute_vorticity() - initial_vorticity) / 1e-6
    np.testing.assert_allclose(tendency, 6 * np.sin(x) * np.sin(2 * y), atol=1e-4)


def test_kolmogorov_energy_change_equals_work_minus_dissipation():
    y = np.mgrid[:64, :64][0] * 2 * np.pi / 64
    solver = SpectralSolver(8 * np.random.default_rng(0).normal(size=(64, 64)), 40, -4 * np.cos(4 * y))
    force = np.sin(4 * y)
    energy, power = [], []
    for _ in range(600):
        solver.run_steps(1, 1 / 32)
        velocity = solver.compute_velocity()
        energy.append(np.square(velocity).sum(-1).mean() / 2)
        power.append((force * velocity[..., 0]).mean() - np.square(solver.compute_vorticity()).mean() / 40)
    assert energy[-1] - energy[50] == pytest.approx(simpson(power[50:], dx=1 / 32), rel=1e-3)


def create_small_navier_stokes(**settings):
    return NavierStokes(
        **{"reynolds": 1e3, "snapshots": 3, "steps_per_snapshot": 10, "runs": 3, "cells": 32} | settings
    )


def test_navier_stokes_starts_with_the_variance_of_its_gaussian_field():
    flow = create_small_navier_stokes()
    k_squared = np.add.outer(*[np.arange(-16, 16) ** 2] * 2)
    expected = (2 * 7**3 * (4 * np.pi**2 * k_squared[k_squared > 0] + 49) ** -2.5).sum()
    assert np.var([flow.draw_initial_vorticity(index) for index in range(400)]) == pytest.approx(
        expected, rel=0.08
    )


def test_navier_stokes_from_rest_follows_the_laminar_solution(monkeypatch):
    monkeypatch.setattr(NavierStokes, "draw_initial_vorticity", lambda *_: np.zeros((32, 32)))
    flow = create_small_navier_stokes(reynolds=100)
    phase = 2 * np.pi * np.add.outer(*flow.create_layout().coordinates)
    decay_rate = 8 * np.pi**2 / 100
    amplitudes = 0.1 * (1 - np.exp(-decay_rate * np.arange(1, 4))) / decay_rate
    expected = np.multiply.outer(amplitudes, np.sin(phase) + np.cos(phase))
    np.testing.assert_allclose(flow.simulate_trajectory(0)[..., 0], expected, atol=1e-6)


def test_interrupted_simulation_resumes_after_its_finished_trajectories(monkeypatch):
    flow, simulate = create_small_navier_stokes(), NavierStokes.simulate_trajectory
    expected, indices = np.array(list(flow.simulate_snapshots())), []

    def fail_last_trajectory(flow, index):
        if index == 2:
            raise KeyboardInterrupt
        return simulate(flow, index)

    monkeypatch.setattr(NavierStokes, "simulate_trajectory", fail_last_trajectory)
    with pytest.raises(KeyboardInterrupt):
        load_flow_snapshots(flow, "small")
    monkeypatch.setattr(
        NavierStokes,
        "simulate_trajectory",
        lambda flow, index: indices.append(index) or simulate(flow, index),
    )
    np.testing.assert_array_equal(load_flow_snapshots(flow, "small"), expected)
    assert indices == [2]


def test_kolmogorov_settling_erases_round_off_and_reaches_attractor():
    flow = create_card_flow("kolmogorov", cells=64, snapshots=1, spin_up=4)
    noise = np.random.default_rng(0).normal(size=(4, 32, 32))
    snapshots = next(flow._simulate_from_noise(noise))
    perturbed_snapshots = next(flow._simulate_from_noise(noise * (1 + 1e-13)))
    np.testing.assert_array_equal(snapshots, perturbed_snapshots)
    # Laminar flow has an energy of 1.56, and a long chaotic trajectory has a mean of 0.68.
    assert np.square(snapshots).sum(-1).mean() / 2 == pytest.approx(0.68, abs=0.06)


def test_kolmogorov_trajectories_are_separate_and_independent():
    dataset = read_test_dataset(write_tiny_card())
    assert dataset.run_starts == (0, 20)
    single_trajectory_flow = create_flow(resolve_config("tiny.toml").flow | {"runs": 1})
    np.testing.assert_allclose(dataset.values[:20], collect_snapshots(single_trajectory_flow), atol=1e-6)
    assert abs(dataset.values[20:] - dataset.values[:20]).max() > 0.01


def write_tiny_card(steps_per_snapshot=8):
    """Write a small Kolmogorov card and return its path. Unless `steps_per_snapshot` is 8, `snapshot_dt` is 9."""
    text = Path(__file__).parents[2].joinpath("datasets/kolmogorov.toml").read_text()
    for old, new in [
        ("snapshots = 80", "snapshots = 20"),
        ("runs = 160", "runs = 2"),
        ("settling = 100", "settling = 0"),
        ("spin_up = 20", "spin_up = 1"),
        ("cells = 64", "cells = 16"),
        ("snapshot = 8", f"snapshot = {steps_per_snapshot}"),
    ]:
        text = text.replace(old, new)
    Path("tiny.toml").write_text(text if steps_per_snapshot == 8 else text.replace("0.25", "9"))
    return "tiny.toml"


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-100], lambda data: data[:-100] + bytes(100), lambda data: b""]
)
def test_flow_cache_rebuilds_corrupt_entry(corrupt, capsys):
    expected = np.array(read_test_dataset(write_tiny_card()).values)
    capsys.readouterr()
    read_test_dataset("tiny.toml")
    assert "Simulating" not in capsys.readouterr().err
    (path,) = cache.get_cache_directory().glob("flows/*/snapshots.npy")
    path.write_bytes(corrupt(path.read_bytes()))
    assert np.array_equal(read_test_dataset("tiny.toml").values, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_diverged_simulation_raises_and_is_not_cached():
    with pytest.raises(InputError, match="steps_per_snapshot"):
        read_test_dataset(write_tiny_card(steps_per_snapshot=1))
    assert not cache.list_entries("flows")
