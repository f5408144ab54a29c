"""Utilities for every stage: errors, console output, memory limits, locks and atomic file writes."""
