"""`scipy.optimize`, with answers that are differentiable in whatever their problem depends on.

The value is SciPy's own, found with the user's options. `answers` gives it the derivative of the exact
answer.

Examples
--------
>>> import autodiff as ad
>>> from autodiff.scipy.optimize import brentq
>>> print(f"{ad.grad(lambda a: brentq(lambda x: x**2 - a, 0, 10))(4.0):.6f}")
0.250000
"""

from scipy import optimize as _optimize

from autodiff.core.spaces import Array as _Array
from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.optimize import answers, elementwise, fitting, minima, roots
from autodiff.scipy.plain_steps import call_on_values as _call_on_values


def linear_sum_assignment(cost_matrix: _Array, maximize: bool = False) -> tuple[_Array, _Array]:
    """`scipy.optimize.linear_sum_assignment`. Its indices have no derivative to lose."""
    return _call_on_values(_optimize.linear_sum_assignment, cost_matrix, maximize)


_RULES = {
    roots.find_root: """anderson bisect brenth brentq broyden1 broyden2 diagbroyden excitingmixing fixed_point
        fsolve linearmixing newton newton_krylov ridder root root_scalar toms748""",
    minima.find_minimum: """basinhopping brent differential_evolution direct dual_annealing fmin fmin_bfgs
        fmin_cg fmin_l_bfgs_b fmin_ncg fmin_powell fmin_slsqp fmin_tnc fminbound golden minimize
        minimize_scalar shgo""",
    minima.linear_programme: "linprog",
    fitting.least_squares: "least_squares leastsq",
    fitting.curve_fit: "curve_fit",
    fitting.linear_squares: "lsq_linear nnls",
}
_SOLVERS = {
    name: answers.solver(getattr(_optimize, name), rule)
    for rule, names in _RULES.items()
    for name in names.split()
}
globals().update(_SOLVERS)
__all__ = [*_SOLVERS, "elementwise", "linear_sum_assignment"]
__getattr__, __dir__ = _fall_through("scipy.optimize", globals())
