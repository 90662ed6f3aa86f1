"""Cases, as in `cases`, for whole derivative matrices and for batches of gradients.

Only `jacobian` and `hessian` run in other libraries. The rest import autodiff when they are built, so that
a peer's process never loads it.
"""

import numpy as np

from benchmarks.workloads import rosenbrock


def jacobian(library, n=200):
    matrix = library.const(np.random.default_rng(0).normal(size=(n, n)) / np.sqrt(n))
    evaluate = library.jacobian(lambda x: library.xp.tanh(matrix @ x) * x)
    x = library.const(np.linspace(-1.0, 1.0, n))
    return lambda: library.wait((evaluate(x),))


def hessian(library, n=200):
    f, x = rosenbrock(library.xp, library.const, n)
    evaluate, x = library.hessian(f), library.const(x)
    return lambda: library.wait((evaluate(x),))


def _network(examples=256):
    """The loss of one example, the parameters, and a batch of inputs and targets."""
    random = np.random.default_rng(0)
    params = tuple(random.normal(size=shape) / 4 for shape in ((16, 32), 32, (32, 4), 4))

    def loss(params, x, y):
        w1, b1, w2, b2 = params
        return np.sum((np.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2)

    return loss, params, random.normal(size=(examples, 16)), random.normal(size=(examples, 4))


def mapped_gradients(library):
    import autodiff as ad

    loss, *args = _network()
    evaluate = ad.vmap(ad.grad(loss), (None, 0, 0))
    return lambda: evaluate(*args)


def looped_gradients(library):
    import autodiff as ad

    loss, params, xs, ys = _network()
    gradient = ad.grad(loss)
    return lambda: tuple(map(np.stack, zip(*[gradient(params, x, y) for x, y in zip(xs, ys)])))


def stencil(u):
    """Each output depends on its own input and the two neighbours, with zeros beyond the ends."""
    padded = np.concatenate([[0.0], u, [0.0]])
    return padded[:-2] - 2.0 * u + padded[2:] + np.exp(u)


def sparse(library, n):
    """The entries, and how many colours they took."""
    import autodiff as ad

    def first_call():
        evaluate = ad.sparse_jacobian(stencil)
        return evaluate(x).data, evaluate.colours

    x = np.linspace(-1.0, 1.0, n)
    return first_call


def lazy_row(library, n=1_000_000):
    import autodiff as ad

    x = np.linspace(-1.0, 1.0, n)
    return lambda: (ad.Jacobian(stencil, x)[n // 2],)


def row_as_gradient(library, n=1_000_000):
    evaluate, x = library.value_and_grad(lambda u: stencil(u)[n // 2]), np.linspace(-1.0, 1.0, n)
    return lambda: evaluate(x)[1:]
