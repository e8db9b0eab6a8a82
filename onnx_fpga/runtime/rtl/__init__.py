"""Runs the exported Verilog, cycle by cycle."""
