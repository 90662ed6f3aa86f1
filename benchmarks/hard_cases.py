"""Programs whose shape is hard on a compiler: lengths that change, tiny solves, gathers and thin matrices."""

import numpy as np

from benchmarks.idioms import fold, logsumexp, sum_by


def covariance(xp, const):
    """The covariance of 200 columns of 240 rows, filled row by row."""

    def f(data):
        d, c = data - xp.mean(data, axis=0), xp.zeros((200, 200))
        for i in range(200):
            c[i, i:] = d[:, i] @ d[:, i:] / 239
            c[i:, i] = c[i, i:]
        return xp.sum(c**2)

    return f, np.random.default_rng(0).normal(size=(240, 200))


def resolvents(xp, const):
    """A contour integral: 64 complex systems of 8 equations, one after another."""
    rng = np.random.default_rng(1)
    points, right = 2 * np.exp(2j * np.pi * np.arange(64) / 64), const(rng.normal(size=(8, 4)) + 0j)

    def f(a):
        step = lambda total, z: total + z * xp.linalg.solve(z * np.eye(8) - a, right)
        return xp.sum(xp.abs(fold(xp, step, np.zeros((8, 4), complex), points)) ** 2)

    return f, rng.normal(size=(8, 8))


def durbin(xp, const):
    """Durbin's recurrence for a Toeplitz system of 300 equations, on reversed slices that grow."""

    def f(r):
        y, alpha, beta = xp.zeros(300), -r[0], 1.0
        y[0] = alpha
        for k in range(1, 300):
            beta = beta * (1 - alpha * alpha)
            alpha = -(r[k] + xp.dot(xp.flip(r[:k]), y[:k])) / beta
            y[:k] += alpha * xp.flip(y[:k])
            y[k] = alpha
        return xp.sum(y**2)

    return f, 0.5 ** np.arange(1, 301) + 0.001 * np.random.default_rng(2).normal(size=300)


def skinning(xp, const):
    """A mesh of 5,000 vertices on a chain of 20 bones, four to a vertex, and the normals of its faces."""
    rng = np.random.default_rng(3)
    rest = const(np.concatenate([rng.normal(size=(5000, 3)), np.ones((5000, 1))], axis=1))
    bones, weights = const(rng.integers(20, size=(5000, 4))), const(rng.dirichlet(np.ones(4), size=5000))
    faces = const(rng.integers(4900, size=(10_000, 1)) + np.array([0, 1, 70]))
    unbind = const(np.eye(4) + 0.1 * rng.normal(size=(20, 4, 4)))

    def f(local):
        chain = [local[0]]
        for bone in local[1:]:
            chain.append(chain[-1] @ bone)
        blended = xp.sum(weights[:, :, None, None] * (xp.stack(chain) @ unbind)[bones], axis=1)
        vertices = (blended @ rest[:, :, None])[:, :3, 0]
        a, b, c = (vertices[faces[:, k]] for k in range(3))
        return xp.sum(sum_by(xp, xp.cross(b - a, c - a), faces[:, 0], 5000) ** 2)

    return f, np.eye(4) + 0.05 * rng.normal(size=(20, 4, 4))


def softmax_regression(xp, const):
    """Ten classes, from 20,000 rows of 100 features."""
    rng = np.random.default_rng(4)
    features, classes = (
        const(rng.normal(size=(20_000, 100))),
        const(np.eye(10)[rng.integers(10, size=20_000)]),
    )

    def f(w):
        scores = features @ w
        return xp.mean(logsumexp(xp, scores, 1) - xp.sum(scores * classes, axis=1))

    return f, 0.1 * rng.normal(size=(100, 10))


HARD_CASES = {
    build.__name__: build for build in (covariance, resolvents, durbin, skinning, softmax_regression)
}
