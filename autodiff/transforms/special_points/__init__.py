"""Ties and singular points, where the chain rule can miss the derivative of a function that is smooth.

A rule sees one operation, but ``|max(x, 0)| - |max(-x, 0)|`` is `x`, and ``sqrt(x)**2`` is too. So the tape
and the forward pass of a transform note each operation that lies on such a point (`sites`, `decisions`),
and can list their steps again (`journal`). Most calls meet none, and `screening` clears most of the rest.
What is left goes to `autodiff.methods.limits`, and `mending` leads the way there.
"""
