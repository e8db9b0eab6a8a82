"""One printer for the three dialects of C: OpenCL, SYCL and the simulator's."""
