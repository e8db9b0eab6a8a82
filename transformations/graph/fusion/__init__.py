"""Passes that join neighbouring nodes, so that they need one kernel."""
