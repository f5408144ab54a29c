"""Application of a fitted forecaster to a new data set."""
