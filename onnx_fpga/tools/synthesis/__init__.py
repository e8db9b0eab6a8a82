"""Drives Intel's offline compiler, and reads its reports."""
