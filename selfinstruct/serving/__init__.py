"""A run's program, taken out of its folder and put to work: `load`, `predict` and `export`."""
