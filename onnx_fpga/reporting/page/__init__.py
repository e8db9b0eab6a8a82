"""A design's report as HTML, with no scripts and nothing to fetch."""
