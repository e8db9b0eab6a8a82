"""Plain C for the built-in simulator."""
