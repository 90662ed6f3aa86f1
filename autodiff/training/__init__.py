"""Gradients in training pipelines: ops over a batch, optimisers, and a loop that spreads over workers."""

from autodiff.core.updates import locked
from autodiff.training.loop import FitResult, fit
from autodiff.training.ops import GradientOp, Op
from autodiff.training.optimizers import SGD, Adam
from autodiff.training.pipeline import run_ops
from autodiff.training.staleness import DropStale

__all__ = ["SGD", "Adam", "DropStale", "FitResult", "GradientOp", "Op", "fit", "locked", "run_ops"]
