"""The tensors that op functions compute with, and the graph that they build."""
