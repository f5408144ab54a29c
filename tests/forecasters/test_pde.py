"""`pde`: recovery of known equations from analytic solutions and from another solver's, and its refusals."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import fft, integrate
from synthetic import create_test_task, create_waves, get_only_task

import bench
from bench.flows.spectral_solver import SpectralSolver
from bench.report.text.equations import collect_equations
from forecasters.core.interface import NotApplicable
from forecasters.pde.forecaster import Pde
from forecasters.pde.integrator import compute_phi_functions
from forecasters.pde.selection import fit_sparse_coefficients


def draw_smooth_fields(count, space, max_wavenumber=3):
    """Return `count` random fields of unit variance on a grid of shape `space`, and its wavenumbers."""
    wavenumbers = np.array(np.meshgrid(*(fft.fftfreq(size, 1 / size) for size in space), indexing="ij"))
    norms = np.linalg.norm(wavenumbers, axis=0)
    noise = np.random.default_rng(0).normal(size=(count, *space))
    fields = fft.ifftn(fft.fftn(noise, space) * (norms <= max_wavenumber) * (norms > 0), space).real
    return fields / fields.std(), wavenumbers


def solve_burgers(trajectory_count=12, length=12, size=64, viscosity=0.1, dt=0.05):
    """Return solutions of u_t + u u_x = viscosity u_xx on [0, 2π), by the Cole-Hopf transform, as (r, t, x, 1)."""
    potentials, (wavenumbers,) = draw_smooth_fields(trajectory_count, (size,))
    decay = np.exp(-viscosity * wavenumbers**2 * dt * np.arange(length)[:, None])
    spectra = fft.fft(np.exp(potentials))[:, None] * decay
    return (-2 * viscosity * fft.ifft(1j * wavenumbers * spectra).real / fft.ifft(spectra).real)[..., None]


def fit_pde(values, axes, dt=1.0, **options):
    """Return `pde` fitted to `values` on a domain of side 2π, and its relative error on the test windows."""
    task = create_test_task(values, axes=axes, k=2, p=3, split=(60, 20, 20), outliers="keep", **options)
    coordinates = tuple(2 * np.pi * np.arange(size) / size for size in task.train.layout.space)
    layout = replace(
        task.train.layout, coordinates=coordinates, dt=dt, periodic=tuple(range(len(coordinates)))
    )
    model = Pde()
    model.fit(replace(task.train, layout=layout), replace(task.validation, layout=layout))
    error = np.linalg.norm(model.predict(task.test.past) - task.test.future) / np.linalg.norm(
        task.test.future
    )
    return model, error


def parse_terms(equation, min_magnitude=1e-3):
    """Return the coefficient of each term on the right of the LaTeX `equation`, if it exceeds `min_magnitude`."""
    pattern = r"(-?) ?([\d.]+)(?: \\cdot 10\^\{(-?\d+)\})? \\, (.*?)(?= [+-] |$)"
    terms = {
        term: float(f"{sign}{mantissa}e{exponent or 0}")
        for sign, mantissa, exponent, term in re.findall(pattern, equation.partition(" = ")[2])
    }
    return {term: value for term, value in terms.items() if abs(value) > min_magnitude}


def test_pde_recovers_burgers_equation_from_its_exact_solution():
    model, error = fit_pde(solve_burgers(), "rtxc", dt=0.05, variables="u")
    (equation,) = model.summary.chosen["equations"]
    expected = {r"\partial_{xx} u": 0.1, r"u \, \partial_{x} u": -1}
    assert parse_terms(equation) == pytest.approx(expected, rel=0.01)
    assert error < 1e-4


def test_pde_recovers_burgers_equation_under_noise():
    clean = solve_burgers(40)
    noisy = clean + 0.01 * clean.std() * np.random.default_rng(1).normal(size=clean.shape)
    model, _ = fit_pde(noisy, "rtxc", dt=0.05, variables="u")
    terms = parse_terms(model.summary.chosen["equations"][0])
    assert terms[r"u \, \partial_{x} u"] == pytest.approx(-1, rel=0.1)
    assert (model.predict(noisy[-4:, :2]) - clean[-4:, 2:5]).std() < 0.01 * clean.std()


@pytest.mark.parametrize(("axes", "space"), [("rtxc", (33,)), ("rtyxc", (16, 19)), ("rtzyxc", (10, 12, 11))])
def test_pde_solves_advection_and_diffusion_to_round_off(axes, space):
    fields, wavenumbers = draw_smooth_fields(10, space)
    rates = -0.3j * wavenumbers[-1] - 0.01 * np.square(wavenumbers).sum(0)
    values = np.stack(
        [fft.ifftn(fft.fftn(fields, space) * np.exp(rates * t), space).real for t in range(8)], 1
    )
    model, error = fit_pde(values[..., None], axes, variables="u")
    assert parse_terms(model.summary.chosen["equations"][0])[r"\partial_{x} u"] == pytest.approx(
        -0.3, rel=1e-3
    )
    assert error < 1e-5


def test_pde_recovers_a_cubic_reaction_of_two_variables():
    """The FitzHugh-Nagumo system, integrated by SciPy."""
    fields, (wavenumbers,) = draw_smooth_fields(20, (64,))

    def compute_tendency(_, state):
        a, b = state.reshape(2, 10, 64)
        diffusion = 0.02 * fft.ifft(-(wavenumbers**2) * fft.fft(a)).real
        return np.ravel([diffusion + a - a**3 - b, 0.3 * a - 0.2 * b])

    times = 0.1 * np.arange(12)
    solution = integrate.solve_ivp(
        compute_tendency, (0, 2), fields.ravel() / 2, t_eval=times, rtol=1e-9, atol=1e-9
    )
    model, error = fit_pde(
        solution.y.reshape(2, 10, 64, -1).transpose(1, 3, 2, 0), "rtxc", 0.1, variables="a,b"
    )
    first, second = map(parse_terms, model.summary.chosen["equations"])
    assert first == pytest.approx({r"\partial_{xx} a": 0.02, "a": 1, "a^3": -1, "b": -1}, rel=0.02)
    assert second == pytest.approx({"a": 0.3, "b": -0.2}, rel=0.02)
    assert error < 1e-3


def test_pde_finds_the_pressure_projection_of_an_incompressible_flow():
    solver = SpectralSolver(draw_smooth_fields(10, (24, 24))[0], 20, np.zeros((24, 24)))
    snapshots = []
    for _ in range(6):
        snapshots.append(solver.compute_velocity())
        solver.run_steps(4, 0.05)
    model, error = fit_pde(np.stack(snapshots, 1), "rtyxc", dt=0.2, variables="u,v")
    (equation,) = model.summary.chosen["equations"]
    expected = {r"\nabla^2 \mathbf{u}": 0.05, r"(\mathbf{u} \cdot \nabla) \mathbf{u}": -1}
    assert parse_terms(equation) == pytest.approx(expected, rel=0.01)
    assert r"\nabla p" in equation and error < 1e-4


def test_pde_refuses_noise_and_bounded_grids_by_their_cause():
    with pytest.raises(NotApplicable, match="no equation"):
        fit_pde(np.random.default_rng(0).normal(size=(10, 12, 32, 1)), "rtxc")
    runs = bench.run(create_waves(60, 12, 17), "pde,spectral").runs
    assert (
        runs.status[:2].tolist() == ["not-applicable"] * 2
        and runs.reason[:2].str.contains("--periodic").all()
    )


def test_report_prints_the_equation_and_saved_models_forecast_the_same():
    values = solve_burgers()
    options = {"axes": "rtxc", "k": 2, "p": 3, "variables": "u", "figures": False, "calibrate": False}
    results = bench.run(values, "pde,hybrid", out="out", save_models=True, **options)
    hybrid_settings = json.loads(results.runs.set_index("label").settings["hybrid"])
    assert hybrid_settings["weights"] == {"pde": 1}
    (latex,) = hybrid_settings["equations"]
    for name in ("report.tex", "report.md", "report.html"):
        assert latex in Path("out", name).read_text()
    assert "pde found the equation ∂" in repr(results)
    for model in map(bench.load, Path("out/models").glob("*-[ph][dy]*.npz")):
        np.testing.assert_allclose(model.predict(values[-1:, :2]), values[-1:, 2:5], atol=1e-4)
    if shutil.which("pdflatex"):
        subprocess.run(
            ["pdflatex", "-halt-on-error", "report.tex"], cwd="out", check=True, capture_output=True
        )

    task = get_only_task(results)
    for source in (r"\input{secret}", "^^5cinput", "$ x", "<b>"):
        run_rows = task.run_rows.assign(settings=json.dumps({"equations": [source]}))
        assert not collect_equations(replace(task, run_rows=run_rows))


@pytest.mark.parametrize("seed", range(5))
def test_sparse_selection_finds_the_support_among_correlated_terms(seed):
    generator = np.random.default_rng(seed)
    terms = generator.normal(size=(30, 2000)) + generator.normal(size=2000)
    expected = np.zeros(30)
    expected[generator.choice(30, 4, replace=False)] = generator.uniform(0.2, 2, 4)
    matrix = np.vstack([terms, expected @ terms + 0.01 * generator.normal(size=2000)])
    actual = fit_sparse_coefficients(matrix @ matrix.T, 2000)
    assert np.array_equal(actual != 0, expected != 0)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("exponent", [0, 1e-9, -0.09, 0.11j, -40 + 3j])
def test_phi_functions_match_their_integrals(exponent):
    for order, actual in enumerate(compute_phi_functions(np.array([exponent], complex))):
        expected, _ = integrate.quad_vec(lambda s: np.exp((1 - s) * exponent) * s**order, 0, 1)  # noqa: B023
        assert actual[0] == pytest.approx(expected / (1, 1, 2)[order], rel=1e-9)


def test_pde_refines_its_grid_for_a_flow_that_the_snapshots_do_not_resolve():
    solver = SpectralSolver(draw_smooth_fields(10, (48, 48), 2)[0], 100, np.zeros((48, 48)))
    snapshots = []
    for _ in range(8):
        snapshots.append(solver.compute_vorticity()[:, ::3, ::3, None])
        solver.run_steps(8, 0.0625)
    model, error = fit_pde(np.stack(snapshots, 1), "rtyxc", dt=0.5, variables="omega")
    expected = {r"\nabla^2 \omega": 0.01, r"J(\nabla^{-2} \omega, \omega)": -1}
    assert parse_terms(model.summary.chosen["equations"][0]) == pytest.approx(expected, rel=0.02)
    assert model.summary.chosen["refinement"] > 1 and error < 0.03
