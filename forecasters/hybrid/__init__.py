"""The `hybrid` forecaster: its members, their blend, and the model selection."""
