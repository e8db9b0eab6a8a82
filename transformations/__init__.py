"""The passes, one per file. Each returns a new graph or pipeline with the same results."""
