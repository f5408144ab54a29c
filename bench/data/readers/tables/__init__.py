"""Readers for tables: delimited text, Tecplot, SU2 and Parquet, with a row for each point or each time."""
