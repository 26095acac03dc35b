"""The experiment file: its schema, how it is read, and its expansion into conditions."""
