"""Makes a pipeline into an SDFG, and prints that through DaCe in each language."""
