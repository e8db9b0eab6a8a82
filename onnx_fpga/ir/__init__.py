"""The dataflow IR: shapes, scalar formulas, primitive ops, graphs and stream types."""
