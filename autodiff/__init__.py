"""Automatic differentiation of plain NumPy code.

>>> import numpy as np, autodiff as ad
>>> print(ad.grad(lambda x: np.sin(x) * x)(0.0))
0.0
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from autodiff import numpy as numpy
from autodiff.core.errors import ConventionError, IndependentOutputWarning, LostDerivativeError
from autodiff.core.progenitor import stop_recording
from autodiff.core.variable import Variable
from autodiff.explain import explain
from autodiff.numpy.loading import load as _load
from autodiff.primitives.conventions import conventions
from autodiff.primitives.errors import SingularPointError
from autodiff.transforms.custom.gradient import custom_gradient
from autodiff.transforms.custom.primitive import primitive
from autodiff.transforms.derivatives import (
    elementwise_grad,
    grad,
    hvp,
    jvp,
    make_vjp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from autodiff.transforms.jacobians import hessian, jacobian, value_and_jacobian
from autodiff.transforms.special_points import mending as _mending
from autodiff.transforms.tapes import GradientTape
from autodiff.transforms.variable_gradients import implicit_grad, implicit_value_and_grad
from autodiff.transforms.vmap import vmap

if _TYPE_CHECKING:
    from autodiff.explain.anomaly import detect_anomaly
    from autodiff.methods.checkpoints.functions import checkpoint, checkpointed_loop
    from autodiff.methods.implicit.errors import ConvergenceError, SingularJacobianError
    from autodiff.methods.implicit.solutions import fixed_point, root
    from autodiff.methods.lazy.matrices import Hessian, Jacobian
    from autodiff.methods.sparse.matrices import sparse_hessian, sparse_jacobian
    from autodiff.methods.taylor.functions import laplacian, taylor
    from autodiff.staging.adapt.function import adapt
    from autodiff.staging.jit.auto_grad import AutoGrad
    from autodiff.staging.jit.function import EagerWarning, jit
    from autodiff.staging.loops.session import UnrolledLoopWarning
    from autodiff.verify.check import check_grads
    from autodiff.verify.numerical import numerical_gradient
    from autodiff.verify.report import GradientCheckError, InconclusiveCheck

# What most programs never need loads on first use, which keeps the import quick.
_SUBPACKAGES = ("extend", "scipy", "training", "verify")
_LATE = {
    "GradientCheckError": "autodiff.verify.report",
    "InconclusiveCheck": "autodiff.verify.report",
    "check_grads": "autodiff.verify.check",
    "numerical_gradient": "autodiff.verify.numerical",
    "detect_anomaly": "autodiff.explain.anomaly",
    "adapt": "autodiff.staging.adapt.function",
    "ConvergenceError": "autodiff.methods.implicit.errors",
    "SingularJacobianError": "autodiff.methods.implicit.errors",
    "fixed_point": "autodiff.methods.implicit.solutions",
    "root": "autodiff.methods.implicit.solutions",
    "checkpoint": "autodiff.methods.checkpoints.functions",
    "checkpointed_loop": "autodiff.methods.checkpoints.functions",
    "AutoGrad": "autodiff.staging.jit.auto_grad",
    "jit": "autodiff.staging.jit.function",
    "EagerWarning": "autodiff.staging.jit.function",
    "UnrolledLoopWarning": "autodiff.staging.loops.session",
    "Hessian": "autodiff.methods.lazy.matrices",
    "Jacobian": "autodiff.methods.lazy.matrices",
    "sparse_hessian": "autodiff.methods.sparse.matrices",
    "sparse_jacobian": "autodiff.methods.sparse.matrices",
    "laplacian": "autodiff.methods.taylor.functions",
    "taylor": "autodiff.methods.taylor.functions",
}

# SciPy's ufuncs dispatch to Nodes as NumPy's do, whether or not the user has imported `autodiff.scipy`.
numpy.dispatch.LATE_MODULES["scipy.special"] = "autodiff.scipy.special"
numpy.dispatch.LATE_MODULES["scipy.optimize"] = "autodiff.scipy.optimize"
_mending.LATE_MODULES["limits"] = "autodiff.methods.limits"

__version__ = "0.1.0"

__all__ = [
    "AutoGrad",
    "ConventionError",
    "ConvergenceError",
    "EagerWarning",
    "GradientCheckError",
    "GradientTape",
    "Hessian",
    "InconclusiveCheck",
    "IndependentOutputWarning",
    "Jacobian",
    "LostDerivativeError",
    "SingularJacobianError",
    "SingularPointError",
    "UnrolledLoopWarning",
    "Variable",
    "adapt",
    "check_grads",
    "checkpoint",
    "checkpointed_loop",
    "conventions",
    "custom_gradient",
    "detect_anomaly",
    "elementwise_grad",
    "explain",
    "fixed_point",
    "grad",
    "hessian",
    "hvp",
    "implicit_grad",
    "implicit_value_and_grad",
    "jacobian",
    "jit",
    "jvp",
    "laplacian",
    "make_vjp",
    "numerical_gradient",
    "primitive",
    "root",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "stop_recording",
    "taylor",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> _Any:
    if name in _SUBPACKAGES:
        return _load(f"{__name__}.{name}")
    if name in _LATE:
        return globals().setdefault(name, getattr(_load(_LATE[name]), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "numpy"])
