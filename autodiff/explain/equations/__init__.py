"""A call as a lecturer writes it: an equation for each of the user's variables, and for each adjoint.

`outline` decides what is folded, `statements` joins operations into equations, and `derivation` makes lines
of them. `adjoints` and `tangents` trace the real rules to get the lines of the derivatives. `listing`,
`latex`, `graph` and `page` write the lines out.
"""
