"""Smooth the branches of a program with a Progenitor, so that a jump gets the slope that it deserves.

The ordinary derivative of ``if x > y`` ignores that a nearby input may go the other way. Here each branch is
taken with the probability that it would have if Gaussian noise were added to ``x - y``. The program runs once
for each way through it, and the weighted mean of the results is smooth, so `ad.grad` can take its slope.
"""

import numpy as np
from scipy.special import ndtr

import autodiff as ad
from autodiff import extend

DIRECTIONS = {"greater": 1, "greater_equal": 1, "less": -1, "less_equal": -1}


class OneWay(extend.Progenitor):
    """Steers a run along the given choices, and on from there by the likelier side.

    The tag of a comparison is its margin, which is positive where it holds. All else is tagged `False`.
    """

    def __init__(self, choices, width):
        self.choices, self.width = list(choices), width
        self.taken, self.weight = 0, 1.0
        self.passed_by = []  # the choices that lead to each arm not taken, and the weight of getting there

    def propagate(self, primitive, tags, out, args, options):
        if primitive.name in DIRECTIONS:
            return DIRECTIONS[primitive.name] * (args[0] - args[1])
        return [False] * len(out) if isinstance(out, tuple) else False

    def branch(self, margin, truth):
        if margin is False:  # a test such as x == 0, which noise would never pass
            return truth
        chances = {True: ndtr(margin / self.width), False: ndtr(-margin / self.width)}
        if self.taken == len(self.choices):
            other = extend.primal(self.weight * chances[not truth])
            self.passed_by.append(([*self.choices, not truth], other))
            self.choices.append(truth)
        choice = self.choices[self.taken]
        self.taken, self.weight = self.taken + 1, self.weight * chances[choice]
        return choice


def smoothed(f, width, cutoff=1e-12):
    """`f`, averaged over its branches. Ways less likely than `cutoff` are left out, so that loops end."""

    def mean(*args):
        total, waiting = 0.0, [[]]
        while waiting:
            way = OneWay(waiting.pop(), width)
            value, _ = way.run(f, *args)
            total = total + way.weight * value
            waiting += [choices for choices, weight in way.passed_by if weight > cutoff]
        return total

    return mean


def profit(price):
    """Each customer buys if the price is low enough, and a sale to all of them earns a bonus."""
    sales = 0
    for limit in (2.0, 3.0, 5.0):
        if price < limit:
            sales += 1
    return sales * price + (1.0 if sales == 3 else 0.0)


def expected_profit(price, width):
    """The same mean in closed form."""
    buys = ndtr((np.array([2.0, 3.0, 5.0]) - price) / width)
    return price * buys.sum() + buys.prod()


if __name__ == "__main__":
    for price in (1.9, 2.9, 4.9):
        slope = ad.grad(smoothed(profit, 0.2))(price)
        expected = (expected_profit(price + 1e-6, 0.2) - expected_profit(price - 1e-6, 0.2)) / 2e-6
        np.testing.assert_allclose(slope, expected, rtol=1e-6)
        print(
            f"price {price}: slope {ad.grad(profit)(price):.0f}, smoothed {slope:.4f}, exact {expected:.4f}"
        )
