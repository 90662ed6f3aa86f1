"""One program through every engine. The first that disagrees, or raises, is a `Fault`."""

import re
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from unittest import mock

import numpy as np

import autodiff as ad
from autodiff.compiler import executable
from autodiff.core.errors import LostDerivativeError
from autodiff.primitives.batch import BatchingError
from autodiff.staging.jit.function import Jitted
from tests.compiler.test_tiling import as_statements
from tests.engines import compiled_backward, native_sweep, second_tier
from tests.fuzzing import oracle
from tests.fuzzing.conditioning import Wobble
from tests.fuzzing.namespaces import PLAIN, TRACKED
from tests.fuzzing.programs import inputs_of, laid_out, leaves, noise, outputs_of

# Relative to one more than the largest number compared.
_DOUBLE, _SINGLE = 1e-10, 2e-4
_ROUNDINGS = 8  # how many units in the last place of the inputs all of a program's roundings may be worth
ILL_CONDITIONED = "too ill-conditioned to judge in some numbers"
WIDENED = "held to NumPy with a complex128 for the Python complex that 1j * float64 gives"
_IMAGINARY_FIRST = re.compile(r"[\d.]+j [-+*] \w+$")
_NEEDS_ONE_PATH = re.compile(r"\bif |while |max\(s|int\(abs|\[m\]")
# An inner derivative that depends on nothing is a plain array, and so is a function of a buffer of constants.
_MAY_BE_PLAIN = re.compile(r"ad\.(grad|jvp|jacobian)|anp\.zeros|ones_like")


class Fault(AssertionError):
    def __init__(self, engine, cause):
        super().__init__(f"{engine}: {type(cause).__name__}: {cause}")
        self.kind = engine, type(cause).__name__


class WrongForm(Exception):
    """A result has the wrong type, shape or dtype."""


class WrongNumbers(Exception):
    """A result has the wrong contents."""


def stacked(trees):
    first = trees[0]
    if isinstance(first, dict):
        return {key: stacked([tree[key] for tree in trees]) for key in first}
    return type(first)(map(stacked, zip(*trees))) if isinstance(first, tuple | list) else np.stack(trees)


def pulling(f, u):
    return lambda inputs, *rest: ad.vjp(lambda inputs: f(inputs, *rest), inputs, u)


def plain_values(program):
    plain = program.function(PLAIN)
    return [plain(*program.arguments(point, plain=True)) for point in (0, 1)]


def dtypes_of(tree):
    return [np.asarray(leaf).dtype for leaf in leaves(tree)]


class Comparison:
    """The engines, as methods in the order in which they run. `notes` counts what was and was not checked."""

    def __init__(self, program):
        self.program, self.notes = program, Counter()
        self.f, self.values = program.function(TRACKED), plain_values(program)
        generator, inputs = np.random.default_rng([program.seed, 1]), program.arguments(0)[0]

        def like(values):
            return [noise(generator, np.shape(value), np.result_type(value)) for value in values]

        self.u = outputs_of(*like(leaves(self.values[0])))
        self.pull = pulling(self.f, self.u)
        y, p, x = like(leaves(inputs))
        self.v = inputs_of(x, y, p)
        is_single = {"f", "F"} & {*program.dtypes} or "single" in program.source or "32" in program.scalar
        self.tolerance, self.precision = (_SINGLE, np.float32) if is_single else (_DOUBLE, np.float64)

    @cached_property
    def wobbles(self):
        unit = float(np.finfo(self.precision).eps)
        return [Wobble(self.program, point, self.u, self.v, unit) for point in (0, 1)]

    def wobble_of_pull(self, point):
        return self.wobbles[point].value, self.wobbles[point].gradient

    def agree(self, got, expected, wobble, dtypes=True):
        for n, (a, b) in enumerate(zip(leaves(got), leaves(expected), strict=True)):
            if not isinstance(a, np.ndarray | np.generic | float):
                raise WrongForm(f"leaf {n} is a {type(a).__name__}")
            a, b = np.asarray(a), np.asarray(b)
            if a.shape != b.shape or (dtypes and a.dtype != b.dtype):
                raise WrongForm(f"leaf {n} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}")
        self.close(oracle.flat(got), oracle.flat(expected), wobble)

    def close(self, a, b, wobble, slack=0.0):
        """`wobble()` gives how far rounding moves each number. It is asked only if some are too far apart."""
        gaps, size = abs(a - b), 1 + abs(b).max(initial=0)
        is_close = gaps <= self.tolerance * size + slack
        if is_close.all():
            return
        if not (is_close | (gaps <= _ROUNDINGS * oracle.flat(wobble()).real)).all():
            raise WrongNumbers(f"off by {gaps.max():.3g} among numbers up to {size:.3g}")
        self.notes[ILL_CONDITIONED] = 1

    def push(self, method):
        inputs, *rest = self.program.arguments(0)
        return ad.jvp(lambda inputs: self.f(inputs, *rest), inputs, self.v, method=method)

    def check(self, pull, points=(1, 0)):
        for point in points:
            arguments = self.program.arguments(point)
            self.agree(pull(*arguments), self.expected[point], partial(self.wobble_of_pull, point))
            if not np.array_equal(oracle.flat(arguments), oracle.flat(self.program.arguments(point))):
                raise WrongNumbers("an argument was changed")

    def reference(self):
        with native_sweep(False):
            self.expected = [self.pull(*self.program.arguments(point)) for point in (0, 1)]
        values = [value for value, _ in self.expected]
        if dtypes_of(values) != dtypes_of(self.values):
            # A documented limit: no tracked scalar is a Python complex, which would yield to float32.
            lines = tuple(_IMAGINARY_FIRST.sub(r"unyielding(\g<0>)", line) for line in self.program.lines)
            self.values = plain_values(replace(self.program, lines=lines))
            self.notes[WIDENED] = 1
        self.agree(values, self.values, lambda: [wobble.value for wobble in self.wobbles])

    def forward(self):
        value, self.tangent = self.push("forward")
        self.agree(value, self.values[0], lambda: self.wobbles[0].value)
        terms = oracle.flat(self.u).conj() * oracle.flat(self.tangent)
        pulled = oracle.flat(self.expected[0][1]).conj() * oracle.flat(self.v)

        def wobble():
            moves = oracle.flat([self.wobbles[0].tangent, self.wobbles[0].gradient])
            return abs(oracle.flat([self.u, self.v]) * moves).sum()

        self.close(terms.sum().real, pulled.sum().real, wobble, self.tolerance * abs(terms).max(initial=0))

    def finite_differences(self):
        if (found := oracle.slope(self.program, self.v)) is None:
            self.notes["the oracle could not judge"] += 1
            self.notes["passed finite_differences"] -= 1
        else:
            self.close(oracle.flat(self.tangent), found[0], lambda: self.wobbles[0].tangent, 10 * found[1])

    def double_backward(self):
        got, expected = self.push("double_backward"), (self.values[0], self.tangent)
        self.agree(got, expected, lambda: (self.wobbles[0].value, self.wobbles[0].tangent))

    def native(self):
        with native_sweep(True):
            self.check(self.pull, [0])

    def compiled_pass(self):
        with compiled_backward():
            self.check(self.pull, [0])

    def compiled_pass_reused(self):
        with compiled_backward():
            self.check(self.pull)

    def jit(self):
        self.compiled = Jitted(self.pull, captures=False)  # grad_of_jit and inner calls walk theirs
        self.check(self.compiled)
        report = self.compiled.report()
        if "eagerly" in report:
            self.notes["jit ran eagerly"] += 1
        else:
            self.notes[
                "jit replayed on fresh inputs" if " 1 recording" in report else "jit recorded again"
            ] += 1

    def tiles(self):
        with second_tier(), mock.patch.object(executable, "schedule", as_statements):
            self.check(self.compiled, [0])

    def vmap(self):
        # Stacking makes a Python float a float64, which no longer yields to float32.
        dtypes = not re.search(r"\bh\b", "\n".join(self.program.lines))
        points = [self.program.arguments(point) for point in (0, 1)]
        inputs, *rest = stacked(points)
        inputs["x"], axis = laid_out(inputs["x"], points[0][0]["x"]), 0
        if self.program.layout == "C" and not re.search(r"= x$", self.program.source, re.MULTILINE):
            axis = self.program.seed % inputs["x"].ndim  # which only `x` itself could tell
            inputs["x"] = np.moveaxis(inputs["x"], 0, axis).copy()
        items = 0, 1
        try:
            got = ad.vmap(self.pull, ({"x": axis, "rest": 0}, 0, 0, 0))(inputs, *rest)
        except BatchingError as error:
            is_plain = "Making a plain" in str(error) and _MAY_BE_PLAIN.search(self.program.source)
            if not (is_plain or _NEEDS_ONE_PATH.search(self.program.source)):
                raise
            self.notes["vmap refused by name, and mapped cotangents instead"] += 1
            got = ad.vmap(lambda u: pulling(self.f, u)(*self.program.arguments(0)))(stacked([self.u, self.u]))
            items = 0, 0
        expected = stacked([self.expected[point] for point in items])
        self.agree(got, expected, lambda: stacked([self.wobble_of_pull(point) for point in items]), dtypes)

    def grad_of_jit(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*from outside, and .* has a custom gradient", ad.EagerWarning)
            self.check(pulling(ad.jit(self.f), self.u))

    def kernels(self):
        with second_tier():
            self.check(ad.jit(self.pull), [1, 0, 1])


ENGINES = "reference forward finite_differences double_backward native compiled_pass jit vmap".split()
ONE_IN = {"tiles": 5, "compiled_pass_reused": 19, "grad_of_jit": 23, "kernels": 997}
"""The costly engines, which take only the seeds that these numbers divide."""


def engines_for(seed):
    return ENGINES + [engine for engine, period in ONE_IN.items() if seed % period == 0]


@contextmanager
def steadily():
    """A warning is a fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ad.IndependentOutputWarning)
        yield


def _refusal(program, error):
    """The documented limit that a program has met, if any."""
    has_plain = _MAY_BE_PLAIN.search(program.source)
    if isinstance(error, LostDerivativeError) and has_plain:
        return "refused: a tracked write into a plain array"
    is_recomputed = "recomputed" in " ".join([str(error), *getattr(error, "__notes__", ())])
    if is_recomputed and (has_plain or re.search(r"(?s)checkpoint.*\bk = ", program.source)):
        return "refused: a change to a plain array that a checkpoint captures"
    return None


def compare(program, engines=ENGINES):
    """Raise a `Fault`, or return a count of the engines that ran and of what they could not check."""
    with steadily():
        comparison = Comparison(program)
        for engine in engines:
            try:
                getattr(comparison, engine)()
            except Exception as error:
                if engine == "reference" and (refusal := _refusal(program, error)):
                    return Counter([refusal])
                raise Fault(engine, error) from error
    return comparison.notes + Counter(f"passed {engine}" for engine in engines)
