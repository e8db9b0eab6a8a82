"""Operators that are written in simpler ones, so that a back end needs only a few."""
