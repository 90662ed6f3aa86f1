"""Checking derivatives against finite differences, with error bounds in place of guessed tolerances."""

from autodiff.verify import strategies
from autodiff.verify.strategies import check_primitive

__all__ = ["check_primitive", "strategies"]
