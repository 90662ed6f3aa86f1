"""Check derivatives that were not made by this library: by hand, in PyTorch and in JAX.

PyTorch and JAX are used only where they are installed.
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
    return ad.check_grads(loss, WEIGHTS, gradient=lambda w: forgets_the_mean(w) / len(POINTS))


def pytorch_function():
    import torch

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, g):
            return 3 * context.saved_tensors[0] ** 2 * g

    x = torch.tensor(WEIGHTS, requires_grad=True)
    return ad.check_grads(Cube.apply, x, vjp=lambda v, x: torch.autograd.grad(Cube.apply(x), x, v)[0])


def pytorch_module():
    import torch

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    points, labels = torch.tensor(POINTS, dtype=torch.float32), torch.tensor(SIGNS > 0).long()

    def net_loss(params):
        return torch.nn.functional.cross_entropy(torch.func.functional_call(net, params, points), labels)

    return ad.check_grads(net_loss, dict(net.named_parameters()), gradient=torch.func.grad(net_loss))


def jax_custom_vjp():
    import jax
    import jax.numpy as jnp

    softplus = jax.custom_vjp(lambda x: jnp.logaddexp(0, x))
    softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (g * jax.nn.sigmoid(x),))
    return ad.check_grads(softplus, jnp.asarray(WEIGHTS), vjp=lambda v, x: jax.vjp(softplus, x)[1](v)[0])


def main():
    print(ad.check_grads(loss, WEIGHTS, gradient=forgets_the_mean, raise_on_failure=False), end="\n\n")
    checks = {by_hand: "numpy", pytorch_function: "torch", pytorch_module: "torch", jax_custom_vjp: "jax"}
    for check, library in checks.items():
        print(
            check() if find_spec(library) else f"{library} is not installed, so its check is left out.",
            end="\n\n",
        )


if __name__ == "__main__":
    main()
