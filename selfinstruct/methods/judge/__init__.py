"""Score rationales with two learned models. `docs/judge.md` says what each score means."""
