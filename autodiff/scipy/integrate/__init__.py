"""`scipy.integrate`, with derivatives of `odeint` and `solve_ivp`. Any other name is SciPy's own.

`systems` makes a right-hand side a function of the tracked values that it depends on. `flow` holds the
derivative rules, whose equations `solvers` and `adjoint` integrate on plain arrays. Under `jit` the
right-hand side is `compiled`, and `runge_kutta` integrates it in native code.
"""

from autodiff.scipy.integrate.ivp import solve_ivp
from autodiff.scipy.integrate.odepack import odeint
from autodiff.scipy.namespace import fall_through as _fall_through

__all__ = ["odeint", "solve_ivp"]
__getattr__, __dir__ = _fall_through("scipy.integrate", globals())
