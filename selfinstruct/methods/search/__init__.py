"""Find the best prompt on the development split. `docs/search.md` states the method."""
