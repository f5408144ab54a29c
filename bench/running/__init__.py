"""Orchestration of a comparison, from forecaster names and options to fitted and scored forecasters."""
