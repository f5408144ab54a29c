"""Neural-network forecasters and their shared training loop."""
