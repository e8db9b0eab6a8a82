"""Passes for what goes from one frame, or one round of a loop, to the next."""
