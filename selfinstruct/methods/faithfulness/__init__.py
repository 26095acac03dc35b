"""Whether an answer depends on the reasoning before it (Lanham et al. 2023): change the reasoning, and ask again."""
