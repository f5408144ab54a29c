"""The Forecaster interface, and the data types and utilities that all forecasters share."""
