"""Each way to differentiate a function of one scalar, in a form that nests."""

import autodiff as ad


def _by_tape(f):
    def derivative(x):
        with ad.GradientTape() as tape:
            x = tape.watch(x)
            y = f(x) + 0 * x  # a tape refuses a constant target
        return tape.gradient(y, x)

    return derivative


WAYS = {
    "grad": ad.grad,
    "forward": lambda f: lambda x: ad.jvp(f, x)[1],
    "double_backward": lambda f: lambda x: ad.jvp(f, x, method="double_backward")[1],
    "tape": _by_tape,
}
