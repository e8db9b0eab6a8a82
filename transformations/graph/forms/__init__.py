"""Other forms of a whole graph, which suit models that are large for their chip."""
