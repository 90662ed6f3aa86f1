"""Fool the network of digits.py by moving each pixel a little way up the gradient of its loss.

An op after a GradientOp uses the gradient like any other value. It needs the `examples` extra.
"""

import numpy as np
from digits import accuracy, cross_entropy, load, train

from autodiff.training import GradientOp, Op, run_ops

STEP = 0.1


def nudge(images, direction):
    return np.clip(images + STEP * np.sign(direction), 0, 1)


def attack(params):
    return [
        Op(lambda images, labels: cross_entropy(params, (images, labels)), ["images", "labels"], "loss"),
        GradientOp(finals="loss", outputs="slope", inputs="images"),
        Op(nudge, ["images", "slope"], "adversarial"),
    ]


if __name__ == "__main__":
    random = np.random.default_rng(0)
    seen, (images, labels) = load(random)
    params = train(*seen, random).params
    adversarial = run_ops(attack(params), {"images": images, "labels": labels}, "test")["adversarial"]
    noisy = nudge(images, random.normal(size=images.shape))
    print(f"accuracy, untouched: {accuracy(params, images, labels):.1%}")
    print(f"accuracy, pixels moved by {STEP} at random: {accuracy(params, noisy, labels):.1%}")
    print(f"accuracy, pixels moved by {STEP} up the gradient: {accuracy(params, adversarial, labels):.1%}")
