"""The native elementwise functions match NumPy at special values, and mpmath everywhere else."""

import ctypes
import inspect
import itertools
import math
import operator
import subprocess
import sys

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
from llvmlite import ir
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from autodiff.compiler.native.lane_functions import COSTLY, FUNCTIONS
from autodiff.compiler.native.lanes import WORD, load, loop, store, word
from autodiff.scipy.special.logarithms import expit_slope

WIDTHS = (1, 8)
REAL = np.dtype(float)


def arity(function):
    return len(inspect.signature(function).parameters)


def compile_all(functions, widths):
    """One module with a loop over arrays for each function and width, and a way to run them."""
    module = ir.Module()
    for (name, function), width in itertools.product(functions.items(), widths):
        native = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] * 5), f"{name}_by_{width}")
        builder = ir.IRBuilder(native.append_basic_block())
        count, *arrays = native.args
        with loop(builder, count) as index:
            target, *sources = [builder.add(array, builder.mul(index, word(8 * width))) for array in arrays]
            operands = [load(builder, source, REAL, width) for source in sources[: arity(function)]]
            store(function(*operands).as_real(), target, REAL)
        builder.ret_void()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
    machine = llvm.Target.from_default_triple().create_target_machine(**host, opt=1, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()

    def run(name, width, *operands):
        length = len(operands[0])
        vectors = math.ceil(length / width)
        arrays = np.ones((4, vectors * width))
        arrays[1 : 1 + len(operands), :length] = operands
        address = engine.get_function_address(f"{name}_by_{width}")
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address)(vectors, *[a.ctypes.data for a in arrays])
        return arrays[0, :length]

    return run


@pytest.fixture(scope="module")
def run():
    return compile_all(FUNCTIONS, WIDTHS)


NOT_IN_NUMPY = {
    "chain": lambda x, y: np.where(((x == 0) | (y == 0)) & np.isnan(x * y), 0.0, x * y),
    **dict.fromkeys(("gather", "scatter"), lambda x, distance: x),
    "assumption": np.copy,
    "length": np.sqrt,
    "root": lambda x: np.array([math.nan if -math.inf < v < 0 else math.pow(v, 0.5) for v in x]),
    "inverse_length": lambda x: np.where(x == 0, 0.0, 1 / x),
    "special_expit": special.expit,
    "special_log_expit": special.log_expit,
    "special_logit": special.logit,
    "special_xlogy": special.xlogy,
    "special_erf": special.erf,
    "special_erfc": special.erfc,
    "special_ndtr": special.ndtr,
    "tanh_slope": lambda x: (1 / np.cosh(x)) ** 2,
    "special_expit_slope": expit_slope,
}


def in_numpy(name, *operands):
    with np.errstate(all="ignore"):
        return np.asarray((NOT_IN_NUMPY.get(name) or getattr(np, name))(*operands), float)


# The last arguments before exp and cosh overflow or underflow, each with its neighbour beyond.
LIMITS = [709.782712893384, 710.4758600739439, 745.1332191019411]
EDGES = [0.0, 5e-324, 1e-310, sys.float_info.min, 1e-200, 0.5, 1.0, 2.0, 2.5, 3.0, 40.0, 800.0, 1e22]
EDGES += [*LIMITS, *np.nextafter(LIMITS, np.inf), sys.float_info.max, np.inf, np.nan]
SPECIAL = EDGES + [-x for x in EDGES]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_match_numpy(name, run):
    operands = [grid.ravel() for grid in np.meshgrid(*[SPECIAL] * arity(FUNCTIONS[name]))]
    expected = in_numpy(name, *operands)
    exact = ~np.isfinite(expected) | (expected == 0) | (operands[0] == 0) | ~np.isfinite(operands[0])
    signed = ~np.isnan(expected)
    if name in (
        "maximum",
        "minimum",
        "fmax",
        "fmin",
    ):  # NumPy picks 0 or -0 by the processor
        signed &= operands[0] != operands[1]
    for width in WIDTHS:
        result = run(name, width, *operands)
        assert_allclose(result, expected, rtol=1e-15 if name in COSTLY else 0, atol=0)
        assert_array_equal(np.signbit(result[signed]), np.signbit(expected[signed]))
        if len(operands) == 1:
            assert_array_equal(result[exact], expected[exact])


OURS = ("exp", "expm1", "log", "log1p", "sin", "cos", "sinh", "cosh", "tanh")
TRUE = {
    **{name: getattr(mpmath, name) for name in (*OURS, "tan", "log10", "hypot", "power", "sqrt")},
    **{name: getattr(mpmath, name.replace("arc", "a")) for name in FUNCTIONS if name.startswith("arc")},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "logaddexp": lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(-abs(x - y))),
    "special_expit": mpmath.sigmoid,
    "special_log_expit": lambda x: min(x, 0) - mpmath.log1p(mpmath.exp(-abs(x))),
    "special_logit": lambda p: mpmath.log(p / (1 - p)),
    "special_xlogy": lambda x, y: x * mpmath.log(y),
    "special_erf": mpmath.erf,
    "special_ndtr": lambda x: (
        mpmath.erfc(min(max(float(x) * -math.sqrt(0.5), -30), 30)) / 2
    ),  # as SciPy rounds
    "special_erfc": lambda x: mpmath.erfc(min(max(x, -30), 30)),  # beyond, it is 2 or 0 in float64
    "special_expit_slope": lambda x: (mpmath.sech(x / 2) / 2) ** 2,
    "tanh_slope": lambda x: mpmath.sech(x) ** 2,
    "deg2rad": mpmath.radians,
    "rad2deg": mpmath.degrees,
    "divide": operator.truediv,
}


def samples(rng, count):
    """Numbers of both signs and every size, with most of them where the formulas change."""
    sizes = [rng.uniform(0, top, count) for top in (0.7, 1.5, 4, 40, 746)]
    sizes += [10 ** rng.uniform(low, high, count) for low, high in ((-323, -300), (-20, 8), (-300, 308))]
    sizes += [rng.uniform(707, 712, count), 1 + rng.normal(size=count) * 10 ** rng.uniform(-16, -1, count)]
    return rng.permutation(np.concatenate(sizes) * rng.choice([-1, 1], count * len(sizes)))


def worst_ulps(name, run, *operands):
    finite = np.isfinite(in_numpy(name, *operands))
    operands = [x[finite] for x in operands]
    results = zip(*[run(name, width, *operands) for width in WIDTHS])
    with mpmath.workprec(100):
        truths = [TRUE[name](*map(mpmath.mpf, point)) for point in zip(*operands)]
        errors = [
            abs(float(x) - true) / math.ulp(true) for true, found in zip(truths, results) for x in found
        ]
    return np.max(np.array(errors, float))


@pytest.mark.parametrize("name", TRUE)
def test_samples_match_mpmath(name, run):
    rng = np.random.default_rng(0)
    operands = [samples(rng, 200 if name in OURS else 20) for _ in range(arity(FUNCTIONS[name]))]
    if name == "logaddexp":  # its two terms cancel where the result is near 0, as they do in NumPy
        operands[0] = abs(operands[0])
    if name == "special_expit":  # it gives 0 for a subnormal number, as SciPy's does
        operands[0] = np.maximum(operands[0], -LIMITS[0])
    assert worst_ulps(name, run, *operands) <= (2 if name in OURS else 4)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - COSTLY))
def test_plain_arithmetic_is_exactly_numpys(name, run):
    rng = np.random.default_rng(1)
    operands = [samples(rng, 20) for _ in range(arity(FUNCTIONS[name]))]
    for width in WIDTHS:
        assert_array_equal(run(name, width, *operands), in_numpy(name, *operands))


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_divisions_next_to_a_multiple(name, run):
    rng = np.random.default_rng(2)
    y = np.concatenate([rng.normal(size=300), [0.1, -0.1, 24.0, 2 * np.pi] * 25])
    multiples = y * np.rint(rng.normal(size=y.size) * 10 ** rng.uniform(0, 17, y.size))
    for x, width in itertools.product(
        [np.nextafter(multiples, to) for to in (-np.inf, multiples, np.inf)], WIDTHS
    ):
        assert_array_equal(run(name, width, x, y), in_numpy(name, x, y))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_next_to_multiples_of_a_right_angle(name, run):
    """Of all the multiples that are reduced without libm, these lie closest to a float64."""
    k = np.arange(1.0, 700_000)
    with mpmath.workprec(100):
        nearest = k * (np.pi / 2)
        closest = np.argsort(abs(np.sin(2 * nearest)) / k)[:200]
        angles = np.array([float(int(n) * mpmath.pi / 2) for n in (*k[:100], *k[closest])])
    assert worst_ulps(name, run, np.concatenate([angles, np.nextafter(angles, 0)])) <= 2


def test_powers_with_ordinary_exponents(run):
    rng = np.random.default_rng(3)
    x = np.concatenate([rng.uniform(0.5, 2, 1000), 10 ** rng.uniform(-9, 9, 1000)])
    assert worst_ulps("power", run, x, rng.uniform(-64, 64, 2000)) <= 2


def test_whole_powers_and_their_logarithms_are_exact(run):
    k = np.arange(23.0)
    for base in (2, 10):
        powers = np.array([float(base**n) for n in range(23)])
        assert_array_equal(run("power", 8, np.full(23, base), k), powers)
        assert_array_equal(run(f"log{base}", 8, powers), k)


@pytest.mark.parametrize("name", [*OURS, "log2", "log10", "special_erf", "special_erfc"])
def test_a_result_depends_on_neither_the_width_nor_the_other_lanes(name, run):
    x = samples(np.random.default_rng(2), 1000)
    assert_array_equal(run(name, 8, x), run(name, 1, x))


def test_every_costly_function_exists_and_is_checked_against_mpmath():
    assert COSTLY <= FUNCTIONS.keys() & TRUE.keys()


def test_the_table_is_imported_without_llvmlite():
    script = "import sys, autodiff.compiler.native.lane_functions; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
