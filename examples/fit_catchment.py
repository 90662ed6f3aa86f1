"""Fit a rainfall-runoff model to thirty years of hourly river flow.

The model is a plain Python loop of a quarter of a million steps, and which branch a step takes depends on the
parameters. `ad.jit` compiles it as it stands, with its gradient. The weather and the readings are made up.
"""

import math
import time

import numpy as np
from scipy.optimize import minimize

import autodiff as ad

HOURS = 30 * 365 * 24
NAMES = ("melt rate", "soil capacity", "soil shape", "drainage", "spill level", "spill rate")
TRUTH = np.array([0.15, 120.0, 2.0, 0.01, 12.0, 0.2])
FIRST_GUESS = np.array([0.3, 60.0, 1.2, 0.03, 6.0, 0.1])
NOISE = 0.05


def weather(rng):
    """Precipitation in millimetres, and temperature in degrees."""
    hours = np.arange(HOURS)
    seasons, days = np.cos(2 * np.pi * hours / 8760), np.cos(2 * np.pi * hours / 24)
    return rng.exponential(1.5, HOURS) * (rng.random(HOURS) < 0.1), 7 - 12 * seasons - 3 * days


def soak(moisture, water, warmth, capacity, shape):
    """The soil's new moisture, and what runs off it."""
    runoff = water * min(moisture / capacity, 1.0) ** shape
    evaporation = 0.006 * max(warmth, 0.0) * math.tanh(moisture / capacity)
    return moisture + water - runoff - evaporation, runoff


def simulate(parameters, rain, temperature):
    melt_rate, capacity, shape, drainage, spill_level, spill_rate = parameters
    snow, moisture, store = 0.0, 50.0, 5.0
    flow = np.empty(len(rain))
    for hour, (water, warmth) in enumerate(zip(rain, temperature)):
        if warmth < 0:
            snow, water = snow + water, 0.0
        elif snow > 0:
            melt = min(snow, melt_rate * warmth)
            snow, water = snow - melt, water + melt
        moisture, runoff = soak(moisture, water, warmth, capacity, shape)
        store += runoff
        flow[hour] = drainage * store
        if store > spill_level:
            flow[hour] += spill_rate * (store - spill_level)
        store -= flow[hour]
    return flow


def misfit(logarithms, rain, temperature, gauge):
    return np.mean((simulate(np.exp(logarithms), rain, temperature) - gauge) ** 2) / np.var(gauge)


def fit():
    rng = np.random.default_rng(0)
    rain, temperature = weather(rng)
    gauge = ad.jit(simulate)(TRUTH, rain, temperature) * (1 + NOISE * rng.normal(size=HOURS))
    objective = ad.jit(ad.value_and_grad(misfit))
    return minimize(objective, np.log(FIRST_GUESS), (rain, temperature, gauge), "L-BFGS-B", jac=True)


if __name__ == "__main__":
    start = time.perf_counter()
    result = fit()
    print(
        f"{result.nfev} gradients of {HOURS:,} steps in {time.perf_counter() - start:.1f} s, with compiling"
    )
    print(f"{'':15}{'guess':>10}{'fitted':>10}{'true':>10}")
    for name, *values in zip(NAMES, FIRST_GUESS, np.exp(result.x), TRUTH):
        print(f"{name:15}" + "".join(f"{value:10.3f}" for value in values))
