"""What `fixed_point` and `root` share: search on plain values, then attach the derivative to the result."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.progenitor import Bearing, active, following, paused
from autodiff.core.semantics import in_force, using
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.methods.callbacks import CompiledFunction, NotCompilableError
from autodiff.methods.implicit.equations import Equations
from autodiff.methods.implicit.layout import Layout
from autodiff.methods.implicit.plain import Opaque, unobserved
from autodiff.methods.implicit.rules import solution
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.conversion import holds_nodes
from autodiff.primitives.batch import Batch, BatchingError
from autodiff.reflection.closures import Closure
from autodiff.transforms.arguments import Function
from autodiff.transforms.boundary import release

Native = tuple[CompiledFunction, np.ndarray]
"""A function that native code can call, and its point at the guess."""

_search = Opaque(lambda *operands, run: run(*operands), "search")
"""The search as one step with no derivative, which `jit` repeats in each replay and `vmap` for each item."""


def _refuse_closure() -> NoReturn:
    """`jit` answers this by running eagerly, so only the user of `vmap` sees it."""
    raise BatchingError(
        "Under vmap, a step or residual captures a value that differs between items, and also branches on "
        f"its arguments or takes a shape from them ({user_line()}).\nPass that value among the parameters."
    )


class Problem:
    """One call of `fixed_point` or `root`.

    Attributes
    ----------
    state, result : the layouts of the unknowns and of what the function returns
    """

    name: str
    what: str
    _paths: CompiledFunction | None = None
    _is_unfit = False
    is_repeatable = True
    """Whether the search depends on nothing but the function, the guess and the parameters."""

    def __init__(self, function: Function, tolerance: float | None, limit: int | None) -> None:
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < 1):
            raise ValueError(f"tolerance is relative and must lie between 0 and 1, but it is {tolerance!r}.")
        if limit is not None and not (isinstance(limit, Integral) and limit > 0):
            raise ValueError(f"max_iterations must be a positive integer, but it is {limit!r}.")
        self.function, self.tolerance, self.limit, self.semantics = function, tolerance, limit, in_force()

    def lay_out(self, guess: Layout, out: Any) -> tuple[Layout, Layout]:
        """`state` and `result`, given what the function returns at the guess."""
        raise NotImplementedError

    def residual(self, x: Array, out: Array) -> Array:
        """What is zero at a solution, from the vectors of the unknowns and of the function's result."""
        raise NotImplementedError

    def search(self, function: Function, guess: np.ndarray, params: Sequence[Any]) -> np.ndarray:
        """The solution's vector, from plain values."""
        raise NotImplementedError

    def search_vectors(self, function: Function, guess: np.ndarray, native: Native | None) -> np.ndarray:
        """The same under `jit`, for a function of vectors."""
        raise NotImplementedError

    def solve(self, guess: Any, params: Sequence[Any]) -> Any:
        """The solution, followed by whoever follows what it depends on."""
        outer = following()
        if any(isinstance(progenitor, (Batch, Trace)) for progenitor in outer):
            with paused(p for p in outer if p.differentiates and not isinstance(p, Equations)):
                x = self._search_as_primitive(guess, params, any(isinstance(p, Trace) for p in outer))
        else:
            with unobserved():
                start, operands = self._prepare(guess, params)
                x = self._run(self.function, start, operands)
        # A Program may be differentiated after it is recorded.
        if any(progenitor.differentiates or isinstance(progenitor, Trace) for progenitor in outer):
            x = self._attach(x, params)
        return map_leaves(lambda leaf: as_buffer(release(settle(leaf))), self.state.unpack(x))

    def _prepare(self, guess: Any, params: Sequence[Any]) -> tuple[Array, list[Array]]:
        """Learn the layouts. Return the guess's vector, and the leaves of the parameters that may change."""
        leaves, self._structure = flatten(tuple(params))
        self._places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, (Node, Variable))]
        operands = [snapshot(settle(leaves[k])) for k in self._places]
        places = set(self._places)
        self._leaves = [None if k in places else snapshot(leaf) for k, leaf in enumerate(leaves)]
        layout = Layout.of(guess, "The guess")
        if not layout.size:
            raise ValueError(f"The guess of {self.name} has no number in it ({user_line()}).")
        with np.errstate(all="ignore"):
            x = map_leaves(as_buffer, layout.unpack(layout.pack(guess, "The guess")))
            out = self.function(x, *self._params(operands))
        self.state, self.result = self.lay_out(layout, out)
        self.eps = max(self.state.eps, self.result.eps)
        return self.state.pack(guess, "The guess"), operands

    def _params(self, operands: Sequence[Array]) -> tuple:
        leaves = list(self._leaves)
        for place, operand in zip(self._places, operands, strict=True):
            leaves[place] = release(operand)
        return self._structure.unflatten(leaves)

    def _evaluate(self, x: Array, params: Sequence[Any]) -> Array:
        return self.result.pack(self.function(self.state.unpack(x), *params), self.what)

    def _run(self, function: Function, start: Array, operands: Sequence[Array]) -> np.ndarray:
        return self.search(function, primal(start), self._params([primal(x) for x in operands]))

    def _search_as_primitive(self, guess: Any, params: Sequence[Any], is_traced: bool) -> Array:
        """A closure holds the values of one `jit` call or of all items, so its recording stands in."""
        start, operands = self._prepare(guess, params)
        equations, captured, count = Equations(), None, len(operands)
        with suppress(LostDerivativeError), np.errstate(all="ignore"):
            captured = equations.record(
                lambda x, *xs: self._evaluate(x, self._params(xs)), [start, *operands]
            )
        is_general = captured is not None and equations.is_general
        # A function that branches gets a Program for each way, and its captured values from its closure.
        closure = Closure(self.function) if is_traced and self.is_repeatable and not is_general else None
        if not ((is_general or closure) and self.is_repeatable):
            for progenitor in active():
                progenitor.notice(f"plain values in the search of {self.name}", Bearing.REPLAY)
        captured = closure.take_values() if closure else captured if captured and is_general else []
        equations.insist_on_shapes(_refuse_closure)

        def run(start: np.ndarray, *values: Array) -> np.ndarray:
            def recorded(x: Any, *params: Any) -> Any:
                leaves = flatten(params)[0]
                inputs = [self.state.pack(x, "The state"), *[leaves[k] for k in self._places]]
                return self.result.unpack(equations(*inputs, *values[count:]))

            with unobserved(), using(self.semantics):
                if closure:
                    with closure.as_it_was():
                        return self._search_compiled(partial(self._holding, closure), None, start, values)
                if is_traced and is_general and self.is_repeatable and not active():
                    return self._search_compiled(
                        equations, equations.bound(Equations.__call__), start, values
                    )
                return self._run(recorded if len(values) > count else self.function, start, values[:count])

        return _search(start, *operands, *captured, run=run)

    def _holding(self, closure: Closure, x: Array, *values: Array) -> Array:
        count = len(self._places)
        with closure.holding(values[count:]) as function:
            return self.result.pack(function(self.state.unpack(x), *self._params(values[:count])), self.what)

    def _search_compiled(
        self, function: Function, whole: Function | None, guess: np.ndarray, values: Sequence[Array]
    ) -> np.ndarray:
        """A search on ``function(x, *values)``, which `whole` is a compiled form of, if there is one."""
        is_real = guess.dtype == np.float64 and all(space_of(x).inexact for x in values)
        if self._paths is None and is_real and not self._is_unfit:
            self._paths = CompiledFunction(function, guess.size, values)
        with suppress(NotCompilableError):
            if paths := self._paths:
                point = paths.point(values)
                point[: guess.size] = guess
                rest = point[guess.size :]
                on_vectors = (lambda x: whole(x, *values)) if whole else lambda x: paths(np.append(x, rest))
                return self.search_vectors(on_vectors, guess, (paths, point))
        self._paths, self._is_unfit = None, True
        return self.search_vectors(lambda x: (whole or function)(x, *values), guess, None)

    def _attach(self, x: Array, params: Sequence[Any]) -> Array:
        equations = Equations()
        try:
            captured = equations.record(lambda x: self.residual(x, self._evaluate(x, params)), [x])
        except LostDerivativeError:
            if isinstance(self._evaluate(x, params), Node):
                raise
            return x  # it cannot be tracked, but then it depends on nothing that is
        return solution(x, *captured, equations=equations, eps=self.eps) if captured else x

    def plain(self, function: Function) -> Callable[..., Any]:
        """`function`, for a solver: it returns plain values, unless the solver itself differentiates it."""

        def call(*args: Any) -> Any:
            out = function(*args)
            if issubclass(type(out), (float, np.generic)):
                return out
            leaves, structure = flatten(out)
            return structure.unflatten([self._lowered(leaf) for leaf in leaves])

        return call

    def _lowered(self, leaf: Any) -> Any:
        if not holds_nodes([leaf]):
            return leaf
        leaf = settle(leaf)
        if isinstance(leaf, Node) and isinstance(leaf.progenitor, Batch):
            _refuse_closure()
        return release(leaf)
