"""Passes over the pipeline of engines that the schedule chose."""
