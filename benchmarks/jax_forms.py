"""The looping programs as a user of `jax.jit` would rewrite them, with `lax.scan` or vector code.

`FORMS` lists the candidates for each program. The benchmark times them all and keeps the fastest.
Only JAX's own process imports this module.
"""

from functools import partial

import numpy as np
from jax import lax

from benchmarks import hard_cases, workloads


def _repeat(step, state, count, unroll):
    return lax.scan(lambda state, _: (step(state), None), state, length=count, unroll=unroll)[0]


def pendulum(xp, const, unroll):
    def f(p):
        def step(state):
            angle, speed = state
            speed = speed - 0.01 * (9.81 * xp.sin(angle) + p[2] * speed)
            return angle + 0.01 * speed, speed

        angle, speed = _repeat(step, (p[0], p[1]), 2000, unroll)
        return angle * angle + speed * speed

    return f, workloads.pendulum(xp, const)[1]


def bounce(xp, const, unroll):
    def f(p):
        def step(state):
            height, speed = state
            speed = speed - 0.0981
            height = height + 0.01 * speed
            below = height < 0.0
            return xp.where(below, -height, height), xp.where(below, -p[2] * speed, speed)

        height, speed = _repeat(step, (p[0], p[1]), 2000, unroll)
        return height * height + speed

    return f, workloads.bounce(xp, const)[1]


def lorenz96(xp, const, unroll):
    def rate(y):
        return (xp.roll(y, -1) - xp.roll(y, 2)) * xp.roll(y, 1) - y + 8.0

    def step(y):
        k1 = rate(y)
        k2 = rate(y + 0.005 * k1)
        k3 = rate(y + 0.005 * k2)
        k4 = rate(y + 0.01 * k3)
        return y + (0.01 / 6.0) * (k1 + 2.0 * k2 + 2.0 * k3 + k4)

    return (lambda y: xp.sum(_repeat(step, y, 100, unroll) ** 2)), workloads.lorenz96(xp, const)[1]


def rnn(xp, const, unroll):
    inputs = const(np.random.default_rng(1).normal(size=(200, 16)))

    def f(w):
        def step(h, u):
            h = xp.tanh(w @ h + u)
            return h, h

        return xp.sum((lax.scan(step, xp.zeros(16), inputs, unroll=unroll)[1] - inputs) ** 2)

    return f, workloads.rnn(xp, const)[1]


def covariance(xp, const):
    def f(data):
        d, columns = data - xp.mean(data, axis=0), xp.arange(200)

        def step(c, i):
            row = d[:, i] @ d / 239
            c = c.at[i].set(xp.where(columns >= i, row, c[i]))
            return c.at[:, i].set(xp.where(columns >= i, row, c[:, i])), None

        return xp.sum(lax.scan(step, xp.zeros((200, 200)), columns)[0] ** 2)

    return f, hard_cases.covariance(xp, const)[1]


def durbin(xp, const):
    places = xp.arange(300)

    def flipped(a, k):
        return xp.where(places < k, xp.roll(xp.flip(a), k), 0.0)

    def f(r):
        def step(state, k):
            y, alpha, beta = state
            beta = beta * (1 - alpha * alpha)
            alpha = -(r[k] + flipped(r, k) @ y) / beta
            return ((y + alpha * flipped(y, k)).at[k].set(alpha), alpha, beta), None

        return xp.sum(lax.scan(step, (xp.zeros(300).at[0].set(-r[0]), -r[0], 1.0), places[1:])[0][0] ** 2)

    return f, hard_cases.durbin(xp, const)[1]


def _unrolled(build, *factors):
    return [partial(build, unroll=factor) for factor in factors]


FORMS = {
    workloads.pendulum: _unrolled(pendulum, 1, 2, 4, 16),
    workloads.indexed: [partial(workloads.rosenbrock, n=1000)],
    workloads.bounce: _unrolled(bounce, 1, 2, 4, 16),
    workloads.lorenz96: _unrolled(lorenz96, 1, 2),
    workloads.rnn: _unrolled(rnn, 1, 2, 4, 8),
    hard_cases.covariance: [covariance],
    hard_cases.durbin: [durbin],
}
