"""Reads what earlier releases wrote. Each step takes one format's data to the next format."""
