"""True loops: a loop in a user's function, traced once and compiled with its branches.

`rewriting` makes a function offer each of its loops, and `session` decides which to take. `interpreter`
traces a loop into the statements of `autodiff.compiler.loops`, and `results` puts back what it leaves.
"""
