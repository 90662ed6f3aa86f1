"""Fast paths and native code. Each must agree with the plain version in `autodiff.core`.

The modules here take a call from `tracing` to a `program`, through `passes`, `lowering` and `linking`, to an
`executable`. They are served by `captures`, `planning` and `native`. `eager` is what needs no `jit`.
"""
