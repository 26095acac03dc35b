"""Train stand-ins for a prefix, by distilling from the same model as it reads the full prompt."""
