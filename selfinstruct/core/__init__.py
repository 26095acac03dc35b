"""The vocabulary that every package shares: types, stored rows, errors, files and text."""
