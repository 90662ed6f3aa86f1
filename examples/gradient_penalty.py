"""Fit a step with a small network, while a penalty keeps the network's slope near or below 1.

The penalty is a function of one gradient, and training takes a second gradient through it.
"""

import numpy as np

import autodiff as ad
from autodiff.training import Adam, GradientOp, Op, run_ops


def train(weight, steps=200):
    """The last batch of a run in which the penalty has this weight."""
    w, b, v = model = [ad.Variable(row) for row in np.random.default_rng(0).normal(0, 0.5, (3, 8))]

    def loss(y, goal, slope):
        return np.mean((y - goal) ** 2) + weight * np.mean(np.maximum(np.abs(slope) - 1, 0) ** 2)

    ops = [
        Op(lambda x: np.tanh(np.outer(x, w) + b) @ v, "x", "y"),
        GradientOp(finals="y", outputs="slope", inputs="x"),
        Op(loss, ["y", "goal", "slope"], "loss"),
        GradientOp(finals="loss", outputs="gradients", model=model, mode="train"),
    ]
    x = np.linspace(-2, 2, 40)
    batch, optimizer = {"x": x, "goal": np.sign(x)}, Adam(0.05)
    for _ in range(steps):
        optimizer.apply_gradients(zip(run_ops(ops, batch, "train")["gradients"], model))
    return run_ops(ops, batch, "eval")


if __name__ == "__main__":
    for weight in (0, 10):
        out = train(weight)
        error, steepest = np.mean((out["y"] - out["goal"]) ** 2), np.max(np.abs(out["slope"]))
        print(f"penalty weight {weight:2}: mean squared error {error:.3f}, steepest slope {steepest:.2f}")
