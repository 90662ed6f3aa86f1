"""`adapt`: running code that was written for NumPy, SciPy and `math` as if it had been written for ours.

No name is rebound and no value is replaced. A function runs as a copy that shares its globals and closure,
and that asks, just before each call, what to call instead. So ``float(x)`` keeps a derivative while
``dtype=float`` still means `float`, and it does not matter how a callable was reached.

`assembly` and `rewriting` make the copy. `calls` answers its question, with the stand-ins of `scalars` and
`libraries`, and `protocols` does the same for the calls that Python makes by itself, as for ``a + b``.
"""
