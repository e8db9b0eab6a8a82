"""Compares a design with an independent reference, and finds where a mismatch starts."""
