"""Drives the synthesis tools, and reads their reports."""
