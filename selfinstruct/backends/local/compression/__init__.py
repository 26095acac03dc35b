"""Stand-ins for a prefix: the modules that make them, and the files that hold their weights."""
