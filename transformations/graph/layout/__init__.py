"""Passes that settle how tensors are shaped, and the order in which they travel."""
