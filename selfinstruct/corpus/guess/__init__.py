"""Guess a table's task from its cells, for `init` and `data`."""
