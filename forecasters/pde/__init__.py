"""`pde`: sparse regression of the governing equation on a periodic grid, and its integration."""
