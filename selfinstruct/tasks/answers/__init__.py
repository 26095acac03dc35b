"""Answer extraction, which never sees the gold label, and the comparison of formulas."""
