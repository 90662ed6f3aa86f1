"""Implicit differentiation: `fixed_point` and `root`, which differentiate a solution and not its search."""
