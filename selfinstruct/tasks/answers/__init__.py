"""Reading an answer out of a response. Nothing here ever sees the gold label."""
