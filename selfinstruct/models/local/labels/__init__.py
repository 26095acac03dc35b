"""The probabilities of labels on a local model: a tree of their tokens, and a way to score it on each engine."""
