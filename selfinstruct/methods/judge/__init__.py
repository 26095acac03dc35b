"""Score rationales with two learned models. `docs/judging.md` says what each score means."""
