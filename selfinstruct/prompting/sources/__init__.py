"""Where a demonstration's rationale comes from."""
