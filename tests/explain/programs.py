"""Programs of the kinds that a course explains."""

import numpy as np

_random = np.random.default_rng(0)
x, y = _random.normal(size=(4, 3)).round(1), np.eye(2)[[0, 1, 1, 0]]
WEIGHTS = [_random.normal(size=shape).round(1) for shape in [(3, 5), 5, (5, 2), 2]]


def softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def network(W1, b1, W2, b2):
    z = x @ W1 + b1
    h = np.maximum(z, 0)
    s = h @ W2 + b2
    p = softmax(s)
    L = -np.mean(np.sum(y * np.log(p), axis=1))
    return L


def layer(x, W, b):
    h = x @ W + b
    return np.sum(h**2)


LAYER = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1.0, 0.0], [-1.0, 2.0]]), np.array([0.5, -1.0])


def pendulum(q, k, turns=50):
    p = 0.0
    for _ in range(turns):
        p = p - 0.1 * k * np.sin(q)
        q = q + 0.1 * p
    return q
