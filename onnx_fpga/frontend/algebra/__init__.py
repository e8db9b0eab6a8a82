"""What several ops are written in: movement, products, windows, integer codes and loops."""
