"""Readers for arrays with named dimensions, by the CF conventions: NetCDF, Zarr, GRIB and xarray objects."""
