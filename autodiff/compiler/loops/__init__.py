"""True loops: routines of scalar statements, their derivatives, and their native code.

`autodiff.staging.loops` turns a user's loop into a `Routine`, and `primitive` makes that one operation.
"""
