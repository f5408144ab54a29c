"""The public Python API, which connects the runner to the report."""
