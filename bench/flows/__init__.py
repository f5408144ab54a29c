"""The Navier-Stokes solvers behind the built-in data sets."""
