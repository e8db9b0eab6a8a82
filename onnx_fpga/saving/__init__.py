"""Designs as folders."""
