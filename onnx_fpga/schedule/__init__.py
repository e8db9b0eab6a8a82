"""Chooses every layer's parallelism, within a budget and a board."""
