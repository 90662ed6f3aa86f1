"""Programs, and the native code that runs them. It must agree with the plain version in `autodiff.core`.

The modules here take a call from `tracing` to a `program`, through `passes`, `lowering` and `linking`, to an
`executable`. They are served by `planning` and `native`.
"""
