"""`scipy.integrate`, with derivatives of `odeint` and `solve_ivp`. Any other name is SciPy's own.

`closures` finds what a right-hand side depends on, and `systems` makes it a function of just that. `flow`
holds the derivative rules, whose equations `solvers` and `adjoint` integrate on plain arrays.
"""

from autodiff.scipy.integrate.ivp import solve_ivp
from autodiff.scipy.integrate.odepack import odeint
from autodiff.scipy.namespace import fall_through as _fall_through

__all__ = ["odeint", "solve_ivp"]
__getattr__, __dir__ = _fall_through("scipy.integrate", globals())
