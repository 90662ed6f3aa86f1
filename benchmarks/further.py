"""Further programs, written after the compiler had been tuned on those in `benchmarks.fields`."""

import numpy as np

from benchmarks.idioms import fold, logsumexp, special


def seismic(xp, const):
    """Geophysics: 40 steps of a wave through 96 by 96 cells of unknown speed."""
    pulse = const(np.exp(-np.sum((np.indices((96, 96)) - 40.0) ** 2, axis=0) / 20))

    def f(speed):
        def step(state, _):
            old, u = state
            around = xp.pad(u, 1)
            curve = around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2] - 4 * u
            return u, 2 * u - old + speed**2 * curve

        return xp.sum(fold(xp, step, (pulse, pulse), np.arange(40))[1][30] ** 2)

    return f, np.random.default_rng(0).uniform(0.3, 0.5, size=(96, 96))


def kriging(xp, const):
    """Mining: the marginal likelihood of 200 samples under a Matérn process."""
    rng = np.random.default_rng(1)
    places, grades = const(rng.uniform(size=(200, 3))), const(rng.normal(size=200))

    def f(p):
        scaled = places * xp.exp(p[:3])
        r = xp.sqrt(3 * xp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1) + 1e-12)
        covariance = xp.exp(p[3]) * (1 + r) * xp.exp(-r) + xp.exp(p[4]) * np.eye(200)
        lower = xp.linalg.cholesky(covariance)
        return 0.5 * grades @ xp.linalg.solve(covariance, grades) + xp.sum(xp.log(xp.diag(lower)))

    return f, np.array([0.5, 0.8, 0.2, 0.1, -1.0])


def mixed_logit(xp, const):
    """Economics: 1,000 choices among 5 goods, with 50 draws of each person's tastes."""
    rng = np.random.default_rng(2)
    traits, draws = const(rng.normal(size=(1000, 5, 4))), const(rng.normal(size=(1000, 50, 4)))
    chosen = const(np.eye(5)[rng.integers(5, size=1000)])

    def f(p):
        utility = xp.einsum("ngk,ndk->ndg", traits, p[0] + p[1] * draws)
        log_share = xp.sum(utility * chosen[:, None], axis=2) - logsumexp(xp, utility, 2)
        return -xp.sum(xp.log(xp.mean(xp.exp(log_share), axis=1)))

    return f, 0.5 * rng.normal(size=(2, 4))


def read_counts(xp, const):
    """Biology: a negative binomial model of 2,000 genes in 24 samples."""
    rng = np.random.default_rng(3)
    design, counts = const(rng.normal(size=(3, 24))), const(1.0 * rng.poisson(20, size=(2000, 24)))
    gammaln = special(xp).gammaln

    def f(p):
        mean, size = xp.exp(3 + p[:, :3] @ design), xp.exp(2 + p[:, 3:])
        ways = gammaln(counts + size) - gammaln(size)
        return -xp.sum(ways - size * xp.log1p(mean / size) + counts * xp.log(mean / (mean + size)))

    return f, 0.3 * rng.normal(size=(2000, 4))


def radiation(xp, const):
    """Climate: the heat that leaves 2,000 columns of 40 layers."""
    rng = np.random.default_rng(4)
    pressure, vapour = const(np.linspace(0.05, 1, 40)), const(rng.uniform(0.1, 1, size=(2000, 40)))

    def f(temperature):
        depth = 0.1 * vapour**0.8 * pressure * (temperature / 280) ** -1.7
        passed = xp.exp(-xp.cumsum(depth, axis=1))
        flux = xp.sum(5.67e-8 * temperature**4 * -xp.expm1(-depth) * passed, axis=1)
        return xp.mean((10 * xp.log10(flux) - 23.0) ** 2)

    return f, rng.uniform(220, 300, size=(2000, 40))


def epidemic(xp, const):
    """Public health: 120 days of an infection in 60 towns."""
    rng = np.random.default_rng(5)
    travel, cases = const(rng.dirichlet(np.ones(60), size=60)), const(rng.uniform(0, 0.01, size=(120, 60)))

    def f(p):
        def step(state, seen):
            well, ill, loss = state
            new = well * (1 - xp.exp(-p[0] * (travel @ ill)))
            return well - new, ill + new - p[1] * ill, loss + xp.sum((xp.sqrt(new) - xp.sqrt(seen)) ** 2)

        return fold(xp, step, (np.full(60, 0.99), np.full(60, 0.01), 0.0), cases)[2]

    return f, rng.uniform(0.1, 0.3, size=(2, 60))


def robot_arm(xp, const):
    """Robotics: the path of the hand of a seven-jointed arm, at 2,000 moments."""
    rng = np.random.default_rng(6)
    links, path = rng.normal(size=(7, 3)), const(rng.normal(size=(2000, 3)))

    def f(angles):
        frame, hand = np.eye(3), 0.0
        for joint in range(7):
            c, s = xp.cos(angles[:, joint]), xp.sin(angles[:, joint])
            rows = [[c, -s, 0 * c], [0 * c, 0 * c, 1 + 0 * c], [-s, -c, 0 * c]]
            frame = frame @ xp.stack([xp.stack(row, axis=-1) for row in rows], axis=-2)
            hand = hand + frame @ links[joint]
        return xp.sum((hand - path) ** 2) + 10 * xp.sum(xp.diff(angles, 2, axis=0) ** 2)

    return f, rng.normal(size=(2000, 7))


def synthesiser(xp, const):
    """Audio: the misfit of the spectrogram of eight decaying partials."""
    rng = np.random.default_rng(7)
    times, window = const(np.arange(16384)[:, None] / 16384), const(np.hanning(512))
    wanted = const(rng.normal(size=(32, 257)))

    def f(p):
        sound = xp.sum(p[0] * xp.exp(-p[1] * times) * xp.sin(6000 * p[2] * times), axis=1)
        spectrum = xp.fft.rfft(sound.reshape(32, 512) * window)
        return xp.mean((xp.log(spectrum.real**2 + spectrum.imag**2 + 1e-3) - wanted) ** 2)

    return f, rng.uniform(0.2, 2, size=(3, 8))


def splatting(xp, const):
    """Rendering: 40 soft, turned ellipses laid over one another on 64 by 64 pixels."""
    rng = np.random.default_rng(8)
    pixels = const(np.indices((64, 64)).reshape(2, -1, 1) / 64)
    picture = const(rng.uniform(size=(4096, 3)))

    def f(p):
        x, y, c, s = pixels[0] - p[0], pixels[1] - p[1], xp.cos(p[2]), xp.sin(p[2])
        cover = 0.9 * xp.exp(-20 * (((c * x + s * y) / p[3]) ** 2 + ((c * y - s * x) / p[4]) ** 2))
        showing = xp.cumprod(1 - cover, axis=1) / (1 - cover)
        return xp.mean(xp.abs((cover * showing) @ p[5:].T - picture))

    return f, rng.uniform(0.2, 0.9, size=(8, 40))


def item_response(xp, const):
    """Education: an ordered probit for 1,500 pupils and 40 questions, with heavy-tailed priors."""
    rng = np.random.default_rng(9)
    grade = rng.integers(4, size=(1500, 40))
    lower, upper = (const(np.array([-6.0, -0.7, 0.0, 0.7, 6.0])[grade + k]) for k in (0, 1))
    erf = special(xp).erf

    def f(p):
        score = xp.exp(p[1500:1540]) * (p[:1500, None] - p[1540:])
        above, below = (erf((edge - score) / np.sqrt(2)) for edge in (upper, lower))
        return xp.sum(xp.log1p(p**2)) - xp.sum(xp.log(0.5 * (above - below)))

    return f, 0.3 * rng.normal(size=1580)


def autoencoder(xp, const):
    """Compression: three layers in float32, on a batch of 256."""
    rng = np.random.default_rng(10)
    batch = const(rng.normal(size=(256, 192)).astype(np.float32))

    def f(w):
        h = batch
        for i in range(2):
            h = xp.tanh(h @ w[i])
        return xp.mean((h @ w[2] - batch) ** 2)

    return f, (rng.normal(size=(3, 192, 192)) / 14).astype(np.float32)


def bands(xp, const):
    """Solids: the energy of the lower half of the states of 100 sites."""
    rng = np.random.default_rng(11)
    hopping = const(np.eye(100, k=1) + np.eye(100, k=-1))

    def f(potential):
        energies, states = xp.linalg.eigh(hopping + xp.diag(potential))
        return xp.sum(energies[:50]) + xp.sum(xp.sum(states[:, :50] ** 2, axis=1) ** 2)

    return f, rng.normal(size=100)


def completion(xp, const):
    """Surveys: a table of 120 by 80 with gaps, and a penalty on its singular values."""
    rng = np.random.default_rng(12)
    answers, given = const(rng.normal(size=(120, 80))), const(1.0 * (rng.uniform(size=(120, 80)) < 0.3))

    def f(table):
        return xp.sum(given * (table - answers) ** 2) + xp.sum(xp.linalg.svd(table, full_matrices=False)[1])

    return f, rng.normal(size=(120, 80))


FURTHER = {
    build.__name__: build
    for build in (
        *(seismic, kriging, mixed_logit, read_counts, radiation, epidemic, robot_arm, synthesiser, splatting),
        *(item_response, autoencoder, bands, completion),
    )
}
