"""The machinery of differentiation. It knows no derivative: those stand beside their primitives.

A good reading order is `node`, `progenitor`, `primitive`, `forward`, `tape` and `backward`. The
other modules supply what those lean on.
"""
