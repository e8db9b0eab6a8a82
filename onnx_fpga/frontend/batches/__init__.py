"""Proves that the samples of a batch are independent, so that they may run one at a time."""
