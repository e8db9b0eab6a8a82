"""Exports a design as a oneAPI project."""
