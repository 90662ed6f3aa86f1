"""Seeded whole models for gradient checkers: four kinds of ReLU network, and an adjoint PDE solver.

Each model is plain NumPy with a backward pass written out by hand, so it owes nothing to the library under
test. A network is a list of layers, and a layer returns its output and its pullback.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PLANTED_ERROR = {"float64": 1e-4, "float32": 0.1}
SIZES = ("small", "medium", "large")


@dataclass(frozen=True)
class Model:
    """A loss, its gradient and a dict of parameters. `faulty` names the array with a planted fault."""

    family: str
    f: Callable
    gradient: Callable
    x: dict
    faulty: str | None = None

    @property
    def is_right(self):
        return self.faulty is None

    @property
    def dtype(self):
        return next(iter(self.x.values())).dtype


class _Builder:
    """Draws the parameters of layers. Half of the networks start with biases of zero, as is usual."""

    def __init__(self, random, dtype):
        self.random, self.dtype, self.params = random, dtype, {}
        self.bias = random.choice([0.0, 0.1])

    def normal(self, *shape, scale=1.0):
        return (scale * self.random.normal(size=shape)).astype(self.dtype)

    def affine(self, name, fan_in, fan_out, gain=2.0):
        w, b = f"{name}.w", f"{name}.b"
        self.params[w] = self.normal(fan_in, fan_out, scale=(gain / fan_in) ** 0.5)
        self.params[b] = self.normal(fan_out, scale=self.bias)

        def layer(p, x):
            flat = x.reshape(-1, fan_in)

            def back(g, grads):
                g = g.reshape(-1, fan_out)
                grads[w] += flat.T @ g
                grads[b] += g.sum(axis=0)
                return (g @ p[w].T).reshape(x.shape)

            return (flat @ p[w] + p[b]).reshape(*x.shape[:-1], fan_out), back

        return layer

    def classifier(self, layers, data, classes):
        """The cross-entropy of a network on random labels, its gradient and its parameters."""
        chosen, network = (
            (np.arange(len(data)), self.random.integers(classes, size=len(data))),
            _chain(layers),
        )

        def run(p):
            scores, back = network(p, data)
            scores = scores - scores.max(axis=1, keepdims=True)
            return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)), back

        def gradient(p):
            logs, back = run(p)
            g, grads = np.exp(logs), {name: np.zeros_like(value) for name, value in p.items()}
            g[chosen] -= 1
            back(g / len(data), grads)
            return grads

        return lambda p: -run(p)[0][chosen].mean(), gradient, self.params


def _chain(layers):
    def layer(p, x):
        backs = []
        for each in layers:
            x, pullback = each(p, x)
            backs.append(pullback)

        def back(g, grads):
            for pullback in reversed(backs):
                g = pullback(g, grads)
            return g

        return x, back

    return layer


def _residual(inner):
    def layer(p, x):
        y, back = inner(p, x)
        return x + y, lambda g, grads: g + back(g, grads)

    return layer


def _relu(p, x):
    return np.maximum(x, 0), lambda g, grads: g * (x > 0)


def _max_over_axis_1(p, x):
    def back(g, grads):
        spread = np.zeros_like(x)
        np.put_along_axis(spread, x.argmax(axis=1)[:, None], g[:, None], axis=1)
        return spread

    return x.max(axis=1), back


def _max_pool(p, x):
    n, side, _, channels = x.shape
    cells = x.reshape(n, side // 2, 2, side // 2, 2, channels).transpose(0, 2, 4, 1, 3, 5)
    y, back = _max_over_axis_1(p, cells.reshape(n, 4, side // 2, side // 2, channels))
    return (
        y,
        lambda g, grads: back(g, grads).reshape(cells.shape).transpose(0, 3, 1, 4, 2, 5).reshape(x.shape),
    )


def _patches(p, x):
    """Each 3 by 3 neighbourhood as a vector, which makes a convolution of the affine layer that follows."""
    padded, side = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), x.shape[1]

    def back(g, grads):
        g, total = g.reshape(*x.shape, 3, 3), np.zeros_like(padded)
        for i, j in np.ndindex(3, 3):
            total[:, i : i + side, j : j + side] += g[..., i, j]
        return total[:, 1:-1, 1:-1]

    return sliding_window_view(padded, (3, 3), axis=(1, 2)).reshape(*x.shape[:3], -1), back


def _flatten(p, x):
    return x.reshape(len(x), -1), lambda g, grads: g.reshape(x.shape)


def _recurrence(cell):
    """All the states of ``h = relu(x[t] + cell(h))``."""

    def layer(p, x):
        states, backs = [np.zeros_like(x[:, 0])], []
        for t in range(x.shape[1]):
            y, pullback = cell(p, states[-1])
            states.append(np.maximum(x[:, t] + y, 0))
            backs.append(pullback)

        def back(g, grads):
            inputs, carried = np.zeros_like(x), 0
            for t in reversed(range(x.shape[1])):
                inputs[:, t] = (g[:, t] + carried) * (states[t + 1] > 0)
                carried = backs[t](inputs[:, t], grads)
            return inputs

        return np.stack(states[1:], axis=1), back

    return layer


def _attend(query, key, value):
    def layer(p, x):
        (q, back_q), (k, back_k), (v, back_v) = query(p, x), key(p, x), value(p, x)
        scores = q @ k.mT / x.shape[-1] ** 0.5
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)

        def back(g, grads):
            d = g @ v.mT
            d = weights * (d - np.sum(d * weights, axis=-1, keepdims=True)) / x.shape[-1] ** 0.5
            return back_q(d @ k, grads) + back_k(d.mT @ q, grads) + back_v(weights.mT @ g, grads)

        return weights @ v, back

    return layer


def dense(build, size):
    """Up to 10 layers, which makes 20 arrays."""
    widths, batch = [([8, 12, 12], 8), ([32, *[48] * 9], 32), ([784, 800, 440], 32)][size]
    layers = []
    for k, pair in enumerate(pairwise(widths)):
        layers += [build.affine(f"dense{k}", *pair), _relu]
    layers.append(build.affine("out", widths[-1], 10))
    return build.classifier(layers, build.normal(batch, widths[0]), 10)


def convolutional(build, size):
    """The images have a blank margin, so with biases of zero many units lie exactly on their kinks."""
    side, channels, hidden, batch = [(8, 3, 8, 4), (12, 8, 64, 8), (16, 16, 1800, 4)][size]
    images = np.maximum(build.normal(batch, side, side, 1), 0)
    images[:, :3] = 0
    layers = [_patches, build.affine("conv0", 9, channels), _relu, _max_pool]
    layers += [_patches, build.affine("conv1", 9 * channels, 2 * channels), _relu, _max_pool, _flatten]
    layers += [build.affine("dense", side**2 * channels // 8, hidden), _relu, build.affine("out", hidden, 10)]
    return build.classifier(layers, images, 10)


def recurrent(build, size):
    width, steps, batch = [(8, 5, 4), (48, 20, 16), (960, 4, 4)][size]
    layers = [build.affine("in", 8, width), _recurrence(build.affine("cell", width, width, gain=0.8))]
    layers += [_max_over_axis_1, build.affine("out", width, 10, gain=0.3)]
    return build.classifier(layers, build.normal(batch, steps, 8), 10)


def attention(build, size):
    """The bias of the keys has no effect, so its gradient is nothing but rounding error."""
    width, blocks, tokens, batch = [(8, 1, 4, 4), (32, 2, 12, 8), (264, 2, 6, 2)][size]
    layers = [build.affine("in", 8, width, gain=1.0)]
    for k in range(blocks):
        parts = [build.affine(f"{name}{k}", width, width, gain=0.5) for name in ("query", "key", "value")]
        up, down = (
            build.affine(f"up{k}", width, 2 * width),
            build.affine(f"down{k}", 2 * width, width, gain=0.5),
        )
        layers += [_residual(_attend(*parts)), _residual(_chain([up, _relu, down]))]
    layers += [_max_over_axis_1, build.affine("out", width, 10, gain=0.3)]
    return build.classifier(layers, build.normal(batch, tokens, 8), 10)


def adjoint_pde(build, size):
    """The misfit of ``u' = k Δu - r u³ + s`` on a periodic grid, by explicit steps, and its adjoint."""
    side, steps, dt = *[(6, 10), (32, 40), (128, 20)][size], 0.1
    target = build.normal(side, side)
    params = {"start": build.normal(side, side, scale=0.5), "source": build.normal(side, side, scale=0.1)}
    params["conductivity"] = 1 + np.tanh(build.normal(side, side)) / 2
    params["rate"] = np.array([0.3], build.dtype)

    def laplacian(u):
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    def solve(p):
        states = [p["start"]]
        for _ in range(steps):
            u = states[-1]
            states.append(u + dt * (p["conductivity"] * laplacian(u) - p["rate"] * u * u * u + p["source"]))
        return states

    def gradient(p):
        states, grads = solve(p), {name: np.zeros_like(value) for name, value in p.items()}
        g = 2 * (states.pop() - target) / target.size
        for u in reversed(states):
            grads["source"] += dt * g
            grads["conductivity"] += dt * g * laplacian(u)
            grads["rate"] -= dt * np.sum(g * u * u * u)
            g = g + dt * (laplacian(p["conductivity"] * g) - 3 * p["rate"] * u * u * g)
        return grads | {"start": g}

    return lambda p: np.mean((solve(p)[-1] - target) ** 2), gradient, params


MODELS = {
    "dense": dense,
    "convolutional": convolutional,
    "recurrent": recurrent,
    "attention": attention,
    "adjoint PDE": adjoint_pde,
}


def build_model(family, size, dtype, seed):
    random = np.random.default_rng([seed, list(MODELS).index(family), SIZES.index(size)])
    return Model(family, *MODELS[family](_Builder(random, np.dtype(dtype)), SIZES.index(size)))


def _scaled(g, error, random):
    return g * (1 + error * random.choice([-1, 1]))


def _scattered(g, error, random):
    noise = random.normal(size=g.shape)
    return g + noise * (error * np.linalg.norm(g) / np.linalg.norm(noise))


def _dropped(g, error, random):
    """Entries are set to zero, in random order, until the error is at least that large."""
    order, flat = random.permutation(g.size), g.flatten()
    lost = np.sqrt(np.cumsum(flat[order].astype(float) ** 2))
    flat[order[: 1 + np.searchsorted(lost, error * lost[-1])]] = 0
    return flat.reshape(g.shape)


FAULTS = {"scaled": _scaled, "scattered": _scattered, "dropped": _dropped}


def with_fault(model, name, fault, seed):
    """The model with an error in the gradient of one array, of a set size relative to that gradient."""

    def gradient(p):
        grads, random = model.gradient(p), np.random.default_rng([seed, list(model.x).index(name)])
        wrong = FAULTS[fault](grads[name], PLANTED_ERROR[model.dtype.name], random)
        return grads | {name: wrong.astype(model.dtype)}

    return replace(model, gradient=gradient, faulty=name)


def arrays_that_matter(model):
    """All but the biases of attention's keys, since a multiple of zero is no fault."""
    return [name for name in model.x if not (name.startswith("key") and name.endswith(".b"))]


def generate_models(seed, count, sizes):
    """`count` models of each family, size and dtype, each with its size and the name of its fault.

    Each is followed by a twin for each kind of fault, which is planted in an array drawn at random.
    """
    for index, size, family, dtype in product(range(count), sizes, MODELS, PLANTED_ERROR):
        model = build_model(family, size, dtype, own_seed := 1000 * seed + index)
        yield model, size, None
        random = np.random.default_rng([own_seed, SIZES.index(size), model.dtype.itemsize])
        for fault, name in zip(FAULTS, random.permutation(arrays_that_matter(model)).tolist()):
            yield with_fault(model, name, fault, own_seed), size, fault
