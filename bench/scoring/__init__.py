"""Scoring of forecasts, confidence and prediction intervals, and the ranking of methods."""
