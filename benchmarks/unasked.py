"""How much slower a run can get through compiling that nobody asked for: ``python -m benchmarks.unasked``.

Each program's gradient is taken again and again in two fresh processes with empty caches, one of them with
``AUTODIFF_COMPILE_BACKWARD=0``. A run may end after any call, so the worst ratio of the two totals counts.
Times are those of the processor for the main thread, which other work on the machine hardly changes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.workloads import WORKLOADS


def chain(xp, const, length=1000, size=5000):
    """Many different ufuncs in a row, so that no two kernels are alike."""
    steps = [
        xp.sin,
        xp.tanh,
        xp.cos,
        xp.arctan,
        lambda x: x * 1.1,
        lambda x: x + 0.1,
        lambda x: xp.exp(-x * x),
    ]
    chosen = np.random.default_rng(0).choice(len(steps), length)

    def f(x):
        for k in chosen:
            x = steps[k](x)
        return xp.sum(x)

    return f, np.linspace(0.0, 1.0, size)


PROGRAMS = {
    "chain": chain,
    "small_chain": lambda xp, const: chain(xp, const, 300, 8),
    "arithmetic": lambda xp, const: WORKLOADS["rosenbrock"](xp, const, 10_000),
    **{name: WORKLOADS[name] for name in ("tiny", "lorenz96", "rnn", "rosenbrock", "mixture", "mlp")},
}


def totals(name, seconds):
    """The time since the process began, after each call."""
    import autodiff as ad

    f, x = PROGRAMS[name](np, np.asarray)
    gradient, times = ad.grad(f), [0.0]
    while times[-1] < seconds:
        gradient(x)
        times.append(time.thread_time())
    return times[1:]


def in_fresh_process(name, seconds, compiles):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"AUTODIFF_CACHE_DIR": cache, "AUTODIFF_COMPILE_BACKWARD": str(int(compiles))}
        command = [sys.executable, "-m", __spec__.name, "--child", "-s", str(seconds), name]
        return np.array(json.loads(subprocess.check_output(command, env=os.environ | settings)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("-s", "--seconds", type=float, default=10.0, help="the length of each run")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return print(json.dumps(totals(args.names[0], args.seconds)))
    print("| Program | Worst ratio | After calls | Without compiling, by then |\n|---|--:|--:|--:|")
    for name in args.names:
        plain, compiled = (in_fresh_process(name, args.seconds, flag) for flag in (False, True))
        calls = min(len(plain), len(compiled))
        ratios = compiled[:calls] / plain[:calls]
        worst = int(np.argmax(ratios[1:])) + 1
        print(f"| `{name}` | {ratios[worst]:.2f}x | {worst + 1} | {plain[worst]:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
