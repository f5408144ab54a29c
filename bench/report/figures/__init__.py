"""Matplotlib figures of stored results, forecasts and data sets."""
