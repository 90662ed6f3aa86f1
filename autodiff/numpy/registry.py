"""What becomes of a tracked value in each of NumPy's public functions and methods.

The classes are read from the tables that dispatch goes by, and the names here fill in what those
cannot tell. ``python -m autodiff.numpy.registry`` prints the tables of ``docs/numpy.md``.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import stride_tricks

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.numpy.conversion import AS_STRIDED
from autodiff.numpy.discrete import WITHOUT_DERIVATIVE
from autodiff.numpy.dispatch import find
from autodiff.numpy.unknown import REFUSALS


class Support(Enum):
    DIFFERENTIABLE = "Differentiable"
    FOLLOWED = "Followed, with no derivative"
    REFUSED = "Refused"
    NO_ARRAY = "Takes no array"


class Entry(NamedTuple):
    """One public name. Its `support` is None if nobody has decided on it."""

    owner: str
    name: str
    support: Support | None
    reason: str = ""


MODULES = {
    "numpy": np,
    "numpy.linalg": np.linalg,
    "numpy.fft": np.fft,
    "numpy.emath": np.emath,
    "numpy.lib.stride_tricks": stride_tricks,
}
UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")

# These take sizes, dtypes, text or settings, or do not look into the object that they are given.
_NO_ARRAY = """bartlett base_repr binary_repr blackman broadcast_shapes datetime_data diag_indices empty eye
    fftfreq fromfile fromfunction frompyfunc fromregex fromstring genfromtxt get_include get_printoptions
    getbufsize geterr geterrcall hamming hanning identity indices info isdtype isscalar issubdtype iterable
    load loadtxt mask_indices mintypecode ones printoptions promote_types rfftfreq set_printoptions setbufsize
    seterr seterrcall show show_config show_runtime test tri tril_indices triu_indices typename
    zeros""".split()

# Composites whose results are indices, counts, truths or blanks.
_FOLLOWED = """empty_like iscomplex iscomplexobj isreal isrealobj matrix_rank nanargmax nanargmin ndim
    ones_like result_type shape size zeros_like""".split()

_ALIASES: dict[str, Any] = {"row_stack": np.vstack, "trapz": np.trapezoid}  # NumPy hands these calls on

# The attributes of ndarray that have no function of the same name and class.
_ATTRIBUTES = {
    Support.DIFFERENTIABLE: "T base fill flat flatten item mT to_device tolist view".split(),
    Support.FOLLOWED: "device dtype flags itemsize nbytes setflags strides".split(),
}
_REFUSED_ATTRIBUTES = {
    "Bytes cannot hold a derivative. Use np.asarray(ad.stop_gradient(x)), or wrap foreign code in "
    "ad.primitive.": "byteswap ctypes data dump dumps tobytes tofile tostring".split(),
    "They reinterpret memory. Use x.real and x.imag.": ["getfield", "setfield"],
    "Views and tapes rely on the shape. Use np.resize or x.reshape.": ["resize"],
}


def classify(function: Any) -> Support | None:
    """The class of a function, a ufunc or a ufunc's method."""
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return classify(ufunc) if function.__name__ == "outer" or find(function) else None
    name = getattr(function, "__name__", "test")  # NumPy's test runners alone have no name
    implementation = find(_ALIASES.get(name, function))
    if function in REFUSALS or function is stride_tricks.as_strided:
        return Support.REFUSED
    if implementation is None:
        return Support.NO_ARRAY if name in _NO_ARRAY else None
    is_predicate = isinstance(implementation, Primitive) and not implementation.differentiable
    if is_predicate or function in WITHOUT_DERIVATIVE or name in _FOLLOWED:
        return Support.FOLLOWED
    return Support.DIFFERENTIABLE


def _functions() -> Iterator[Entry]:
    for owner, module in MODULES.items():
        for name in dir(module):
            member = None if name.startswith("_") else getattr(module, name)
            if callable(member) and not isinstance(member, type):
                reason = AS_STRIDED if member is stride_tricks.as_strided else REFUSALS.get(member, "")
                yield Entry(owner, name, classify(member), reason)


def _ufunc_methods() -> Iterator[Entry]:
    """The methods that NumPy lets each ufunc use."""
    for name in dir(np):
        ufunc = vars(np).get(name)
        if isinstance(ufunc, np.ufunc) and not ufunc.signature:
            allowed = {(2, 1): UFUNC_METHODS, (1, 1): ("at",), (2, 2): ("outer",)}
            for method in allowed.get((ufunc.nin, ufunc.nout), ()):
                support = classify(getattr(ufunc, method))
                yield Entry("ufunc", f"{name}.{method}", support, REFUSALS.get(ufunc, ""))


def _attribute(name: str) -> Entry:
    for reason, names in _REFUSED_ATTRIBUTES.items():
        if name in names:
            return Entry("ndarray", name, Support.REFUSED, reason)
    support = next((support for support, names in _ATTRIBUTES.items() if name in names), None)
    if support is None and name in vars(np):
        support = classify(getattr(np, name))
    return Entry("ndarray", name, support if hasattr(Node, name) else None)


def entries() -> list[Entry]:
    """Every public function of `MODULES`, every method of their ufuncs, and every attribute of ndarray."""
    # NumPy 2.1 lists the attributes that it has removed, and raises when one is read.
    names = [name for name in dir(np.ndarray) if not name.startswith("_") and hasattr(np.eye(2), name)]
    attributes = [_attribute(name) for name in names]
    return [*_functions(), *_ufunc_methods(), *attributes]


def markdown() -> str:
    """The registry as a table for each owner. A ufunc's methods share its class, and are not listed."""
    groups: dict[str, dict[tuple, list[str]]] = defaultdict(lambda: defaultdict(list))
    for support in Support:
        for entry in entries():
            if entry.support is support and entry.owner != "ufunc":
                groups[entry.owner][support, entry.reason].append(f"`{entry.name}`")
    lines = []
    for owner in (*MODULES, "ndarray"):
        lines += [f"### `{owner}`", "", "| Class | Names |", "|---|---|"]
        for (support, reason), names in groups[owner].items():
            lines.append(f"| {support.value} | {', '.join(names)}{reason and '. '}{reason} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown(), end="")
