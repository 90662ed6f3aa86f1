"""Taylor mode: power series in place of tangents. Read `series`, `arithmetic`, `expansion`, then `mode`."""
