"""Resolution of forecaster names, settings and sweeps into validated specifications."""
