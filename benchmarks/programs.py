"""Programs of other kinds than the workloads, which show whether the compiler's gains are general.

They are built like the workloads. Only their geometric mean has a target.
"""

import numpy as np


def _read_only(array):
    """Data that cannot change need not be compared with a snapshot on each call."""
    array.flags.writeable = False
    return array


def stencil(xp, const):
    """The energy of a phase field on a 512 by 512 grid, with a five-point Laplacian."""

    def f(u):
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * centre
        return xp.sum(laplacian**2 + 0.25 * (centre**2 - 1.0) ** 2)

    return f, np.random.default_rng(5).normal(size=(512, 512))


def nbody(xp, const):
    """The softened potential of 400 bodies, whose gradient is minus the force on each."""
    rng = np.random.default_rng(6)
    mass = rng.uniform(0.5, 1.5, size=400)
    pairs = const(_read_only(np.triu(np.outer(mass, mass), 1)))

    def f(position):
        apart = position[:, None, :] - position[None, :, :]
        return -xp.sum(pairs / xp.sqrt(xp.sum(apart * apart, axis=2) + 0.01))

    return f, rng.normal(size=(400, 3))


def regression(xp, const):
    """Logistic regression on 100,000 rows of 50 features."""
    rng = np.random.default_rng(7)
    features = const(_read_only(rng.normal(size=(100_000, 50))))
    labels = const(_read_only(rng.choice([-1.0, 1.0], size=100_000)))

    def f(w):
        return xp.mean(xp.log1p(xp.exp(-labels * (features @ w)))) + 0.01 * xp.sum(w * w)

    return f, 0.1 * rng.normal(size=50)


def gaussian_process(xp, const):
    """The negative log likelihood of 300 points in 4 dimensions, with a length scale for each."""
    rng = np.random.default_rng(8)
    points, values, identity = (
        const(_read_only(data)) for data in (rng.normal(size=(300, 4)), rng.normal(size=300), np.eye(300))
    )

    def f(p):
        scaled = points * xp.exp(-p[2:])
        distance = xp.sum((scaled[:, None, :] - scaled[None, :, :]) ** 2, axis=2)
        covariance = xp.exp(p[0] - 0.5 * distance) + xp.exp(p[1]) * identity
        fit = values @ xp.linalg.solve(covariance, values)
        return 0.5 * fit + xp.sum(xp.log(xp.diag(xp.linalg.cholesky(covariance))))

    return f, np.array([0.0, -1.0, 0.1, 0.2, 0.3, 0.4])


PROGRAMS = {build.__name__: build for build in (stencil, nbody, regression, gaussian_process)}
