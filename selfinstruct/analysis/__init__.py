"""From responses to estimates. `docs/statistics.md` states the method."""
