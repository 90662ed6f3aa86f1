"""When no limit can stand for the derivative: the errors, and what they tell the user."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits.probe import Findings, Origin
from autodiff.primitives.errors import OLD_NUMBER, SingularPointError
from autodiff.transforms.special_points.flags import anywhere
from autodiff.transforms.special_points.journal import Journal, Key


class Undecided(Exception):
    """No ray gave a limit, though longer series may yet. Its argument is the `Origin`, if that is known."""

    def error(self) -> Exception:
        kind, name, place = self.args[0] if self.args else Origin("singular", "An operation", "")
        if kind == "singular":
            return SingularPointError(
                f"{name} is at a singular point ({place or user_line()}). Its slope is infinite, so the "
                "chain rule meets zero times infinity, and the limit of that could not be found.\n"
                "Cancel the singularity on paper, as in np.sum(x**2) for np.sqrt(np.sum(x**2))**2, or leave "
                f"the point, as in np.sqrt(x + 1e-12). {OLD_NUMBER}"
            )
        return SingularPointError(
            f"{name} has repeated values ({place or user_line()}). The chain rule divides by their gaps, and "
            "the limit of that could not be found.\nUse np.linalg.eigh if it is symmetric, scipy.linalg's "
            f"expm or sqrtm for a matrix function, or np.trace and np.linalg.det. {OLD_NUMBER}"
        )


def check_replay(findings: Findings, outputs: dict[Key, Array]) -> None:
    """Raise unless the steps gave what they gave at first. A tape does not copy every large constant."""
    for key, value in outputs.items():
        sizes = np.where(np.isfinite(value), np.abs(value), 0)
        room = np.finfo(space_of(value).dtype).eps ** 0.25 * (sizes + np.max(sizes, initial=0) + 1e-2)
        if anywhere(np.abs(findings.outputs[key] - value) > room):
            raise SingularPointError(
                f"The function is at a tie or a singular point ({user_line()}), so its steps must be taken "
                "again, but a large array that it read has been overwritten since.\n"
                f"Use a copy of that array, as in x - buffer.copy(). {OLD_NUMBER}"
            )


def check_limits(findings: Findings, derivatives: Iterable[Array]) -> None:
    """Raise if an output has no series, unless the chain rule shows an infinity anyway."""
    origins = sorted(
        origin
        for origin in findings.lost
        if origin.kind in ("singular", "spectral") or origin.name == "eigvals"
    )
    if origins and not any(anywhere(np.isinf(derivative)) for derivative in derivatives):
        raise Undecided(origins[0])


def check_branches(
    journal: Journal, outcomes: Sequence[Array], findings: Findings, look_loosely: Callable[[], Findings]
) -> None:
    """Raise if a branch falls as it did on no ray.

    An iteration that stops at an equality has derivatives that are equal too, but for a lag of one step. So a
    branch is judged again with the derivatives rounded, before it is blamed.
    """
    if _lone_branch(journal, outcomes, findings) and (
        place := _lone_branch(journal, outcomes, look_loosely())
    ):
        raise SingularPointError(
            f"A branch or a mask ({place}) goes this way at this very point only, as `x == 0` does. The "
            "derivative depends on the points around it, whose way was never computed.\n"
            "Leave the test out if it only saves work, or compute both ways, as in "
            "np.where(x == 0, at_zero, f(np.where(x == 0, 1, x))). If the tested value is meant to be a "
            f"constant here, test ad.stop_gradient(x). {OLD_NUMBER}"
        )


def _lone_branch(journal: Journal, outcomes: Sequence[Array], findings: Findings) -> str:
    """The place of such a branch. Successive tests of one value count together, as `x > 0` and `x < 0` do."""
    makers = {step.results[0]: step for step in journal.steps if not step.primitive.differentiable}
    tested_by = journal.tested_values()
    tested, holds = None, True
    for branch, outcome in zip(journal.branches, outcomes, strict=True):
        if not branch.place:
            continue
        step, here = makers.get(branch.key), findings.truths[branch.key] == outcome
        if step and id(step) in findings.gaps:
            here = here & ~np.isnan(findings.gaps[id(step)])  # a ray outside the domain tells nothing
        operands = step and not space_of(outcome).ndim and tested_by(step)
        holds, tested = holds & here if operands and operands == tested else here, operands
        if anywhere(~np.any(holds, 0)):
            return branch.place
    return ""
