"""The looping programs as a user of `jax.jit` would rewrite them, with `lax.scan` or vector code.

`FORMS` lists the candidates for each program. The benchmark times them all and keeps the fastest.
Only JAX's own process imports this module.
"""

from functools import partial

import numpy as np
from jax import lax

from benchmarks import workloads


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


def _unrolled(build, *factors):
    return [partial(build, unroll=factor) for factor in factors]


FORMS = {
    workloads.pendulum: _unrolled(pendulum, 1, 2, 4, 16),
    workloads.indexed: [partial(workloads.rosenbrock, n=1000)],
    workloads.bounce: _unrolled(bounce, 1, 2, 4, 16),
    workloads.lorenz96: _unrolled(lorenz96, 1, 2),
    workloads.rnn: _unrolled(rnn, 1, 2, 4, 8),
}
