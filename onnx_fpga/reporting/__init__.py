"""What users read about a design: the estimate, the counts, tables and the page."""
