"""What lies around an exported block: wrappers, projects, a driver and a test bench."""
