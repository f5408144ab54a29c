"""Baseline forecasters: simple methods that a more complex one should outperform."""
