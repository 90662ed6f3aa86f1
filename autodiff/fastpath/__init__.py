"""Speed without `jit`: packed scalars, the native sweep, and kernels for what keeps coming back."""
