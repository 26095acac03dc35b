"""A few learned tokens in the place of a prefix. `docs/compression.md` states the method."""
