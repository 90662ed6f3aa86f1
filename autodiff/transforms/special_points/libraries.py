"""Tests for an exact zero in NumPy's and SciPy's own Python code, which would lose a derivative.

Both ways of these tests give the same value. So they are told what holds at the points around, where a zero
that moves with the inputs is no zero.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np

from autodiff.compiler.tracing import branch_finders
from autodiff.core.errors import is_library_frame, package_of
from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.transforms.special_points.branches import branch_in_scipy, users_branch
from autodiff.transforms.special_points.flags import differentiations, unseen
from autodiff.transforms.special_points.journal import Site


def _callers() -> Iterator[FrameType]:
    """The frames of other libraries between here and the user. Our copy of `numpy.polynomial` is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_frame(frame):
        if package_of(frame) != "autodiff" or ".polynomial." in frame.f_globals["__name__"]:
            yield frame
        frame = frame.f_back


def _newton_turn() -> int | None:
    """The turn that `scipy.optimize.newton` is in, if it is that which asks, and it has a slope to go by."""
    frame = next(_callers(), None)
    if frame is None or frame.f_code.co_name != "newton" or package_of(frame) != "scipy":
        return None
    return frame.f_locals.get("itr") if frame.f_locals.get("fprime") else None


def is_too_early_to_stop() -> bool:
    """From an exact guess, n of Newton's steps find the derivatives below order 2**n."""
    return (
        differentiations() > 1
        and (turn := _newton_turn()) is not None
        and 2 ** (turn + 1) <= differentiations()
    )


def _is_trimming() -> bool:
    frame = next(_callers(), None)
    return frame is not None and frame.f_code.co_qualname in ("trimseq", "poly1d.__init__")


def _is_a_branch(truth: Node) -> bool:
    """Whether truths that `jit` guards are a mask or choose a way, for the user or for these libraries."""
    is_of_library = _is_trimming() or _newton_turn() is not None or branch_in_scipy()
    return bool(truth.space.ndim or is_of_library) or users_branch() is not None


branch_finders.append(_is_a_branch)


def is_trimming_a_divisor() -> bool:
    """Whether `numpy.polynomial` is about to divide by the coefficient that trimming leaves last."""
    names = [frame.f_code.co_name for frame in islice(_callers(), 5)]
    return (
        _is_trimming()
        and "as_series" in names
        and any(n.endswith(("div", "roots", "companion")) for n in names)
    )


def parted_for_library(keeper: Any, args: Sequence[Array], site: Site) -> Array | None:
    """Where a tied test for zero is to fall the other way, or None if no such library code is asking."""
    if (turn := _newton_turn()) is not None:
        return np.logical_and(site.mask, 2**turn <= differentiations())
    if (
        _is_trimming()
        and not is_trimming_a_divisor()
        and isinstance(args[0], Node)
        and keeper.level == args[0].progenitor.level
    ):
        with unseen():
            return np.logical_and(site.mask, keeper.moves(args[0]))
    return None
