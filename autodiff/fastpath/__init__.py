"""Speed without `jit`: packed scalars, the native sweep, the compiled pass, and the choice among engines."""
