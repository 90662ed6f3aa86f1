"""Methods built on the transforms: Taylor mode, implicit solves, checkpoints, sparse and lazy matrices."""
