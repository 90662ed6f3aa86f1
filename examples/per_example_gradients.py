"""Find wrong labels by the size of each example's own gradient.

A model that has learnt the rule is pulled hardest by the examples that break it. `ad.vmap(ad.grad(loss))`
gives every example's gradient in one pass, from a loss that is written for a single example.
"""

import numpy as np

import autodiff as ad

EXAMPLES, FEATURES, HIDDEN, FLIPPED = 256, 4, 8, 8


def make_data():
    """Points on two sides of a plane, their signs with a few flipped, and the places of those."""
    random = np.random.default_rng(0)
    signs = random.choice([-1.0, 1.0], EXAMPLES)
    points = random.normal(size=(EXAMPLES, FEATURES)) + 1.5 * signs[:, None]
    flipped = random.choice(EXAMPLES, FLIPPED, replace=False)
    signs[flipped] *= -1
    return points, signs, flipped


def loss(params, point, sign):
    """The logistic loss of one example."""
    score = np.tanh(point @ params["hidden"]) @ params["output"]
    return np.logaddexp(0.0, -sign * score)


gradients = ad.vmap(ad.grad(loss), in_axes=(None, 0, 0))


def norms(each):
    """The length of each example's gradient, over all the parameters."""
    return ad.vmap(lambda gradient: np.sqrt(sum(np.sum(part**2) for part in gradient.values())))(each)


def train(points, signs, steps=100, rate=0.5):
    """Gradient descent in which no example's gradient counts for more than length 1."""
    random = np.random.default_rng(1)
    params = {"hidden": random.normal(size=(FEATURES, HIDDEN)) / 4, "output": random.normal(size=HIDDEN) / 4}
    for _ in range(steps):
        each = gradients(params, points, signs)
        weights = 1 / np.maximum(norms(each), 1.0) / len(points)
        params = {name: params[name] - rate * np.tensordot(weights, each[name], 1) for name in params}
    return params


def main():
    points, signs, flipped = make_data()
    lengths = norms(gradients(train(points, signs), points, signs))
    print("example  gradient  label")
    for k in np.argsort(-lengths)[: FLIPPED + 3]:
        print(f"{k:7}  {lengths[k]:8.3f}  {'flipped' if k in flipped else 'right'}")


if __name__ == "__main__":
    main()
