"""Gradients in training pipelines: ops over a batch, optimisers, and a loop that spreads over workers."""

from autodiff.training.loop import FitResult, fit
from autodiff.training.ops import GradientOp, Op
from autodiff.training.optimizers import SGD, Adam, DropStale, locked
from autodiff.training.pipeline import run_ops

__all__ = ["SGD", "Adam", "DropStale", "FitResult", "GradientOp", "Op", "fit", "locked", "run_ops"]
