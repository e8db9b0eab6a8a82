"""Compiles a model for many budgets and boards, and finds the best trade-offs."""
