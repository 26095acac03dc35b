"""The stages in order. Start with `runner.py`."""
