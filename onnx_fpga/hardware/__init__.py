"""Boards and targets, and the blocks that engines share."""
