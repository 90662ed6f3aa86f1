"""The two ways in which an implicit function can fail to exist."""

import numpy as np

from autodiff.core.errors import user_line


class ConvergenceError(RuntimeError):
    """`fixed_point` or `root` found no solution."""


class SingularJacobianError(np.linalg.LinAlgError):
    """The Jacobian is singular at a solution, which therefore has no derivative."""


def singular(evidence: str) -> SingularJacobianError:
    return SingularJacobianError(
        f"The Jacobian of the equations is singular at the solution ({user_line()}): {evidence}.\n"
        "Only an isolated, simple solution has a derivative. Remove redundant equations, pin down free "
        "unknowns, or move the parameters away from where solutions merge."
    )
