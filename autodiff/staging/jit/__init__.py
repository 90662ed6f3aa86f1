"""`jit`: record one call of a function as a Program, and replay that for as long as it is right."""
