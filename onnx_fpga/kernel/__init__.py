"""The typed kernel: its nodes and builder, and its cost, stages and rules."""
