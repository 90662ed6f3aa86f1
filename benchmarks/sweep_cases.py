"""One call for each differentiable function of the registry.

A line is a call, in which `f` is the function, and then the functions that take it. The first letter
of `x`, `m`, `p` and so on that a call names is the array that is differentiated; see `arrays`.
"""

from functools import reduce

import numpy as np

from autodiff.numpy.registry import Support, entries

_CALLS = """
f(x + 1): arccosh acosh
f(x): angle around array asanyarray asarray asarray_chkfinite ascontiguousarray atleast_1d atleast_2d
f(x): atleast_3d average copy cumsum cumulative_sum diff ediff1d fix flip gradient i0 max amax min amin mean
f(x): median nan_to_num nancumsum nanmax nanmean nanmedian nanmin nanstd nansum nanvar ptp ravel real
f(x): real_if_close require round sinc sort sort_complex squeeze std sum trapezoid trapz trim_zeros unique
f(x): unique_all unique_counts unique_inverse unique_values unwrap var polyder polyint histogram_bin_edges
f(x): linalg.norm linalg.vector_norm emath.sqrt emath.log emath.log2 emath.log10 emath.arcsin emath.arccos
f(x): emath.arctanh fft.fft fft.ifft fft.rfft fft.fftshift fft.ifftshift
f(x): add.reduce add.accumulate maximum.reduce maximum.accumulate logaddexp.reduce logaddexp.accumulate
f(x[: len(x) // 2 + 1]): fft.irfft fft.hfft
f(x): fft.ihfft
f(x * 1j): imag
f(u): prod cumprod cumulative_prod nanprod nancumprod multiply.reduce multiply.accumulate
f(x, y): append dot inner vdot vecdot linalg.vecdot polyadd polysub union1d setdiff1d setxor1d emath.power
f(x, y): emath.logn
f(x, x[::2]): intersect1d
f(x, k % 3): ldexp
f([x, y]): block column_stack concat concatenate dstack hstack row_stack stack vstack
f(m): asfortranarray diag diagonal fliplr flipud matrix_transpose permute_dims rot90 trace transpose tril triu
f(m): unstack cov corrcoef linalg.diagonal linalg.trace linalg.matrix_transpose fft.fft2 fft.fftn fft.ifft2
f(m): fft.ifftn fft.irfft2 fft.irfftn fft.rfft2 fft.rfftn linalg.matrix_norm
f(m, 0, 1): moveaxis swapaxes
f(m, 1): expand_dims rollaxis roll
f(m, 2): array_split split hsplit vsplit
f(m[None], 2): dsplit
f(m, -1): reshape
f(m, 2): pad
f(x, 2): repeat tile delete partition lib.stride_tricks.sliding_window_view
f(x, 2, 0.5): insert
f(x, len(x) + 3): resize
f(x, (2, len(x))): broadcast_to
f(x, y[:1]): broadcast_arrays
f(x, float): astype
f(iter(v), float): fromiter
f(x, 0.3, 0.7): clip
f(x, 0.3): quantile nanquantile percentile nanpercentile
f(x, k): take
f(x, k, 0): take_along_axis
f(y > 0.5, x): compress extract
f(y > 0.5, x, y): where
f([y > 0.5], [x]): select
f(k % 2, [x, y]): choose
f(x, [y > 0.5], [np.sin, np.cos]): piecewise
f(np.sum, 1, m): apply_along_axis
f(np.sum, m, [0]): apply_over_axes
f(len(y), v[0]): full kaiser
f(y, v[0]): full_like
f(v[0], v[0] + len(y) - 0.5): arange
f(v[0], 2.0, len(y)): linspace logspace geomspace
f(v): diagflat vander
f(v, v): outer linalg.outer kron meshgrid add.outer multiply.outer
f(p, p[::-1] ** 2): cross linalg.cross
f(x, y[:9]): convolve correlate polymul
f(y[:5], x): polyval
f(y, x, 3): polyfit
f(v, [1.0, 0.5]): polydiv
f(v[:30]): poly roots
f(y, np.linspace(0, 1, len(y)), x): interp
f(k, x): bincount
f(y, weights=x): histogram
f(y, y[::-1], weights=x): histogram2d
f([y, y[::-1]], weights=x): histogramdd
f(a, b): matmul linalg.matmul tensordot linalg.tensordot linalg.solve linalg.lstsq
f(m, y[: len(m)]): matvec
f(y[: len(m)], m): vecmat
f("ij,jk", a, b): einsum
f([a, b, b]): linalg.multi_dot
f(a): linalg.cholesky linalg.cond linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv
f(a): linalg.pinv linalg.qr linalg.slogdet linalg.svd linalg.svdvals
f(a, 5): linalg.matrix_power
f(a, 1): linalg.tensorinv
f(a, b[0]): linalg.tensorsolve
f(x, np.arange(0, len(x), 4)): add.reduceat
(w := x * 1, f(w, k, x))[0]: put add.at maximum.at
(w := x * 1, f(w, k, x, 0))[0]: put_along_axis
(w := x * 1, f(w, y > 0.5, x[::-1]))[0]: place putmask
(w := x * 1, f(w, x[::-1], where=y > 0.5))[0]: copyto
(w := m * 1, f(w, 0.0))[0]: fill_diagonal
"""
_TRACKED = "xumapv"


def arrays(side, order):
    """Vectors `x`, `y`, `u` (near 1) and `k` (indices) of `side` squared elements, a matrix `m` and points
    `p` of as many, a short vector `v`, and matrices `a` (positive definite) and `b` of the given order."""
    generator, size = np.random.default_rng(0), side * side
    x, y = generator.uniform(0.1, 0.9, (2, size))
    b = generator.standard_normal((order, order)) / order**0.5
    made = {"x": x, "y": y, "u": 1 + (x - 0.5) / side, "k": generator.integers(size, size=size)}
    made |= {"m": x.reshape(side, side), "p": x[: size // 3 * 3].reshape(-1, 3), "v": x[:side]}
    made |= {"a": b @ b.T / 4 + 0.8 * np.eye(order), "b": b}
    made = {name: array.copy() for name, array in made.items()}
    for array in made.values():
        array.flags.writeable = False  # so that no tape takes a snapshot
    return made


def calls():
    """The call for each name. A function of the registry that has none gets None."""
    found = {}
    for entry in entries():
        if entry.support is Support.DIFFERENTIABLE and entry.owner.startswith("numpy"):
            name = f"{entry.owner}.{entry.name}".removeprefix("numpy.")
            found[name] = {1: "f(x)", 2: "f(x, y)"}.get(getattr(lookup(np, name), "nin", None))
    for line in _CALLS.strip().splitlines():
        call, names = line.rsplit(": ", 1)
        found |= {name: call for name in names.split() if lookup(np, name)}
    return found


def lookup(module, name):
    """The function with this dotted name, or None."""
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def loss(module, name, call, data):
    """The sum of a call's floating-point results as a function of one array, and that array."""
    code = compile(call, name, "eval")
    tracked = next(letter for letter in code.co_names if letter in _TRACKED)
    scope = data | {"f": lookup(module, name), "np": module}

    def total(value):
        result = eval(code, scope | {tracked: value})
        parts = result if isinstance(result, (tuple, list)) else [result]
        sums = [module.sum(part) for part in parts if not isinstance(part, list)]
        return sum(module.real(part) for part in sums if part.dtype.kind in "fc")

    return total, data[tracked]
