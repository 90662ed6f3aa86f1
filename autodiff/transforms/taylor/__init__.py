"""Taylor mode: truncated power series in place of tangents. Read `series`, `expansion`, then `mode`."""
