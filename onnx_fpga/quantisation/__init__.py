"""Takes a float model to int8, or to fixed point of any width."""
