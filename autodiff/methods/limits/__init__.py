"""Derivatives at ties and singular points, as exact limits along rays.

Beside a special point the chain rule is right. So it runs at ``x + ε v``, with ε a symbol: each value is a
series in ε (`series`, `ray`), the first term that differs breaks a tie, and ``0 × ∞`` cancels as it does
on paper. `probe` finds the values that are smooth in spite of the special points behind them, and `splice`
gives those their limits and leaves true kinks to the conventions.
"""

from autodiff.methods.limits.primitive import along_rays

__all__ = ["along_rays"]
