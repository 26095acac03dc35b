"""Designs, the runner and the run folder. Start with `runner.py`."""
