"""Programs from many fields, written as their authors would. Each builder gives ``(f, x, data)``."""

import cmath
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = lambda: build(np.random.default_rng(0))
    return build


@program
def lu_with_pivoting(rng):
    def f(a, b):
        a, n = a.copy(), len(a)
        order = np.arange(n)
        for k in range(n - 1):
            p = k + np.argmax(np.abs(a[k:, k]))
            if p != k:
                a[[k, p]] = a[[p, k]]
                order[k], order[p] = order[p], order[k]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
            for _ in range(10):
                assert a[k, k] != 0
        x = b[order] * 1.0
        for i in range(n):
            for j in range(i):
                x[i] -= a[i, j] * x[j]
        for i in reversed(range(n)):
            total = x[i]
            for j in range(i + 1, n):
                total -= a[i, j] * x[j]
            x[i] = total / a[i, i]
        return x @ x

    return f, rng.normal(size=(30, 30)), (rng.normal(size=30),)


@program
def householder(rng):
    def f(a):
        r = a.copy()
        for k in range(a.shape[1]):
            v = r[k:, k].copy()
            v[0] += math.copysign(np.linalg.norm(v), v[0])
            v /= np.linalg.norm(v)
            r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        return np.sum(np.log(np.abs(np.diag(r))))

    return f, rng.normal(size=(30, 20)), ()


@program
def gram_schmidt(rng):
    def f(a):
        q = np.zeros_like(a)
        for j in range(a.shape[1]):
            v = a[:, j].copy()
            for i in range(j):
                v = v - np.dot(q[:, i], v) * q[:, i]
            q[:, j] = v / np.sqrt(v @ v)
        return np.sum(q**3)

    return f, rng.normal(size=(25, 20)), ()


@program
def jacobi_rotations(rng):
    def f(b):
        a = b + b.T
        n = len(a)
        for _sweep in range(50):
            off = sum(a[i, j] ** 2 for i in range(n) for j in range(n) if i != j)
            if off < 1e-22:
                break
            for p in range(n - 1):
                for q in range(p + 1, n):
                    if abs(a[p, q]) < 1e-14:
                        continue
                    angle = 0.5 * math.atan2(2 * a[p, q], a[q, q] - a[p, p])
                    c, s = math.cos(angle), math.sin(angle)
                    a[:, p], a[:, q] = c * a[:, p] - s * a[:, q], s * a[:, p] + c * a[:, q]
                    a[p], a[q] = c * a[p] - s * a[q], s * a[p] + c * a[q]
        return np.sum(np.exp(0.3 * np.diag(a)))

    return f, rng.normal(size=(6, 6)), ()


@program
def crank_nicolson(rng):
    def thomas(low, diagonal, high, right):
        n = len(right)
        c, d = np.empty(n), np.empty(n)
        c[0], d[0] = high[0] / diagonal[0], right[0] / diagonal[0]
        for i in range(1, n):
            m = diagonal[i] - low[i] * c[i - 1]
            c[i], d[i] = high[i] / m, (right[i] - low[i] * d[i - 1]) / m
        for i in range(n - 2, -1, -1):
            d[i] -= c[i] * d[i + 1]
        return d

    def f(k, steps):
        u = np.sin(np.linspace(0, 3, len(k)))
        for _ in range(steps):
            u = thomas(-k, 1 + 2 * k, -k, u + k * (np.roll(u, 1) - 2 * u + np.roll(u, -1)))
        return u.sum()

    return f, rng.uniform(0.1, 0.3, 40), (30,)


@program
def laplace_until_converged(rng):
    def f(edge):
        u = np.zeros((len(edge), len(edge)))
        u[0] = edge
        change, sweeps = np.inf, 0
        while change > 1e-13 and sweeps < 10_000:
            new = u.copy()
            new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
            change = np.max(np.abs(new - u))
            u = new
            sweeps += 1
        return np.sum(u**2)

    return f, rng.normal(size=12), ()


@program
def conjugate_gradients(rng):
    def f(m, b):
        a = m @ m.T + np.eye(len(m))
        x, r = np.zeros_like(b), b.copy()
        p, size = r.copy(), r @ r
        for _ in range(200):
            ap = a @ p
            step = size / (p @ ap)
            x += step * p
            r -= step * ap
            new = r @ r
            if new < 1e-24:
                break
            p = r + new / size * p
            size = new
        else:
            raise RuntimeError("no convergence")
        return x @ b

    return f, 0.1 * rng.normal(size=(15, 15)), (rng.normal(size=15),)


@program
def binomial_tree(rng):
    def f(p, n):
        spot, strike, rate, volatility = p
        dt = 1.0 / n
        up = math.exp(volatility * math.sqrt(dt))
        q = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
        values = np.maximum(strike - spot * up ** np.arange(n, -n - 1, -2), 0)
        for i in range(n - 1, -1, -1):
            values = math.exp(-rate * dt) * (q * values[:-1] + (1 - q) * values[1:])
            values = np.maximum(values, strike - spot * up ** np.arange(i, -i - 1, -2))
        return values[0]

    return f, np.array([100.0, 103.3, 0.05, 0.3]), (200,)


@program
def barrier_paths(rng):
    def payoff(spot, volatility, shocks):
        for z in shocks:
            spot *= math.exp(-0.5 * volatility**2 / 50 + volatility * z / math.sqrt(50))
            if spot > 130:
                return 0.0
        return max(spot - 100, 0)

    def f(p, shocks):
        return sum(payoff(p[0], p[1], path) for path in shocks) / len(shocks)

    return f, np.array([100.0, 0.2]), (rng.normal(size=(200, 50)),)


@program
def lennard_jones(rng):
    def add_forces(x, forces, box):
        forces.fill(0.0)
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                d = x[i] - x[j]
                d -= box * np.round(d / box)
                r2 = np.dot(d, d)
                if r2 < 6.25:
                    push = 24 * (2 / r2**7 - 1 / r2**4) * d
                    forces[i] += push
                    forces[j] -= push

    def f(start):
        x, v, forces = start.copy(), np.zeros_like(start), np.zeros_like(start)
        for _ in range(20):
            add_forces(x, forces, 3.6)
            v += 0.005 * forces
            x += 0.005 * v
        return 0.5 * np.sum(v * v)

    return f, 1.2 * np.indices((3, 3, 2)).reshape(3, -1).T + 0.05 * rng.normal(size=(18, 3)), ()


@program
def ray_marching(rng):
    def distance(point, spheres):
        return min(np.linalg.norm(point - sphere[:3]) - sphere[3] for sphere in spheres)

    def f(spheres, size):
        image = np.zeros((size, size))
        for row, column in np.ndindex(size, size):
            ray = np.array([row / size - 0.5, column / size - 0.5, 1.0])
            ray = ray / np.linalg.norm(ray)
            t = 0.0
            while t < 20:
                gap = distance(t * ray, spheres)
                if gap < 1e-11:
                    image[row, column] = 1 / t
                    break
                t += gap
        return image.mean()

    return f, np.array([[0.3, 0.1, 5, 1.1], [-1.0, 0.5, 6, 0.9]]), (8,)


@program
def lstm(rng):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    def f(w, inputs):
        h, c, outputs = np.zeros(12), np.zeros(12), []
        for u in inputs:
            i, g, o, z = np.split(np.concatenate([h, u]) @ w, 4)
            c = sigmoid(g) * c + sigmoid(i) * np.tanh(z)
            h = sigmoid(o) * np.tanh(c)
            outputs.append(h)
        return np.mean(np.stack(outputs) ** 2)

    return f, 0.3 * rng.normal(size=(15, 48)), (rng.normal(size=(300, 3)),)


@program
def hidden_markov(rng):
    def f(scores, seen):
        moves = scores[:, :4] - np.log(np.exp(scores[:, :4]).sum(axis=1, keepdims=True))
        alpha = np.zeros(4)
        for symbol in seen:
            terms = alpha[:, None] + moves
            top = terms.max(axis=0)
            alpha = top + np.log(np.exp(terms - top).sum(axis=0)) + scores[:, 4 + symbol]
        return np.logaddexp.reduce(alpha)

    return f, rng.normal(size=(4, 7)), (rng.integers(0, 3, 400).tolist(),)


@program
def viterbi(rng):
    def f(scores, moves):
        count, states = scores.shape
        best, back = np.zeros((count, states)), np.zeros((count, states), dtype=int)
        for t in range(1, count):
            for s in range(states):
                options = best[t - 1] + moves[:, s]
                back[t, s] = options.argmax()
                best[t, s] = options[back[t, s]] + scores[t, s]
        state, total = np.argmax(best[-1]), 0.0
        t = count - 1
        while t > 0:
            total += scores[t, state] ** 2
            state = back[t, state]
            t -= 1
        return total + best[-1].max()

    return f, rng.normal(size=(100, 5)), (rng.normal(size=(5, 5)),)


@program
def knapsack_on_lists(rng):
    def f(values, weights, room):
        best = [0.0] * (room + 1)
        for value, weight in zip(values, weights):
            for r in range(room, weight - 1, -1):
                best[r] = max(best[r], best[r - weight] + value)
        return best[room]

    return f, rng.uniform(1, 5, 30), (rng.integers(1, 15, 30), 60)


@program
def edit_distance_on_a_table(rng):
    def f(costs, a, b):
        table = [[0.0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                swap = 0.0 if a[i - 1] == b[j - 1] else costs[2]
                table[i][j] = min(
                    table[i - 1][j] + costs[0], table[i][j - 1] + costs[1], table[i - 1][j - 1] + swap
                )
        return table[-1][-1]

    return f, np.array([1.013, 1.171, 1.509]), (rng.integers(0, 4, 25), rng.integers(0, 4, 30))


@program
def shortest_paths(rng):
    def f(lengths):
        d, n = lengths.copy(), len(lengths)
        for k in range(n):
            for i in range(n):
                for j in range(n):
                    if d[i, k] + d[k, j] < d[i, j]:
                        d[i, j] = d[i, k] + d[k, j]
        return np.sum(d**2)

    return f, rng.uniform(0.1, 5, (12, 12)), ()


@program
def garch(rng):
    def f(p, returns):
        variance = [returns.var()]
        for r in returns[:-1]:
            variance.append(p[0] + p[1] * r**2 + p[2] * variance[-1])
        variance = np.array(variance)
        return np.sum(np.log(variance) + returns**2 / variance)

    return f, np.array([0.1, 0.1, 0.8]), (rng.normal(size=2000),)


@program
def holt_winters(rng):
    def f(p, series, period):
        level, trend, season, error = series[0], 0, list(series[:period] - series[0]), 0
        for t, y in enumerate(series[period:], period):
            error += (y - level - trend - season[t % period]) ** 2
            last, level = level, p[0] * (y - season[t % period]) + (1 - p[0]) * (level + trend)
            trend = p[1] * (level - last) + (1 - p[1]) * trend
            season[t % period] = p[2] * (y - level) + (1 - p[2]) * season[t % period]
        return error

    return f, np.array([0.3, 0.1, 0.2]), (np.sin(np.arange(600.0)) + rng.normal(size=600), 12)


@program
def epidemic_as_an_object(rng):
    class Town:
        def __init__(self, rates):
            self.rates, self.people, self.day, self.mode = rates, np.array([0.99, 0.01, 0.0]), 0, "open"
            self.history = []

        @property
        def contact(self):
            return self.rates[0] * (0.4 if self.mode == "closed" else 1.0)

        def slope(self, y):
            s, i, _ = y
            return np.array(
                [-self.contact * s * i, (self.contact * s - self.rates[1]) * i, self.rates[1] * i]
            )

        def step(self, dt):
            k1 = self.slope(self.people)
            self.people = self.people + dt * self.slope(self.people + dt / 2 * k1)
            self.day += dt
            if self.people[1] > 0.1:
                self.mode = "closed"
            elif self.people[1] < 0.05:
                self.mode = "open"
            self.history.append((self.day, self.people[1]))

    def f(rates):
        town = Town(rates)
        for _ in range(800):
            town.step(0.25)
        return np.array(town.history)[:, 1].sum() + town.people[2]

    return f, np.array([0.4, 0.1]), ()


@program
def spiking_neurons(rng):
    def f(weights, drive):
        v, total = np.zeros(len(weights)), 0.0
        for current in drive:
            v += 0.1 * (current - v)
            fired = v > 0.7
            if fired.any():
                v += weights[:, fired].sum(axis=1)
                total += v[fired].mean()
            v[fired] = 0.0
        return total

    return f, 0.05 * rng.normal(size=(10, 10)), (rng.uniform(0, 2, (400, 10)),)


Body = namedtuple("Body", "position velocity")


@dataclass
class Spring:
    stiffness: float
    damping: float = 0.1

    def force(self, body):
        return -self.stiffness * body.position - self.damping * body.velocity


@program
def records_and_dicts(rng):
    def f(p):
        body, springs = Body(1.0, 0.0), [Spring(p[0]), Spring(p[1], p[2])]
        tally = {"work": 0.0, "peak": -math.inf}
        for _ in range(1000):
            force = sum(spring.force(body) for spring in springs)
            body = Body(body.position + 0.01 * body.velocity, body.velocity + 0.01 * force)
            tally["work"] += force * body.velocity
            tally["peak"] = max(tally["peak"], body.velocity)
        return tally["work"] + tally["peak"]

    return f, np.array([1.0, 2.0, 0.3]), ()


@program
def finite_elements(rng):
    def f(points, triangles):
        stiffness = np.zeros((len(points), len(points)))
        for corners in triangles:
            m = np.hstack([np.ones((3, 1)), points[corners]])
            slopes = np.linalg.inv(m)[1:]
            stiffness[np.ix_(corners, corners)] += abs(np.linalg.det(m)) / 2 * slopes.T @ slopes
        return np.sum(np.log1p(stiffness**2))

    return f, rng.normal(size=(30, 2)), (np.array([rng.permutation(30)[:3] for _ in range(200)]),)


@program
def reservoir_with_a_table(rng):
    def f(releases, inflow):
        levels, volume, shortfall = np.linspace(0, 100, len(releases)), 50.0, 0.0
        for day, water in enumerate(inflow):
            volume = np.clip(volume + water - np.interp(volume, levels, releases), 0.0, 100.0)
            if 20 < day % 365 <= 200 and not volume >= 55:
                shortfall += (55 - volume) ** 1.5
        return shortfall

    return f, np.linspace(0.2, 3.0, 8) + 0.1 * rng.uniform(size=8), (rng.exponential(1.5, 1000),)


@program
def godunov(rng):
    def flux(left, right):
        if left >= right:
            return 0.5 * left**2 if left + right > 0 else 0.5 * right**2
        elif left > 0:
            return 0.5 * left**2
        elif right < 0:
            return 0.5 * right**2
        return 0

    def f(u):
        t = 0
        while t < 0.5:
            dt = min(0.02 / np.abs(u).max(), 0.5 - t)
            fluxes = np.array([flux(u[i - 1], u[i]) for i in range(len(u))])
            u = u - dt / 0.05 * (np.roll(fluxes, -1) - fluxes)
            t += dt
        return np.sum(u**4)

    return f, np.sin(np.linspace(0, 6, 40)) + 0.3, ()


@program
def value_iteration(rng):
    def f(rewards, moves):
        value = 0
        for _ in range(300):
            value = (rewards + 0.9 * np.einsum("sat,t->sa", moves, value + np.zeros(6))).max(1)
        return value.sum()

    return f, rng.normal(size=(6, 3)), (rng.dirichlet(np.ones(6), (6, 3)),)


@program
def convolution_by_windows(rng):
    def f(kernel, image):
        out = np.empty((image.shape[0] - 2, image.shape[1] - 2))
        for i in range(1, image.shape[0] - 1):
            for j in range(1, image.shape[1] - 1):
                out[i - 1, j - 1] = max(0, image[i - 1 : i + 2, j - 1 : j + 2].ravel() @ kernel.ravel())
        return out.std()

    return f, rng.normal(size=(3, 3)), (rng.normal(size=(30, 30)),)


@program
def k_means(rng):
    def f(points):
        centres = points[:3].copy()
        for _ in range(10):
            sums, counts = np.zeros_like(centres), np.zeros(3, int)
            for point in points:
                nearest, least = None, None
                for k, centre in enumerate(centres):
                    gap = ((point - centre) ** 2).sum()
                    if least is None or gap < least:
                        nearest, least = k, gap
                sums[nearest] += point
                counts[nearest] += 1
            centres = sums / counts[:, None]
        return np.sum(centres**2)

    return f, rng.normal(size=(50, 2)), ()


@program
def insertion_sort(rng):
    def f(x):
        x = x.copy()
        for i in range(1, len(x)):
            j = i
            while j > 0 and x[j - 1] > x[j]:
                x[j - 1], x[j] = x[j], x[j - 1]
                j -= 1
        return x @ np.arange(len(x))

    return f, rng.normal(size=60), ()


@program
def series_with_a_generator(rng):
    def f(p):
        seed, total = 1, 0.0
        for n in range(1, 2000):
            seed = (1103515245 * seed + 12345) % 2**31
            u = (seed >> 8) / 2**23
            total += (-1) ** n * scipy.special.expit(p[0] * u) * math.erf(p[1] / n) + round(3 * u) * p[0]
        return total

    return f, np.array([0.7, 1.3]), ()


@program
def levinson(rng):
    def f(signal):
        r = np.array([signal[k:] @ signal[: len(signal) - k] for k in range(40)])
        a, error = np.zeros(0), r[0]
        for k in range(1, 40):
            reflection = (r[k] - a @ r[1:k][::-1]) / error
            a = np.append(a - reflection * a[::-1], reflection)
            error *= 1 - reflection**2
        return np.log(error) + np.sum(a**2)

    return f, rng.normal(size=200), ()


@program
def power_iteration_with_no_kernel(rng):
    def f(a):
        for _ in range(60):
            q, r = np.linalg.qr(a)
            a = 0.5 * (r @ q + a)
        return np.sum(np.sin(a))

    return f, rng.normal(size=(4, 4)) + 3 * np.eye(4), ()


@program
def spectral_burgers(rng):
    def f(u):
        k = np.fft.rfftfreq(len(u), 1 / len(u))
        for _ in range(200):
            modes = np.fft.rfft(u)
            slope = np.fft.irfft(1j * k * modes)
            u = np.fft.irfft(np.exp(-1e-4 * k**2) * modes) - 1e-3 * u * slope
        return np.sum(u**3)

    return f, rng.normal(size=32), ()


@program
def split_step_schroedinger(rng):
    def f(potential):
        n = len(potential)
        psi, kinetic = np.exp(-(np.linspace(-3, 3, n) ** 2)) + 0j, np.exp(-0.5j * np.fft.fftfreq(n) ** 2)
        overlaps = []
        for _ in range(100):
            psi *= np.exp(-0.1j * (potential + np.abs(psi) ** 2))
            psi = np.fft.ifft(kinetic * np.fft.fft(psi))
            psi /= np.linalg.norm(psi)
            overlaps.append(np.vdot(psi[::-1], psi[:] * potential))
        return np.sum(psi.real**3) + abs(sum(overlaps))

    return f, rng.normal(size=16), ()


@program
def thin_films(rng):
    def f(thicknesses):
        total = 0.0
        for wavelength in np.linspace(4, 8, 30):
            m = np.eye(2, dtype=complex)
            for k, d in enumerate(thicknesses):
                n = 1.4 + 0.9 * (k % 2) + 0.01j
                phase = 2 * np.pi * n * d / wavelength
                m = m @ np.array(
                    [[cmath.cos(phase), 1j * np.sin(phase) / n], [1j * n * np.sin(phase), np.cos(phase)]]
                )
            r = (m[0, 0] - m[1, 0]) / (m[0, 0] + m[1, 0])
            total += (r * r.conjugate()).real
        return total

    return f, rng.uniform(0.5, 1.5, 10), ()


@program
def escape_time(rng):
    def f(p):
        total = 0.0
        for k in range(100):
            z, c, n = 0j, complex(p[0] + 0.01 * k, p[1]), 0
            while abs(z) < 10 and n < 20:
                z, n = z**2 + c, n + 1
            total += math.log(abs(z)) / 2**n + z.imag * 1e-3
        return total

    return f, np.array([0.41, 0.37]), ()


@program
def single_precision_filter(rng):
    def f(p, signal):
        out, state = np.zeros_like(signal), 0.0
        for t in range(len(signal)):
            state = np.float32(0.9) * state + signal[t]
            out[t] = state
        return np.sum(out * p[0]) * p[1]

    return f, np.array([0.5, 2.0]), (rng.normal(size=3000).astype(np.float32),)


@program
def upper_products(rng):
    """The last turn's rows are empty, and both factors of each product lie in one array."""

    def f(d):
        total = 0.0
        for i in range(d.shape[1] + 1):
            total += np.sum((d[:, i - 1] @ d[:, i:]) ** 2) + np.sum(d[:, :1] * d[:, i:])
        return total

    return f, rng.normal(size=(12, 60)), ()


@program
def saturating_layers(rng):
    def f(w):
        h = np.linspace(-30.0, 30.0, len(w))
        for _ in range(300):
            h = 20 * np.tanh(w * h) + np.log1p(np.exp(-h)) - np.expm1(0.01 * h) / np.cosh(h)
            h += np.sinh(0.01 * h) * np.log(w) + np.logaddexp(h, w) / 100
        return np.sum(h)

    return f, rng.uniform(0.2, 0.4, 37), ()


@program
def sparse_steps(rng):
    by_rows = scipy.sparse.random_array((30, 20), density=0.2, rng=rng, format="csr")
    by_columns = scipy.sparse.csc_array(by_rows.T * (1 + 0.5j))

    def f(u):
        for _ in range(300):
            drift = u[:, 0] @ by_rows.T @ by_rows @ u
            u = u + 0.001 * (np.abs(by_columns @ np.sin(by_rows @ u)) - drift)
        return np.sum(u)

    return f, 0.1 * rng.normal(size=(20, 2)), ()


@program
def spectral_steps(rng):
    waves, factors = np.arange(8), scipy.linalg.lu_factor(np.eye(15) + 0.01 * rng.normal(size=(15, 15)))

    def f(u):
        for _ in range(200):
            slope = np.fft.irfft(1j * waves * np.fft.rfft(u), 15)
            u = scipy.linalg.lu_solve(factors, u + 0.001 * u * slope)
            u = np.fft.ifft(np.fft.fft(u) * (0.95 + 0.01j)).real
        return u @ u

    return f, rng.normal(size=15), ()
