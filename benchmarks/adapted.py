"""The gradient of scalar code under `adapt`, as a multiple of the plain call: python -m benchmarks.adapted

The two take turns, each for about the same time, and the median of the ratios counts. `jit` is not used.
"""

import math
from functools import partial

import numpy as np

import autodiff as ad
from benchmarks.long_programs import LONG
from benchmarks.timing import time_batch

ROUNDS, PLAIN_CALLS = 15, 20


def pendulum(p):
    angle, speed, damping = float(p[0]), float(p[1]), float(p[2])
    for _ in range(3000):
        speed = speed - 0.01 * (9.81 * math.sin(angle) + damping * speed)
        angle = angle + 0.01 * speed
    return angle * angle + speed * speed


class Body:
    def __init__(self, x, v):
        self.x, self.v = x, v

    def force(self, k):
        return -k * self.x

    def step(self, k, dt):
        self.v += dt * self.force(k)
        self.x += dt * self.v


def objects(p):
    body, k = Body(float(p[0]), 0.0), float(p[1])
    for _ in range(3000):
        body.step(k, 0.01)
    return body.x


def lists(p):
    u = [float(p[0]) * i for i in range(60)]
    for _ in range(50):
        for i in range(1, len(u) - 1):
            u[i] = 0.5 * (u[i - 1] + u[i + 1]) + math.exp(-abs(u[i]))
    return sum(u)


def functions(p):
    a, total = float(p[0]), 0.0
    for i in range(1, 2000):
        total += math.log(1 + a * i) * math.sqrt(a + i) + max(a, 0.3) * math.exp(-a)
    return total


def cases():
    """By name, a function, the point, and its other arguments."""
    found = {f.__name__: (f, np.array([1.0, 0.2, 0.05]), ()) for f in (pendulum, objects, lists, functions)}
    f, grid, _ = LONG["relaxation"](0.01)
    found["relaxation"] = f, grid[:50, :50].copy(), (1,)
    scales = {"catchment": 0.003, "orbits": 0.003, "alignment": 0.002, "diffusion": 0.003, "plasma": 0.003}
    return found | {name: LONG[name](scale) for name, scale in scales.items()}


def measure(f, x, data):
    """The seconds of the plain call, and how many times as long its gradient takes."""
    plain, gradient = partial(f, x, *data), partial(ad.value_and_grad(ad.adapt(f)), x, *data)
    gradient()
    times = np.array([(time_batch(plain, PLAIN_CALLS), time_batch(gradient, 1)) for _ in range(ROUNDS)])
    return times[:, 0].min(), np.median(times[:, 1] / times[:, 0])


if __name__ == "__main__":
    for name, case in cases().items():
        seconds, ratio = measure(*case)
        print(f"{name:12}{seconds * 1e3:7.2f} ms {ratio:5.1f}x")
