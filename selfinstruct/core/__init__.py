"""The vocabulary that every room shares: types, stored rows, errors, files and text."""
