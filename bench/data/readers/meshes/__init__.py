"""Readers for mesh formats. VTK can crash or hang on a damaged file, so it runs only in the child of `process`."""
