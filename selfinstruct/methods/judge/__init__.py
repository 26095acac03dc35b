"""Score rationales with two learned models. `docs/search.md` says what each score means."""
