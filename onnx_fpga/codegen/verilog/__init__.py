"""Verilog-2001 with no vendor primitive: a module for each kernel, and a small library."""
