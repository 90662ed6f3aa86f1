"""Propagate measurement errors through a NumPy program with a Progenitor, with correlations kept."""

import numpy as np

import autodiff as ad
from autodiff import extend


class Uncertain(extend.Progenitor):
    """A tag says, for each independent measurement, how far one standard deviation of it moves the value."""

    def propagate(self, primitive, tags, out, args, options):
        tags = [tag or {} for tag in tags]
        shifts = {
            source: self.push(primitive, [tag.get(source) for tag in tags], out, args, options)
            for source in sorted(set().union(*tags))
        }
        if isinstance(out, tuple):
            return [{source: shift[k] for source, shift in shifts.items()} for k in range(len(out))]
        return shifts


def measure(f, x, sigma):
    """``f(x)`` and its standard deviation to first order, if the elements of `x` have independent errors."""
    units = np.eye(np.size(x)).reshape(-1, *np.shape(x))
    value, shifts = Uncertain().run(f, x, tags=({k: sigma * unit for k, unit in enumerate(units)},))
    return value, np.linalg.norm(np.stack(list(shifts.values())), axis=0) if shifts else 0 * value


def gravity(readings):
    """From the length, the period and the amplitude of a pendulum."""
    length, period, amplitude = readings
    if amplitude > 0.1:
        period = period / (1 + amplitude**2 / 16)
    return 4 * np.pi**2 * length / period**2


if __name__ == "__main__":
    readings, sigma = np.array([1.0, 2.012, 0.2]), np.array([0.002, 0.005, 0.02])
    print("g = {:.3f} +- {:.3f}".format(*measure(gravity, readings, sigma)))
    print("x - x = {} +- {}".format(*measure(lambda x: x - x, 5.0, 0.1)))

    slopes, errors = measure(ad.grad(gravity), readings, sigma)
    print(f"The slopes of g are {slopes.round(3)} +- {errors.round(3)}")

    gains = ad.grad(lambda sigma: measure(gravity, readings, sigma)[1])(sigma)
    print(f"Each reading's share of the variance: {(gains * sigma / (gains @ sigma)).round(2)}")
