"""Count the arithmetic of a NumPy program with a Progenitor, and see that a gradient costs a few runs."""

import numpy as np

import autodiff as ad
from autodiff import extend


class Count(extend.Progenitor):
    """Counts one operation for each element computed, and two for each term of a matrix product."""

    differentiates = False  # so it sees comparisons and what stop_gradient hides too

    def __init__(self):
        super().__init__()
        self.operations = {}

    def add(self, name, number):
        self.operations[name] = self.operations.get(name, 0) + number

    def propagate(self, primitive, tags, out, args, options):
        if primitive is extend.lookup(np.matmul):
            self.add("matmul", 2 * np.size(out) * np.shape(args[0])[-1])
        elif primitive is extend.lookup("sum"):
            self.add("add", np.size(args[0]) - np.size(out))
        elif isinstance(out, tuple):  # a factorisation, or a user's own code, whose cost we cannot know
            return [True] * len(out)
        elif extend.rule_of(primitive).kind != "linear":  # the others mostly move elements about
            self.add(primitive.name, np.size(out))
        return True


def count(f, *args):
    """The result of a call, and the operations that depended on its arguments."""
    counter = Count()
    return counter.run(f, *args)[0], counter.operations


def network(weights):
    state = np.ones_like(weights[0])
    for _ in range(3):
        state = np.tanh(weights @ state)
        state[:2] *= 0.5
    return np.sum(state**2) if state[0] > 0 else np.sum(state)


if __name__ == "__main__":
    weights = np.random.default_rng(0).normal(size=(40, 40)) / 6
    for title, f in [("value", network), ("gradient", ad.grad(network))]:
        operations = count(f, weights)[1]
        print(f"{title:>8}: {sum(operations.values()):6} operations: {operations}")
    through = ad.grad(lambda w: count(network, w)[0])(weights)
    print("The gradient passes through the counter:", np.allclose(through, ad.grad(network)(weights)))
