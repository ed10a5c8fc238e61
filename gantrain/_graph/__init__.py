"""Networks, randomness, update ops, optimizers and workers, as parts of one graph."""
