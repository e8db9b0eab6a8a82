"""Runs a built design. Nothing here knows the graph."""
