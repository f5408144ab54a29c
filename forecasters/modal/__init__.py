"""Forecasters that model the coefficients of proper orthogonal decomposition (POD) modes."""
