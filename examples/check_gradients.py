"""Check gradients that were not made by this library: one by hand, one by PyTorch and one by JAX.

All three are for the same logistic regression. PyTorch and JAX are used only where they are installed.
"""

from importlib.util import find_spec

import numpy as np

import autodiff as ad

random = np.random.default_rng(0)
POINTS, SIGNS = random.normal(size=(50, 4)), random.choice([-1.0, 1.0], 50)
WEIGHTS = random.normal(size=4)


def loss(w):
    return np.mean(np.logaddexp(0, -SIGNS * (POINTS @ w)))


def forgets_the_mean(w):
    return -POINTS.T @ (SIGNS / (1 + np.exp(SIGNS * (POINTS @ w))))


def by_hand():
    return loss, lambda w: forgets_the_mean(w) / len(POINTS)


def by_pytorch():
    import torch

    points, signs = torch.tensor(POINTS), torch.tensor(SIGNS)

    def torch_loss(w):
        return torch.log1p(torch.exp(-signs * (points @ torch.as_tensor(w)))).mean()

    def gradient(w):
        w = torch.tensor(w, requires_grad=True)
        torch_loss(w).backward()
        return w.grad

    return torch_loss, gradient


def by_jax():
    import jax
    import jax.numpy as jnp

    def jax_loss(w):  # in float32, as JAX computes by default
        return jnp.mean(jnp.logaddexp(0, -SIGNS * jnp.dot(POINTS, w)))

    return jax_loss, jax.grad(jax_loss)


def main():
    print(ad.check_grads(loss, WEIGHTS, gradient=forgets_the_mean, raise_on_failure=False), end="\n\n")
    for library, make in (("numpy", by_hand), ("torch", by_pytorch), ("jax", by_jax)):
        if find_spec(library):
            f, gradient = make()
            print(ad.check_grads(f, WEIGHTS, gradient=gradient), end="\n\n")
        else:
            print(f"{library} is not installed, so its gradient is left out.\n")


if __name__ == "__main__":
    main()
