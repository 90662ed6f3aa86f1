"""`scipy.integrate`, with derivatives of differential equations and of integrals.

`systems` makes a right-hand side a function of the tracked values that it depends on. `flow` holds the
derivative rules, whose equations `solvers` and `adjoint` integrate on plain arrays. Under `jit` the
right-hand side is `compiled`. Then `runge_kutta` integrates it in native code, and `native_rate` hands it to
`odeint`. `integrals` holds the rule for `quad` and its kin.
"""

from autodiff.scipy.integrate.ivp import solve_ivp
from autodiff.scipy.integrate.odepack import odeint
from autodiff.scipy.integrate.quadrature import dblquad, nquad, quad, quad_vec, tplquad
from autodiff.scipy.namespace import fall_through as _fall_through

__all__ = ["dblquad", "nquad", "odeint", "quad", "quad_vec", "solve_ivp", "tplquad"]
__getattr__, __dir__ = _fall_through(
    "scipy.integrate", globals(), "cumulative_simpson cumulative_trapezoid fixed_quad romb simpson trapezoid"
)
