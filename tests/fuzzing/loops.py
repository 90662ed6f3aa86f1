"""Random programs with nested loops, branches, early exits, traced indices and aliasing.

Each is run as plain Python, unrolled on a tape, and as true loops. All three must give one value and leave
the same arrays, and the last two one gradient. ``python -m tests.fuzzing.loops FIRST COUNT`` runs many.
"""

import linecache
import math
import random
import sys
import warnings

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad

SIZE = 5
SCALARS, VECTORS = ("s", "t", "w"), ("a", "b", "c")


class Writer:
    def __init__(self, seed):
        self.random, self.indices, self.lines, self.count = random.Random(seed), ["n"], [], 0

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def integer(self):
        i, j = self.pick(*self.indices), self.pick(*self.indices)
        return self.pick(
            i, i, f"({i} - {j})", f"({i} * 2 + 1)", f"({i} // 2)", f"int(3 * {self.pick(*SCALARS)} + 0.21)"
        )

    def index(self):
        return self.pick(
            f"{self.integer()} % {SIZE}",
            f"{self.integer()} % -{SIZE}",
            str(self.random.randrange(-SIZE, SIZE)),
        )

    def scalar(self, depth=2):
        if not depth:
            name = self.pick(*VECTORS)
            return self.pick(
                *SCALARS, f"{name}[{self.index()}]", f"m[{self.index()}, {self.index()}]", "0.37"
            )
        x, y, v = self.scalar(depth - 1), self.scalar(depth - 1), self.vector(depth - 1)
        return self.pick(
            *(
                f"({x} + {y})",
                f"({x} * {y})",
                f"math.sin({x})",
                f"({x} / (2 + {y} ** 2))",
                f"0.1 * {self.integer()}",
            ),
            *(
                f"max({x}, 0.9 * {y} + 0.013)",
                f"np.sum({v}[: {self.integer()}])",
                f"({v} @ {self.vector(0)})",
            ),
            lambda: f"({x} if {self.test()} else {y})",
            lambda: f"helper({self.pick(*VECTORS)}, {self.index()}, {x})",
            lambda: f"sum(z * {x} for z in {v}[{self.integer()} :])",
            f"math.tanh(kept[-1] + kept[{self.integer()} % len(kept)])",
        )

    def vector(self, depth=2):
        if not depth:
            return self.pick(
                *VECTORS, f"m[{self.index()}]", f"m[:, {self.index()}]", f"{self.pick(*VECTORS)}[::-1]"
            )
        u, v = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            *(f"({u} + {v})", f"({u} * {v})", f"np.cos({u})", f"(m @ {u})", f"np.cumsum({u})", f"{u}[order]"),
            *(
                f"np.roll({u}, {self.integer()})",
                f"np.where({u} > 0.113, {v}, 0.2)",
                f"({u} * {self.scalar(0)})",
            ),
        )

    def test(self):
        data, count = f"{self.scalar(0)} > {self.random.uniform(-0.4, 0.6):.3f}", f"{self.integer()} % 3 == 0"
        return self.pick(
            data, data, count, f"({data} and not {count})", f"(-0.31 < {self.scalar(0)} < 0.53 or {count})"
        )

    def simple(self):
        s, u, v = self.pick(*SCALARS), *self.random.sample(VECTORS, 2)
        cut = f"{self.integer()} % {SIZE}"
        return self.pick(
            *(f"{s} = math.tanh({self.scalar()})", f"{s} += 0.1 * math.sin({self.scalar()})"),
            *(
                f"{u}[{self.index()}] = math.sin({self.scalar()})",
                f"m[{self.index()}, {self.index()}] *= math.cos({s})",
            ),
            *(
                f"{u} = np.tanh({self.vector()})",
                f"{u}[:] = np.sin({self.vector()})",
                f"{u} *= np.cos({self.vector(1)})",
            ),
            *(f"{u}, {v} = {v}, {u}", f"{u} = {v}", f"{u} = {self.vector(0)}", f"{u} = {v}.copy()"),
            *(
                f"{u}[1:] = {v}[:-1]",
                f"{u}[: {cut}] = np.sin({v}[{SIZE} - {cut} :])",
                f"{u}[{v} > 0.213] = {s}",
            ),
            *(f"m[{self.index()}] = np.sin({self.vector(1)})", f"kept.append(math.sin({self.scalar(1)}))"),
            f"n = ({self.integer()} + 1) % 7",
        )

    def block(self, indent, depth, in_loop):
        for _ in range(self.random.randint(1, 3)):
            kind = self.pick("simple", "simple", "if", "loop") if depth else "simple"
            if kind == "loop":
                self.loop(indent, depth)
            elif kind == "if":
                self.lines.append(f"{indent}if {self.test()}:")
                self.block(indent + "    ", depth - 1, in_loop)
                jump = self.pick(None, None, None, "break", "continue", "continue", "return s + a @ b")
                self.lines += [f"{indent}    {jump}"] if jump and in_loop else []
                if self.pick(True, False):
                    self.lines.append(f"{indent}else:")
                    self.block(indent + "    ", depth - 1, in_loop)
            else:
                self.lines.append(indent + self.simple())

    def loop(self, indent, depth):
        self.count += 1
        i, inner = f"i{self.count}", indent + "    "
        self.lines += self.pick(
            [f"{indent}for {i} in range({self.random.randint(2, 6)}):"],
            [f"{indent}for {i} in range({self.integer()} % 5, -2, -2):"],
            [f"{indent}for {i}, {self.pick(*SCALARS)} in enumerate({self.pick(*VECTORS)}):"],
            [
                f"{indent}{i} = 0",
                f"{indent}while {i} < 2 or ({i} < 5 and {self.test()}):",
                f"{inner}{i} += 1",
            ],
        )
        self.indices.append(i)
        self.block(inner, depth - 1, True)
        self.indices.pop()
        if self.random.random() < 0.15:
            self.lines += [f"{indent}else:", inner + self.simple()]


HEAD = f"""
def helper(v, k, x):
    if x > 0.313:
        return v[k] * x
    v[k] = math.cos(v[k] + x)
    return 0.5

def f(x, m):
    a, b, c = x[:{SIZE}] * 1, np.sin(x[{SIZE}:]), np.linspace(0.1, 0.93, {SIZE})
    m *= x[3]
    first, s, t, w, n, kept, order = a, x[0], x[7] * x[1], 0.0, 1, [x[2]], np.array([3, 0, 0, 4, 1])
"""
TAIL = """
    a[0] *= 0.7
    return s + t * w + a @ b + np.sum(c * first) + np.sum(m**2) + sum(kept) + n
"""


def generate(seed):
    writer = Writer(seed)
    for _ in range(2):
        writer.loop("    ", 3)
    return HEAD + "\n".join(writer.lines) + TAIL


def compare(seed):
    """The report of the compiled function."""
    source, name = generate(seed), f"<random loops {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace := {"np": np, "math": math})
    f, rng = namespace["f"], np.random.default_rng(seed)

    def with_matrix(x, matrix):
        m = matrix + 0 * x[0]
        return f(x, m), m

    unrolled = ad.value_and_grad(ad.adapt(with_matrix), has_aux=True)
    g = ad.jit(ad.value_and_grad(with_matrix, has_aux=True))
    for _ in range(3):
        x, matrix = rng.uniform(-1, 1, 2 * SIZE), rng.uniform(-0.5, 0.5, (SIZE, SIZE))
        with warnings.catch_warnings(action="ignore"):
            (value, left), gradient = g(x, matrix)
            expected = unrolled(x, matrix)[1]
        for ours, theirs in zip((value, left), with_matrix(x, matrix), strict=True):
            assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, err_msg=source)
        assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7, err_msg=source)
    return g.report()


if __name__ == "__main__":
    from autodiff.staging.loops import session

    session.MOST_UNROLLED_OPERATIONS = session.MOST_RECORDED_OPERATIONS = 0
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            notes = [
                line for line in compare(seed).splitlines() if "because" in line and "is short" not in line
            ]
        except Exception as error:
            notes = [f"FAULT {type(error).__name__}: {str(error)[:80]!r}"]
        for note in notes:
            print(f"seed {seed}: {note}", flush=True)
