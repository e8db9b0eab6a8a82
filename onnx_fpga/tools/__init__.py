"""What stands beside the compiler: saving, synthesis, sweeps, verification and the rest."""
