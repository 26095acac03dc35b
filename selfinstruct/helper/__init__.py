"""The helper stage: a model writes a rationale for each drawn demonstration."""
