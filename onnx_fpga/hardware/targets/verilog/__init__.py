"""Verilog, with soft floating point, as Yosys builds it for a Cyclone V."""
