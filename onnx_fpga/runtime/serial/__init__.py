"""Runs a design for Verilog on a board, over a serial line."""
