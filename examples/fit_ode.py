"""Fit the four rates of a predator-prey model to noisy counts.

The solver is an ordinary NumPy loop that fills an array. `ad.value_and_grad` differentiates it as it stands,
and `scipy.optimize` does the rest.
"""

import sys
import time

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import autodiff as ad

NAMES = ("prey birth", "predation", "predator death", "predator growth")
TRUE_RATES = np.array([1.1, 0.4, 0.8, 0.2])
FIRST_GUESS = np.array([0.8, 0.3, 1.0, 0.3])
START = (10.0, 2.0)
TIMES = np.linspace(0.0, 15.0, 31)
SUBSTEPS = 4
NOISE = 0.05


def slopes(prey, predators, rates):
    """The Lotka-Volterra equations."""
    birth, predation, death, growth = rates
    return prey * (birth - predation * predators), predators * (growth * prey - death)


def simulate(rates):
    """Both populations at each of TIMES, by the classical Runge-Kutta method."""
    history = np.zeros_like(rates, shape=(len(TIMES), 2))  # like rates, so that it can hold derivatives
    history[0] = x, y = START
    rates, h = tuple(rates), (TIMES[1] - TIMES[0]) / SUBSTEPS
    for i in range(1, len(TIMES)):
        for _ in range(SUBSTEPS):
            x1, y1 = slopes(x, y, rates)
            x2, y2 = slopes(x + h / 2 * x1, y + h / 2 * y1, rates)
            x3, y3 = slopes(x + h / 2 * x2, y + h / 2 * y2, rates)
            x4, y4 = slopes(x + h * x3, y + h * y3, rates)
            x += h / 6 * (x1 + 2 * x2 + 2 * x3 + x4)
            y += h / 6 * (y1 + 2 * y2 + 2 * y3 + y4)
        history[i, 0], history[i, 1] = x, y
    return history


def loss(rates, counts):
    """The mean squared error of the logarithms, since the noise is relative."""
    return np.mean(np.log(simulate(rates) / counts) ** 2)


def observe():
    """Synthetic counts: SciPy's solution for the true rates, with noise."""
    exact = solve_ivp(lambda t, y: slopes(*y, TRUE_RATES), TIMES[[0, -1]], START, t_eval=TIMES, rtol=1e-9).y.T
    return exact * np.exp(NOISE * np.random.default_rng(0).normal(size=exact.shape))


def fit(counts):
    """SciPy's result for the rates that explain the counts best."""
    bounds = [(0.05, 2.0)] * len(FIRST_GUESS)
    return minimize(ad.value_and_grad(loss), FIRST_GUESS, (counts,), "L-BFGS-B", jac=True, bounds=bounds)


def central_differences(f, x, step=1e-6):
    return np.array([(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))])


def chart(title, counts, curve, height=9):
    """Counts and a fitted curve as text, with two columns for each observation."""
    top = max(counts.max(), curve.max())
    between = np.interp(np.arange(2 * len(curve) - 1) / 2, np.arange(len(curve)), curve)
    grid = np.full((height + 1, len(between)), " ")
    for values, mark in ((between, "."), (counts, "o")):
        columns = np.linspace(0, len(between) - 1, len(values)).round().astype(int)
        grid[np.round(height * (1 - values / top)).astype(int), columns] = mark
    rows = [f"{level:5.1f} |{''.join(row)}" for level, row in zip(np.linspace(top, 0, height + 1), grid)]
    return "\n".join([f"{title} from t = 0 to {TIMES[-1]:g} (o counted, . fitted)", *rows, ""])


def main():
    counts = observe()
    started = time.perf_counter()
    result = fit(counts)
    seconds = time.perf_counter() - started

    for title, counted, fitted in zip(("Prey", "Predators"), counts.T, simulate(result.x).T):
        print(chart(title, counted, fitted))
    print(f"The loss fell from {loss(FIRST_GUESS, counts):.4f} to {result.fun:.4f}", end=" ")
    print(f"(noise alone gives {loss(TRUE_RATES, counts):.4f}) in {result.nfev} gradients, {seconds:.1f} s.")
    print(f"\n{'Rate':16}{'first guess':>12}{'fitted':>10}{'true':>10}")
    for name, guess, fitted, true in zip(NAMES, FIRST_GUESS, result.x, TRUE_RATES):
        print(f"{name:16}{guess:12.3f}{fitted:10.3f}{true:10.3f}")

    # Check at the first guess: at the minimum both gradients are near zero, which would prove little.
    gradient = ad.grad(loss)(FIRST_GUESS, counts)
    estimate = central_differences(lambda rates: loss(rates, counts), FIRST_GUESS)
    print(f"\n{'Gradient at the first guess':28}{'autodiff':>14}{'finite differences':>20}")
    for name, ours, theirs in zip(NAMES, gradient, estimate):
        print(f"{name:28}{ours:14.8f}{theirs:20.8f}")
    difference = np.max(np.abs(gradient / estimate - 1))
    print(f"Largest relative difference: {difference:.1e}")

    if not result.success:
        sys.exit(f"The fit did not converge: {result.message}")
    if not difference < 1e-6:
        sys.exit("The gradient disagrees with finite differences.")


if __name__ == "__main__":
    main()
