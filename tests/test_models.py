"""Whole models, written as their fields write them, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp
from tests.oracles import check

POINTS = np.random.default_rng(0).normal(size=(5, 3))
OBSERVED = np.array([0.3, -0.4, 1.1, 0.8, -0.2])
LABELS = np.array([0, 1, 2, 0, 1])


def kalman_filter(x):
    mean, covariance, total = np.zeros(2), np.eye(2), 0
    step, sensor = anp.array([[1, x[0]], [0, 1]]), np.array([[1.0, 0]])
    for observation in OBSERVED:
        mean, covariance = step @ mean, step @ covariance @ step.T + np.diag(np.exp(x[1:3]))
        spread, surprise = sensor @ covariance @ sensor.T + x[3] ** 2, observation - sensor @ mean
        gain = covariance @ sensor.T @ np.linalg.inv(spread)
        mean = mean + gain @ surprise
        covariance -= gain @ sensor @ covariance
        total += (surprise**2 / spread + np.log(spread)).item()
    return total


def gaussian_process(x):
    kernel = x[0] ** 2 * np.exp(-((POINTS[:, None] - POINTS) ** 2 / x[1:4] ** 2).sum(-1))
    kernel[np.diag_indices_from(kernel)] += x[4] ** 2
    kernel.flat[:: len(kernel) + 1] += 0.1
    return np.log(np.diag(np.linalg.cholesky(kernel))).sum() + OBSERVED @ np.linalg.solve(kernel, OBSERVED)


def finite_elements(x):
    stiffness = anp.zeros((7, 7))
    for k in range(6):
        stiffness[np.ix_([k, k + 1], [k, k + 1])] += x[k] * np.array([[1, -1], [-1, 1]])
    return np.linalg.solve(stiffness[1:, 1:], np.ones(6))


def cross_entropy(x):
    scores = POINTS[:, :2] @ x.reshape(2, 3)
    scores -= scores.max(1, keepdims=True)
    return np.log(np.exp(scores).sum(1)).mean() - np.take_along_axis(scores, LABELS[:, None], 1).mean()


def qubit(x):
    state = np.array([1, 0j])
    for angle, phase in x.reshape(3, 2):
        cos, sin = np.cos(angle), -1j * np.sin(angle)
        state = anp.array([[cos, sin], [sin, cos]]) @ state
        state[1] *= np.exp(1j * phase)
    return np.vdot(state, [1, -1] * state).real


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [kalman_filter, gaussian_process, finite_elements, cross_entropy, qubit])
def test_model(model):
    check(model, np.array([0.7, 1.3, 0.4, 0.9, 1.1, 0.55]))


def test_an_embedding_trained_row_by_row():
    table, expected = ad.Variable(POINTS), POINTS.copy()
    for row in LABELS:
        with ad.GradientTape() as tape:
            loss = np.sum((table[row] - table[4]) ** 2)
        table[row] -= 0.1 * tape.gradient(loss, table)[row]
        expected[row] -= 0.2 * (expected[row] - expected[4])
    assert_allclose(table.value, expected)
