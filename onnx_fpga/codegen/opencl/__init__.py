"""OpenCL for Intel's offline compiler and its emulator."""
