"""Fit the two noise levels of a Kalman filter by maximum likelihood.

The filter is ordinary NumPy: a class that updates its own state, with `math` and `float` in it.
`ad.adapt` differentiates it as it stands.
"""

import math

import numpy as np
from scipy.optimize import minimize

import autodiff as ad

STEP = 0.5
MOTION = np.array([[1.0, STEP], [0.0, 1.0]])
KICK = np.array([STEP**2 / 2, STEP])
TRUE_NOISE = np.array([0.4, 1.5])  # of the acceleration and of the sensor


class Tracker:
    """Estimates a position and a velocity from noisy positions."""

    def __init__(self, acceleration_noise, sensor_noise):
        self.state = np.zeros(2)
        self.covariance = np.eye(2)
        self.process = acceleration_noise**2 * np.outer(KICK, KICK)
        self.sensor = float(sensor_noise) ** 2

    def predict(self):
        self.state = MOTION.dot(self.state)
        self.covariance = MOTION @ self.covariance @ MOTION.T + self.process

    def update(self, position):
        """Take in a measurement, and return its log likelihood."""
        surprise, variance = position - self.state[0], self.covariance[0, 0] + self.sensor
        gain = self.covariance[:, 0] / variance
        self.state += gain * surprise
        self.covariance -= np.outer(gain, self.covariance[0])
        return -0.5 * (math.log(2 * math.pi * variance) + surprise**2 / variance)


def observe(count=100):
    rng, state, positions = np.random.default_rng(0), np.zeros(2), []
    for _ in range(count):
        state = MOTION @ state + KICK * rng.normal(0, TRUE_NOISE[0])
        positions.append(state[0] + rng.normal(0, TRUE_NOISE[1]))
    return np.array(positions)


POSITIONS = observe()
START = np.zeros(2)


def objective(log_noise):
    tracker = Tracker(math.exp(log_noise[0]), math.exp(log_noise[1]))
    total = 0.0
    for position in POSITIONS:
        tracker.predict()
        total -= tracker.update(position)
    return total


value_and_gradient = ad.value_and_grad(ad.adapt(objective))

if __name__ == "__main__":
    result = minimize(value_and_gradient, START, jac=True, method="L-BFGS-B")
    print(
        f"Noise levels {np.exp(result.x).round(2)} after {result.nfev} gradients; the truth is {TRUE_NOISE}."
    )
