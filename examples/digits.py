"""Train a network with one hidden layer on scikit-learn's 8 by 8 images of digits.

It needs the `examples` extra.
"""

import numpy as np
from sklearn.datasets import load_digits

from autodiff.training import Adam, fit


def load(random):
    """Pairs (images, labels) to train on and to test on. Pixels lie between 0 and 1."""
    images, labels = load_digits(return_X_y=True)
    train, test = np.split(random.permutation(len(labels)), [1400])
    return (images[train] / 16, labels[train]), (images[test] / 16, labels[test])


def scores(params, images):
    hidden = np.tanh(images @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


def cross_entropy(params, batch):
    images, labels = batch
    z = scores(params, images)
    z = z - np.max(z, axis=1, keepdims=True)  # so that exp cannot overflow
    return np.mean(np.log(np.sum(np.exp(z), axis=1)) - z[np.arange(len(labels)), labels])


def accuracy(params, images, labels):
    return np.mean(np.argmax(scores(params, images), axis=1) == labels)


def train(images, labels, random, epochs=15):
    params = {
        "w1": random.normal(0, 64**-0.5, (64, 32)),
        "b1": np.zeros(32),
        "w2": random.normal(0, 32**-0.5, (32, 10)),
        "b2": np.zeros(10),
    }
    orders = [random.permutation(len(labels)) for _ in range(epochs)]
    batches = ((images[rows], labels[rows]) for order in orders for rows in np.array_split(order, 20))
    return fit(cross_entropy, params, batches, Adam(0.01))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    seen, unseen = load(random)
    result = train(*seen, random)
    print(f"loss: {result.losses[0]:.3f} at first, {result.losses[-1]:.3f} after {len(result.losses)} steps")
    print(f"accuracy on {len(unseen[1])} unseen images: {accuracy(result.params, *unseen):.1%}")
