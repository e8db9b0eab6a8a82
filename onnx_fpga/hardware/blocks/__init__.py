"""What engines are built from: loop nests, buffers, ROMs, totals and DRAM layouts."""
