"""The one reader of Python functions: what they can reach, what they did read, and whether that has changed.

`bindings` are the places that hold values, and `reach` finds those that a function could read. `closures` and
`state` build on that for rules and solvers. `captures` follows what one call really reads, for `jit`.
"""
