"""Passes that find the tensors which a buffer can hold."""
