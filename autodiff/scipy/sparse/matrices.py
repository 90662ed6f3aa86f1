"""Subclasses of SciPy's sparse arrays and matrices. They are SciPy's own until they meet a tracked value."""

import inspect
from collections.abc import Sequence
from functools import partial, wraps
from typing import Any
from weakref import WeakValueDictionary, finalize, ref

import numpy as np
from scipy import sparse

from autodiff.core.blocks import setting
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import resumed
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.mutation import export
from autodiff.numpy.views import waiting
from autodiff.scipy.sparse.labels import (
    CLASSES,
    Matrix,
    constant,
    has_outlived,
    is_tracked,
    moved,
    replace_contents,
    scipy_class,
    with_state,
    within_rule,
)
from autodiff.scipy.sparse.operations import RULES, operand, plain, unsupported, with_plain_options
from autodiff.scipy.sparse.zeros import drop_zeros
from autodiff.staging.adapt.replacements import replaces
from autodiff.transforms.arguments import Function

_INTEGERS = {int, np.int32, np.int64}

_originals: WeakValueDictionary[int, Matrix] = WeakValueDictionary()
"""The matrices that have been converted, by the id of the state that they share with ours."""

_STORAGE = ("data", "indices", "indptr", "coords")


def convert(matrix: Any) -> Any:
    """One of our matrices, in the format of this one of SciPy's and sharing its arrays.

    Anything else comes back as it is.

    Examples
    --------
    >>> import autodiff as ad
    >>> a = convert(sparse.csr_array([[1.0, 2.0]]))
    >>> ad.grad(lambda x: (a @ x)[0])(np.ones(2))
    array([1., 2.])
    """
    if not sparse.issparse(matrix) or not getattr(matrix, "is_convertible", True):
        return matrix
    _originals[id(vars(matrix))] = matrix
    return with_state(CLASSES[scipy_class(matrix)], vars(matrix))  # a change to either shows in both


def _prepared(value: Any) -> Any:
    """An argument as a rule takes it. A matrix that has outlived its differentiation is plain again."""
    if type(value) in (list, tuple) and value and not np.isscalar(value[0]):
        return type(value)(map(_prepared, value))
    if not sparse.issparse(value) or not is_tracked([value]):
        return value
    return replace_contents(value, plain(value, "A sparse matrix")) if has_outlived(value) else value


def _drops_zeros(name: str, args: Sequence[Any]) -> bool:
    """Whether SciPy's result of this call would hold no zeros."""
    if name in ("eliminate_zeros", "diags", "diags_array", "spdiags"):
        return True
    is_method = name not in ("__init__", "bmat", "block_array", "block_diag", "hstack", "vstack", "kron")
    operands = args[name == "__init__" :]
    matrices = [x for x in operands if sparse.issparse(x)]
    if is_method and len(matrices) > 1 and name != "__setitem__":
        return True
    if name == "__init__" and operands and not matrices and type(operands[0]) is not tuple:
        return True
    return any(x.format in ("dia", "lil", "dok") or "_has_spare_zeros" in vars(x) for x in matrices)


def _storage(name: str) -> property:
    """One of the arrays of a matrix, as SciPy would have it."""

    def get(matrix: Matrix) -> Any:
        if "_has_spare_zeros" in vars(matrix) and not within_rule.get() and is_tracked([_prepared(matrix)]):
            with resumed(waiting()):
                if not isinstance(settle(vars(matrix)["data"]), Node):  # for now, so nothing may be dropped
                    return getattr(plain(matrix, name), name)
                del matrix._has_spare_zeros
                drop_zeros(matrix)
        if name not in vars(matrix):
            raise AttributeError(name)
        return vars(matrix)[name]

    return property(get, lambda matrix, value: matrix.__dict__.update({name: value}))


def with_rule(theirs: Function, rule: Function | None, module: str = __package__) -> Function:
    """One of SciPy's functions or methods, which turns to ``rule(theirs, ...)`` for tracked values."""

    called = theirs.__name__
    bound_rule = rule and partial(rule, theirs)  # `adapt` swaps `theirs` here, but a rule needs the original

    @wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(_prepared, args)), {name: _prepared(x) for name, x in kwargs.items()}
        if not is_tracked((*args, *kwargs.values())):
            result = with_plain_options(theirs, args, kwargs)()
            return convert(result) if type(result) in CLASSES else result
        if bound_rule is None:
            raise unsupported(theirs.__name__)
        state = vars(args[0]) if args and sparse.issparse(args[0]) else {}
        drops_zeros = _drops_zeros(called, args)
        with setting(within_rule, True):
            result = bound_rule(*map(convert, args), **{name: convert(x) for name, x in kwargs.items()})
        made = args[0] if result is None else result
        if drops_zeros and getattr(made, "format", None) in ("coo", "csc", "csr"):
            made._has_spare_zeros = True
        # SciPy's own class cannot serve a matrix that has had tracked values written to it.
        if type(original := _originals.get(id(state))) in CLASSES and is_tracked([original]):
            original.__class__ = CLASSES[type(original)]  # type: ignore[index]
        return result

    call.__doc__ = f"SciPy's `{called}`, for entries that may be tracked."
    call.__module__ = module  # where pickle looks it up
    return call


def _construct(
    theirs: Function,
    a: Matrix,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    **options: Any,
) -> None:
    kind, options = scipy_class(a), options | {"shape": constant(shape)}
    if type(arg1) is not tuple:
        replace_contents(
            a, moved(partial(kind, **options), operand(arg1), dtype=dtype, sums=a.format != "coo")
        )
        return
    if not is_tracked(arg1[:1]) or (np.isscalar(arg1[0]) and a.format != "dia"):
        replace_contents(a, kind(constant(arg1), dtype=dtype, copy=copy, **options))
        return
    data, places = as_array(arg1[0]), constant(arg1[1:])
    if len(arg1) == 2 and a.format in ("csr", "csc", "bsr"):  # these sum repeated entries at once
        stored = CLASSES[scipy_class(a, "coo")](arg1, shape, dtype)
        replace_contents(a, moved(partial(kind, **options), stored))
        return
    replace_contents(
        a, moved(lambda labels: kind((labels, *places), copy=copy, **options), data, dtype=dtype)
    )
    if not copy and (a.data.shape, a.dtype) == (data.shape, data.dtype):
        a.data = data


def _make(kind: type, /, *args: Any, **kwargs: Any) -> Matrix:
    """What adapted code calls for one of SciPy's classes. The matrix is ours only if it has to be."""
    if is_tracked((*args, *kwargs.values())):
        return CLASSES[kind](*args, **kwargs)
    if not (args and type(args[0]) is tuple and isinstance(buffer := args[0][0], Node) and buffer.ndim):
        return with_plain_options(kind, args, kwargs)()
    data = np.array(settle(buffer))
    matrix = with_plain_options(kind, ((data, *args[0][1:]), *args[1:]), kwargs)()
    if matrix.data.shape == data.shape and np.may_share_memory(matrix.data, data):
        # SciPy's matrix shares the memory of its data, so it must follow what is written there later.
        reference = ref(matrix)
        token = export(buffer, np.zeros(0), lambda *_: _adopt(reference(), buffer))
        finalize(matrix, id, token)
    return matrix


def _adopt(matrix: Matrix, data: Node) -> None:
    matrix.__dict__.update(data=data, _is_tracked=True)
    matrix.__class__ = CLASSES[scipy_class(matrix)]


class _Rows:
    """The `data` of a tracked LIL matrix. A row can be read, or replaced whole."""

    def __init__(self, matrix: Matrix) -> None:
        self.labels, self.ledger, self.dtype = matrix._labels.data, matrix._ledger, matrix.dtype

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Array, ...]:
        return tuple(self.ledger.read(self.labels[row], self.dtype))

    def __setitem__(self, row: int, values: Any) -> None:
        self.labels[row] = self.ledger.add(as_array(values).astype(self.dtype)).tolist()


def _count(matrix: Matrix, axis: int | None = None) -> Any:
    return scipy_class(matrix)._getnnz(vars(matrix).get("_labels", matrix), axis)  # type: ignore[attr-defined]


def _missing(matrix: Matrix, name: str) -> Any:
    if name == "data" and "_ledger" in vars(matrix) and matrix.format == "lil":
        return _Rows(matrix)
    raise AttributeError(f"{type(matrix).__name__!r} object has no attribute {name!r}")


def _with_shortcut(general: Function) -> Function:
    """`__getitem__` or `__setitem__`, which goes straight to the ledger in each step of an assembly loop."""

    def method(matrix: Matrix, key: Any, *value: Array) -> Any:
        ledger = vars(matrix).get("_ledger")
        is_element = type(key) is tuple and len(key) == 2 and {*map(type, key)} <= _INTEGERS
        if ledger is None or not is_element or (value and getattr(value[0], "shape", None) != ()):
            return general(matrix, key, *value)
        if not value:
            return ledger.read(matrix._labels[key], matrix.dtype)
        matrix._labels[key] = ledger.add(
            value[0].astype(matrix.dtype) if value[0].dtype != matrix.dtype else value[0]
        )

    return method


def _call_method(name: str, matrix: Matrix, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(CLASSES[scipy_class(matrix)], name)(convert(matrix), *args, **kwargs)


def _subclass(base: type) -> type:
    members: dict[str, Any] = {"__module__": __package__, "is_convertible": False}
    if issubclass(base, dict | sparse.lil_array | sparse.lil_matrix):
        members |= {"_getnnz": _count, "__getattr__": _missing}
    else:
        members |= {name: _storage(name) for name in _STORAGE}
        members["dtype"] = property(lambda matrix: vars(matrix)["data"].dtype, base.dtype.fset)  # type: ignore[attr-defined]
    for name in dir(base):
        theirs = inspect.getattr_static(base, name)
        if inspect.isfunction(theirs) and (not name.startswith("_") or name in (*RULES, "__init__")):
            members[name] = with_rule(theirs, _construct if name == "__init__" else RULES.get(name))
            if name != "__init__":  # adapted code reaches an operator through the class
                replaces(theirs)(partial(_call_method, name))
    if "_getnnz" in members:
        members |= {name: _with_shortcut(members[name]) for name in ("__getitem__", "__setitem__")}
    replaces(base, callbacks=("",))(partial(_make, base))  # which so gets the calls with new arrays too
    return type(base.__name__, (base,), members)


CLASSES |= {
    base: _subclass(base)
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for base in (getattr(sparse, f"{layout}_array"), getattr(sparse, f"{layout}_matrix"))
}
