"""Passes that take the floats out of quantised models."""
