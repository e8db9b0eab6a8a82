"""Turns a pipeline into an SDFG and, through DaCe, into OpenCL."""
