"""Twenty array programs from different fields, which show whether the compiler's gains are general.

They are built like the workloads, and were written before the compiler was tuned for any of them. Their data
are ordinary arrays that the functions capture.
"""

import numpy as np

from benchmarks.idioms import fold, logsumexp, sum_by


def lennard_jones(xp, const):
    """Chemistry: the energy of 512 atoms in a periodic box, with a cut-off."""
    lattice = np.indices((8, 8, 8)).reshape(3, -1).T * 1.1
    diagonal = const(np.eye(512))

    def f(x):
        apart = x[:, None] - x[None]
        apart = apart - 8.8 * xp.round(apart / 8.8)
        square = xp.sum(apart**2, axis=-1) + 100.0 * diagonal
        sixth = 1.0 / square**3
        return 2.0 * xp.sum(xp.where(square < 6.25, sixth * sixth - sixth, 0.0))

    return f, lattice + 0.03 * np.random.default_rng(0).normal(size=(512, 3))


def cloth(xp, const):
    """Graphics: 44,700 springs between the points of a sheet, and gravity."""
    number = np.arange(150 * 150).reshape(150, 150)
    first = const(np.concatenate([number[:-1].ravel(), number[:, :-1].ravel()]))
    second = const(np.concatenate([number[1:].ravel(), number[:, 1:].ravel()]))

    def f(x):
        length = xp.linalg.norm(x[first] - x[second], axis=1)
        return 50.0 * xp.sum((length - 1.0) ** 2) + 9.81 * xp.sum(x[:, 2])

    flat = np.indices((150, 150, 1)).reshape(3, -1).T
    return f, flat + 0.1 * np.random.default_rng(1).normal(size=flat.shape)


def attention(xp, const):
    """Language: one block of four-headed attention with layer norm, on 8 texts of 64 tokens."""
    rng = np.random.default_rng(2)
    tokens, mask = const(rng.normal(size=(8, 64, 64))), const(np.triu(np.full((64, 64), -1e9), 1))

    def f(w):
        centred = tokens - xp.mean(tokens * w[4, 0], axis=-1, keepdims=True)
        h = centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)
        q, k, v = (xp.swapaxes((h @ w[i]).reshape(8, 64, 4, 16), 1, 2) for i in range(3))
        scores = q @ xp.swapaxes(k, -1, -2) / 4.0 + mask
        weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        mixed = weights / xp.sum(weights, axis=-1, keepdims=True) @ v
        return xp.mean((tokens + xp.swapaxes(mixed, 1, 2).reshape(8, 64, 64) @ w[3]) ** 2)

    return f, rng.normal(size=(5, 64, 64)) / 8.0


def convolution(xp, const):
    """Vision: two layers of 3 by 3 filters with pooling, on 16 images of 8 channels."""
    rng = np.random.default_rng(3)
    images = const(rng.normal(size=(16, 30, 30, 8)))

    def layer(h, w):
        n = h.shape[1] - 2
        h = xp.maximum(sum(h[:, i : i + n, j : j + n] @ w[i, j] for i in range(3) for j in range(3)), 0.0)
        return xp.mean(h.reshape(16, n // 2, 2, n // 2, 2, 8), axis=(2, 4))

    return (lambda w: xp.mean(layer(layer(images, w[0]), w[1]) ** 2)), rng.normal(size=(2, 3, 3, 8, 8)) / 8.0


def ratings(xp, const):
    """Recommending: 100,000 ratings as products of the factors of 2,000 users and 1,000 items."""
    rng = np.random.default_rng(4)
    users, items = (const(rng.integers(count, size=100_000)) for count in (2000, 1000))
    stars = const(rng.uniform(1, 5, size=100_000))

    def f(p):
        guess = xp.sum(p[:2000][users] * p[2000:][items], axis=1)
        return xp.mean((guess - stars) ** 2) + 0.01 * xp.sum(p**2)

    return f, 0.3 * rng.normal(size=(3000, 16))


def asian_option(xp, const):
    """Finance: the price of an option on an average, over 10,000 paths of 50 steps."""
    noise = const(np.random.default_rng(5).normal(size=(10_000, 50)))

    def f(p):
        spot, rate, volatility = p[0], p[1], p[2]
        steps = (rate - 0.5 * volatility**2) / 50 + volatility * noise / np.sqrt(50)
        paths = spot * xp.exp(xp.cumsum(steps, axis=1))
        return xp.exp(-rate) * xp.mean(xp.maximum(xp.mean(paths, axis=1) - 100.0, 0.0))

    return f, np.array([100.0, 0.03, 0.2])


def hidden_markov(xp, const):
    """Genomics: the likelihood of 300 readings under a chain of 12 states."""
    rng = np.random.default_rng(6)
    readings = const(rng.normal(size=300))

    def f(p):
        moves = p[:12] - logsumexp(xp, p[:12], 1)[:, None]
        emitted = -0.5 * ((readings[:, None] - p[12]) * xp.exp(-p[13])) ** 2 - p[13]
        step = lambda alpha, row: logsumexp(xp, alpha[:, None] + moves, 0) + row
        return -logsumexp(xp, fold(xp, step, emitted[0], emitted[1:]), 0)

    return f, 0.5 * rng.normal(size=(14, 12))


def kalman(xp, const):
    """Control: the likelihood of 100 readings under a linear model with 6 states and 3 outputs."""
    rng = np.random.default_rng(7)
    readings, sensor = const(rng.normal(size=(100, 3))), const(rng.normal(size=(3, 6)))

    def f(a):
        def step(state, reading):
            mean, spread, loss = state
            mean, spread = a @ mean, a @ spread @ a.T + 0.1 * np.eye(6)
            miss, s = reading - sensor @ mean, sensor @ spread @ sensor.T + 0.5 * np.eye(3)
            gain = xp.linalg.solve(s, sensor @ spread).T
            loss = loss + miss @ xp.linalg.solve(s, miss) + xp.linalg.slogdet(s)[1]
            return mean + gain @ miss, spread - gain @ sensor @ spread, loss

        return fold(xp, step, (np.zeros(6), np.eye(6), 0.0), readings)[2]

    return f, 0.3 * rng.normal(size=(6, 6))


def phase_retrieval(xp, const):
    """Optics: the misfit of the far field of a 128 by 128 phase mask."""
    rng = np.random.default_rng(8)
    pupil = const(1.0 * (np.hypot(*np.indices((128, 128)) - 64.0) < 50))
    image = const(rng.uniform(size=(128, 128)))

    def f(phase):
        field = xp.fft.fft2(pupil * xp.exp(1j * phase)) / 128
        return xp.sum((xp.abs(field) ** 2 - image) ** 2)

    return f, rng.normal(size=(128, 128))


def sinkhorn(xp, const):
    """Transport: 20 rounds of scaling between two clouds of 200 points."""
    rng = np.random.default_rng(9)
    target = const(rng.normal(size=(200, 2)))

    def f(x):
        cost = xp.sum((x[:, None] - target[None]) ** 2, axis=-1)
        kernel = xp.exp(-cost)

        def step(state, _):
            u = 1.0 / (kernel @ state[1])
            return u, 1.0 / (kernel.T @ u)

        u, v = fold(xp, step, (np.ones(200), np.ones(200)), np.arange(20))
        return xp.sum(u[:, None] * kernel * v * cost)

    return f, rng.normal(size=(200, 2))


def denoising(xp, const):
    """Imaging: total variation and a robust misfit, on a colour picture of 256 by 256."""
    rng = np.random.default_rng(10)
    noisy = const(rng.uniform(size=(256, 256, 3)))

    def f(u):
        down, across = xp.diff(u, axis=0)[:, :-1], xp.diff(u, axis=1)[:-1]
        variation = xp.sum(xp.sqrt(xp.sum(down**2 + across**2, axis=-1) + 1e-6))
        miss = xp.abs(u - noisy)
        return 0.1 * variation + xp.sum(xp.where(miss < 0.2, 0.5 * miss**2, 0.2 * (miss - 0.1)))

    return f, rng.uniform(size=(256, 256, 3))


def bundle_adjustment(xp, const):
    """Photogrammetry: 20,000 sightings of 2,000 points by 50 cameras."""
    rng = np.random.default_rng(11)
    camera, point = (const(rng.integers(count, size=20_000)) for count in (50, 2000))
    seen = const(rng.normal(size=(20_000, 2)))

    def f(p):
        pose, x = p[:300].reshape(50, 6)[camera], p[300:].reshape(2000, 3)[point]
        angle = xp.linalg.norm(pose[:, :3], axis=1, keepdims=True)
        axis, cos = pose[:, :3] / angle, xp.cos(angle)
        along = xp.sum(axis * x, axis=1, keepdims=True) * axis
        moved = cos * x + xp.sin(angle) * xp.cross(axis, x) + (1.0 - cos) * along + pose[:, 3:]
        return xp.sum(xp.log1p((moved[:, :2] / (moved[:, 2:] + 10.0) - seen) ** 2))

    return f, rng.normal(size=6300)


def survival(xp, const):
    """Medicine: Cox's partial likelihood for 50,000 patients with 10 covariates."""
    rng = np.random.default_rng(12)
    covariates, died = const(rng.normal(size=(50_000, 10))), const(1.0 * (rng.uniform(size=50_000) < 0.7))
    latest_first = const(np.argsort(-rng.exponential(size=50_000)))

    def f(beta):
        risk = (covariates @ beta)[latest_first]
        return -xp.sum(died * (risk - xp.log(xp.cumsum(xp.exp(risk)))))

    return f, 0.1 * rng.normal(size=10)


def quantum_circuit(xp, const):
    """Quantum computing: an energy after four layers of rotations and phases on 10 qubits."""
    rng = np.random.default_rng(13)
    energies, start = const(rng.normal(size=1024)), const(np.full(1024, 1 / 32 + 0j))

    def layer(state, angles):
        state = state * xp.exp(-1j * angles[10] * energies)
        for qubit in range(10):
            gate = xp.cos(angles[qubit]) * np.eye(2) - 1j * xp.sin(angles[qubit]) * np.eye(2)[::-1]
            state = xp.einsum("ab,ibj->iaj", gate, state.reshape(2**qubit, 2, -1)).ravel()
        return state

    def f(angles):
        state = fold(xp, layer, start, angles)
        return xp.sum(energies * xp.real(state * xp.conj(state)))

    return f, rng.normal(size=(4, 11))


def elasticity(xp, const):
    """Mechanics: the neo-Hookean energy of 10,000 tetrahedra."""
    rng = np.random.default_rng(14)
    corners = const((rng.integers(2900, size=(10_000, 1)) + np.array([0, 1, 15, 99])).astype(int))
    inverse_rest = const(np.eye(3) + 0.1 * rng.normal(size=(10_000, 3, 3)))

    def f(u):
        moved = u[corners]
        strain = np.eye(3) + xp.swapaxes(moved[:, 1:] - moved[:, :1], 1, 2) @ inverse_rest
        log_volume = xp.log(xp.linalg.det(strain))
        return xp.sum(0.5 * (xp.sum(strain**2, axis=(1, 2)) - 3.0) - log_volume + 2.0 * log_volume**2)

    return f, 0.03 * rng.normal(size=(3000, 3))


def shallow_water(xp, const):
    """Oceans: 30 steps of waves over an unknown floor of 64 by 64 cells."""
    bump = const(np.exp(-np.sum((np.indices((64, 64)) - 32.0) ** 2, axis=0) / 30))

    def slope(a, axis):
        return 0.5 * (xp.roll(a, -1, axis) - xp.roll(a, 1, axis))

    def f(depth):
        def step(state, _):
            h, u, v = state
            u, v = 0.99 * u - 0.1 * slope(h, 0), 0.99 * v - 0.1 * slope(h, 1)
            return h - 0.1 * (slope((depth + h) * u, 0) + slope((depth + h) * v, 1)), u, v

        return xp.sum(fold(xp, step, (bump, 0 * bump, 0 * bump), np.arange(30))[0] ** 2)

    return f, np.random.default_rng(15).uniform(1, 2, size=(64, 64))


def graph_network(xp, const):
    """Networks: two rounds of messages along 30,000 edges between 5,000 nodes."""
    rng = np.random.default_rng(16)
    source, sink = (const(rng.integers(5000, size=30_000)) for _ in range(2))
    features, labels = const(rng.normal(size=(5000, 16))), const(rng.integers(16, size=5000))

    def f(w):
        h = features
        for i in range(2):
            h = xp.tanh(h @ w[i, 0] + sum_by(xp, (h @ w[i, 1])[source], sink, 5000) / 6.0)
        return xp.mean(logsumexp(xp, h, 1) - h[np.arange(5000), labels])

    return f, rng.normal(size=(2, 2, 16, 16)) / 4.0


def embedding(xp, const):
    """Visualisation: the divergence that t-SNE minimises, for 500 points."""
    rng = np.random.default_rng(17)
    near = rng.uniform(size=(500, 500)) ** 8 * (1 - np.eye(500))
    near, others = const(near / near.sum()), const(1 - np.eye(500))

    def f(y):
        square = xp.sum(y**2, axis=1)
        q = others / (1.0 + square[:, None] + square[None] - 2.0 * y @ y.T)
        return -xp.sum(near * xp.log(q / xp.sum(q) + 1e-12))

    return f, rng.normal(size=(500, 2))


def radial_velocity(xp, const):
    """Astronomy: five planets at 4,000 times, with six Newton steps on Kepler's equation."""
    rng = np.random.default_rng(18)
    times, measured = const(rng.uniform(0, 100, size=(4000, 1))), const(rng.normal(size=4000))

    def f(p):
        amplitude, period, e, phase, periastron = p
        anomaly = mean = 2 * np.pi * times / (10 * period) + phase
        for _ in range(6):
            anomaly = anomaly - (anomaly - e * xp.sin(anomaly) - mean) / (1 - e * xp.cos(anomaly))
        true = 2 * xp.arctan2(xp.sqrt(1 + e) * xp.sin(anomaly / 2), xp.sqrt(1 - e) * xp.cos(anomaly / 2))
        speed = xp.sum(amplitude * (xp.cos(true + periastron) + e * xp.cos(periastron)), axis=1)
        return xp.sum((speed - measured) ** 2)

    return f, rng.uniform(0.1, 0.6, size=(5, 5))


def power_flow(xp, const):
    """Electricity: the imbalance of power at 3,000 buses joined by 8,000 lines."""
    rng = np.random.default_rng(19)
    start, end = (const(rng.integers(3000, size=8000)) for _ in range(2))
    admittance = const(rng.uniform(1, 2, size=8000) - 5j * rng.uniform(1, 2, size=8000))
    demand = const(rng.normal(size=(3000, 2)))

    def f(p):
        voltage = (1.0 + p[0]) * xp.exp(1j * p[1])
        current = admittance * (voltage[start] - voltage[end])
        power = xp.concatenate([voltage[start] * xp.conj(current), -voltage[end] * xp.conj(current)])
        parts = xp.stack([power.real, power.imag], axis=1)
        return xp.sum((sum_by(xp, parts, xp.concatenate([start, end]), 3000) - demand) ** 2)

    return f, 0.05 * rng.normal(size=(2, 3000))


FIELDS = {
    build.__name__: build
    for build in (
        *(lennard_jones, cloth, attention, convolution, ratings, asian_option, hidden_markov, kalman),
        *(phase_retrieval, sinkhorn, denoising, bundle_adjustment, survival, quantum_circuit, elasticity),
        *(shallow_water, graph_network, embedding, radial_velocity, power_flow),
    )
}
