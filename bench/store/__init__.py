"""Persistent data: cached fits, saved forecasters and stored results."""
