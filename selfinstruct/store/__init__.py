"""What outlives a run: the completion cache and the run folder. `docs/formats.md` describes both."""
