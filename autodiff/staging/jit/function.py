"""The compiled function: it finds the Program that fits a call, or records one, or runs eagerly.

`_dispatch` is the plain way. Before it, `__call__` tries two quicker ones to the same result: the replay that
`direct` generated for the last call, and then the latest path under the call's `quick_key`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import update_wrapper
from inspect import unwrap
from numbers import Real
from os.path import basename
from traceback import walk_tb
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.settings import numba_enabled
from autodiff.core.blocks import setting
from autodiff.core.errors import is_library_frame, place_of, warn
from autodiff.core.progenitor import active
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.spaces import space_of
from autodiff.core.updates import locked, new_lock
from autodiff.fastpath.policy import NEW_PATH, NEW_SIGNATURE, OBSTACLE, RecordingPolicy
from autodiff.reflection.captures import ONLY_THIS_CALL
from autodiff.staging.adapt.calls import ADAPTING, hooked, hooks_in_force, offering_loops
from autodiff.staging.adapt.new_arrays import NewArrays, new_arrays
from autodiff.staging.jit.direct import MISS, direct_replay
from autodiff.staging.jit.entry import Entry
from autodiff.staging.jit.signature import Signature, check_static, quick_key, static_places
from autodiff.transforms.arguments import Argnums, Function, check_function, name_of
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.transformed import taken_name

if TYPE_CHECKING:
    from autodiff.staging.jit.recording import Path
    from autodiff.staging.loops.session import Loops

MOST_SIGNATURES, MOST_PATHS, MOST_BYTES = 64, 8, 2**30
"""How many recordings a function keeps, and how much memory they may hold beside the latest."""

_STEADY_PATHS = 3  # a function that needs more has its branches compiled with both arms
_MOST_ATTEMPTS = 100  # at one recording, each of which finds something more that the call changes


class EagerWarning(UserWarning):
    """A call of a compiled function ran as ordinary Python. Its result is the same."""


class _Eager(NamedTuple):
    """In place of a result: run the function as it is, and say why.

    After an exception in a recording there is nothing to say, unless the eager call then succeeds.
    """

    reason: str | None = None
    after_error: bool = False


class Jitted:
    """A function that `jit` compiles. See there."""

    def __init__(
        self,
        f: Function,
        static_argnums: Sequence[int | str] = (),
        captures: bool = True,
        max_memory: int | None = None,
    ) -> None:
        update_wrapper(self, f, updated=())
        self.__name__ = f"jit({name_of(f)})"
        self._f, self._static, self._has_captures = f, tuple(static_argnums), captures
        self._adapted = hooked(f) if captures else f
        self._entries: dict[tuple, Entry] = {}
        self._shortcuts: dict[tuple | None, Entry] = {}  # the same, for calls with only arrays and floats
        self._direct: Callable[[tuple], Any] | None = None  # the quickest way, for calls like the last
        self._policy = RecordingPolicy()
        self._recordings, self._has_warned = 0, not captures
        self._new_arrays = NewArrays()
        self._lock, self._updates = new_lock(), 0
        self._notes: dict[str, None] = {}
        self._max_memory = max_memory
        self._loops: Loops | None = None
        self.on_record: Callable[[str], None] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        policy, direct = self._policy, self._direct
        if direct and not (kwargs or active() or may_differ() or monitor.get() or floating_errors_raise()):
            if (result := direct(args)) is not MISS:
                policy.debt -= policy.hit
                return result
            self._direct = None
        if current := monitor.get():
            return current.run_compiled(
                self._adapted, args, kwargs, static_places(self._f, args, kwargs, self._static)
            )
        static = static_places(self._f, args, kwargs, self._static) if self._static else ()
        if policy.eager_calls and policy.is_resting():
            return self._run_eagerly(_Eager(policy.reason), args, kwargs)
        if floating_errors_raise():
            return self._run_eagerly(_Eager("np.errstate makes floating-point errors raise"), args, kwargs)
        shortcut = tried = None
        if not (kwargs or self._static or active() or may_differ()):
            shortcut = quick_key(args)
            entry = self._shortcuts.get(shortcut)
            for path in entry.paths[:1] if entry else ():
                if not (path.is_pure and path.is_current()):
                    break
                try:
                    outputs = path.executable(args)
                except Exception:
                    tried = path  # go on outside the handler, or the function's exception would chain to this
                else:
                    policy.debt -= policy.hit
                    if path.direct is None and path.executable.is_promoted:
                        path.direct = direct_replay(path, args)
                    self._direct = path.direct
                    return path.result(outputs)
        result = self._dispatch(args, kwargs, static, shortcut, tried)
        return self._run_eagerly(result, args, kwargs) if type(result) is _Eager else result

    def _run_eagerly(self, eager: _Eager, args: tuple, kwargs: dict[str, Any]) -> Any:
        if not eager.after_error:
            self._warn(eager.reason)
        if hooks_in_force.get() is not ADAPTING:  # it is part of an outer recording
            return self._adapted(*args, **kwargs)
        is_inner = offering_loops.get() is not None and self._max_memory is None
        with (
            nullcontext() if is_inner else self._compiling_loops(False),
            setting(new_arrays, self._new_arrays),
        ):
            result = self._adapted(*args, **kwargs)
        self._warn(eager.reason)
        return result

    def _compiling_loops(self, is_recording: bool) -> AbstractContextManager:
        if not (self._has_captures and numba_enabled()):
            return nullcontext()
        from autodiff.staging.jit.loops import Loops, compiling_loops

        self._loops = self._loops or Loops(self._max_memory)
        return compiling_loops(self._loops, is_recording)

    def _warn(self, reason: str | None) -> None:
        if reason and reason != ONLY_THIS_CALL and not self._has_warned and hooks_in_force.get() is ADAPTING:
            self._has_warned = True
            code = getattr(unwrap(self._f), "__code__", None)
            if code and ", line " not in reason:
                reason += f" (the function at {basename(code.co_filename)}, line {code.co_firstlineno})"
            warn(
                f"{self.__name__} runs without compiling, because {reason}.\n"
                "The result is the same, but it takes longer. Its report() says more.",
                EagerWarning,
            )

    def _dispatch(
        self,
        args: tuple,
        kwargs: dict[str, Any],
        static: Collection[int | str],
        shortcut: tuple | None,
        tried: "Path | None",
    ) -> Any:
        """Replay or record, or return an `_Eager`. The path `tried` is known not to fit."""
        stack = active()
        if not numba_enabled():
            self._note("It runs eagerly, because numba is disabled.")
            return _Eager()
        if not all(progenitor.takes_programs for progenitor in stack):
            return _Eager()  # it is part of an outer recording or batch
        if stack and in_force():
            return self._hidden("rules or conventions are changed")
        signature = Signature(args, kwargs, static)
        entry = self._entries.get(signature.key)
        if entry is None:
            entry = Entry(", ".join(str(space_of(array)) for array in signature.arrays))
            debt, cause = NEW_SIGNATURE, "its shapes or static arguments change on most calls"
        elif entry.obstacle:
            return _Eager(entry.obstacle)
        else:
            if shortcut is not None:
                self._shortcuts[shortcut] = entry
            stale = None
            with self._one_at_a_time(entry):
                signature.add_captured(origin.place.get() for origin in entry.captured)  # type: ignore[union-attr]
                for path in entry.paths:
                    if path is tried or path.key != signature.captured_key:
                        continue
                    if not path.is_current():
                        stale = stale or path
                    elif (result := self._replay(path, signature, entry)) is not MISS:
                        return result
            debt, cause = NEW_PATH, self._explain_miss(entry, stale, signature)
        result = self._record(lambda: Signature(args, kwargs, static), entry, debt, cause)
        return self._dispatch(args, kwargs, static, None, None) if result is MISS else result

    def _one_at_a_time(self, entry: Entry) -> AbstractContextManager:
        """Calls that update what they capture take turns, so that threads lose no update."""
        updates = entry.captured and any(path.has_effects or path.written for path in entry.paths)
        return self._lock if updates else nullcontext()

    def _replay(self, path: "Path", signature: Signature, entry: Entry) -> Any:
        is_followed = bool(active())
        if is_followed and (path.hides or not path.can_write(signature)):
            return self._hidden(path.hides or "it changes a container that is shared")
        result = path.compute(signature.arrays) if is_followed else path.replay(signature)
        if result is MISS:
            return MISS
        entry.paths = (path, *[other for other in entry.paths if other is not path])
        self._policy.debt -= self._policy.hit
        self._updates += bool(path.key and (path.has_effects or path.written))
        return self._follow(path, signature, result) if is_followed else result

    def _explain_miss(self, entry: Entry, stale: "Path | None", signature: Signature) -> str:
        """Why a function that is recorded this often would be better off eager."""
        latest = next(iter(entry.paths), None)
        if latest is not None and latest is stale:
            change = entry.note_changes(latest)
            self._note(f"It was recorded again, because {change} changed.")
            return f"{change} changes too often"
        if latest is not None and latest.key != signature.captured_key:
            pairs = zip(entry.captured, latest.key, signature.captured_key, strict=False)
            return next(f"{origin.label} changes too often" for origin, old, new in pairs if old != new)
        guards = list(latest.guards) if latest else []
        if self._loops and len(entry.paths) >= _STEADY_PATHS:
            self._loops.note_unsteady(guards)
        return "its path changes too often" + (f", as at {guards[-1]}" if guards else "")

    def _record(self, take_apart: Callable[[], Signature], entry: Entry, debt: float, cause: str) -> Any:
        """The result, an `_Eager`, or `MISS` if another thread has meanwhile updated what the call read."""
        from autodiff.compiler.native.interpreter import interpreter

        interpreter()  # first, since it imports numba in a way that Ctrl-C cannot spoil
        from autodiff.staging.jit.recording import Path
        from autodiff.staging.loops.session import UnrolledLoopWarning

        updates, arrays = self._updates, None
        for attempt in range(_MOST_ATTEMPTS):
            signature, captured = take_apart(), entry.captured
            signature.add_captured(origin.place.get() for origin in captured)  # type: ignore[union-attr]
            try:
                with self._compiling_loops(True), setting(new_arrays, arrays):
                    path = Path(self._f, signature, captured if self._has_captures else None)
            except Exception as error:
                if isinstance(error, UnrolledLoopWarning):  # the user has made that an error
                    raise
                if arrays is None:  # it may do with a new array what a buffer cannot
                    reason, arrays = f"recording it raised {error!r:.200} ({_line_of(error)})", NewArrays()
                    continue
                # Only an eager call can tell the function's own exception from one that tracing caused.
                return self._give_up(reason, NEW_PATH)._replace(after_error=True)
            if not path.must_restart:
                break
            # A model may write to hundreds of arrays, and would take an attempt for each.
            entry.take_as_arguments(path.wanted | (path.arrays_read if attempt > 2 else {}))
        self._recordings += 1
        if self._loops:
            self._loops.has_recorded = True
        if obstacle := path.obstacle or path.build():
            if path.is_too_large:
                entry.obstacle, self._entries[signature.key] = obstacle, entry
            return self._give_up(obstacle, OBSTACLE)

        outputs, path.recorded = path.recorded, None
        self._policy.charge(debt, path.program, cause)
        if captured is entry.captured:  # or else another thread has found more
            self._keep(signature.key, entry, path)
        if active() and path.hides:
            return self._hidden(path.hides)
        with self._one_at_a_time(entry), locked(path.assignments):
            if path.is_overtaken() or (captured and self._updates != updates):
                return MISS if captured is entry.captured else _Eager()
            self._updates += bool(captured and (path.has_effects or path.written))
            return self._follow(path, signature, outputs) if active() else path.commit(signature, outputs)

    def _keep(self, key: tuple, entry: Entry, path: "Path") -> None:
        entry.paths = (path, *entry.paths[: MOST_PATHS - 1])
        self._entries.pop(key, None)
        self._entries[key] = entry
        held: dict[int, int] = {}
        for age, (each_key, each) in enumerate(reversed(list(self._entries.items()))):
            for k, other in enumerate(paths := each.paths):
                held |= other.memory
                if other is not path and sum(held.values()) > MOST_BYTES:
                    each.paths, self._direct = paths[:k], None
                    break
            if age >= MOST_SIGNATURES or not (each.paths or each.obstacle):
                self._entries.pop(each_key, None)
                self._shortcuts, self._direct = {}, None
        if self.on_record:
            self.on_record(
                f"Compiled {name_of(self._f)}({entry.label}): {'; '.join(path.executable.describe())}"
            )

    def _give_up(self, reason: str, debt: float) -> _Eager:
        self._note(f"A call ran eagerly, because {reason}.")
        self._policy.charge(debt, None, reason)
        return _Eager(reason)

    def _note(self, text: str) -> None:
        if len(self._notes) < 20:
            self._notes[text] = None

    def _hidden(self, reason: str) -> _Eager:
        self._note(f"It is differentiated from outside eagerly, because {reason}.")
        return _Eager(f"it is differentiated from outside, and {reason}")

    def _follow(self, path: "Path", signature: Signature, outputs: Any) -> Any:
        """The result, for the differentiations that are open."""
        from autodiff.staging.jit.derivatives import follow

        return path.commit(signature, follow(path, signature.operands, outputs))

    def report(self) -> str:
        """What was compiled, what fell back, and why."""
        lines = [f"{self.__name__}: {self._recordings} recording{'s' * (self._recordings != 1)}"]
        if self._policy.eager_calls > 0:
            lines.append(f"It has settled into eager mode, because {self._policy.reason}.")
        lines += [*self._notes, *(self._loops.report() if self._loops else ())]
        for entry in list(self._entries.values()):
            lines += entry.describe()
        return "\n".join(lines)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return taken_name(self) or (Jitted, (self._f, self._static, True, self._max_memory))

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def _line_of(error: Exception) -> str:
    """The innermost line of the user's that an exception came through."""
    steps = list(walk_tb(error.__traceback__))
    return place_of(*next((step for step in steps[::-1] if not is_library_frame(step[0])), steps[-1]))


def jit(f: Function, static_argnums: Argnums = (), *, max_memory: int | None = None) -> Jitted:
    """Compile a function of ordinary Python and NumPy, loops and branches included.

    The first call records what `f` does. Later calls with the same structure, shapes, dtypes and static
    arguments replay that in native code, after checking that every branch still goes the same way and
    that nothing which `f` captures has changed. If not, it records again or runs `f` as it is, so the
    answer is that of `f`, up to rounding. A long loop is compiled as a loop, with both arms of its branches.

    Parameters
    ----------
    f : callable
    static_argnums : int, str, or a tuple of them
        Arguments to take as constants, which must be hashable. Ints, booleans and strings always are.
    max_memory : int, optional
        The bytes that long loops may hold for their derivatives. Beyond that, stretches of a loop are
        computed again, with the same result. The default is a quarter of the memory available.

    Returns
    -------
    callable
        Takes the arguments of `f`. Its ``report()`` says what was compiled, what fell back, and why.

    Examples
    --------
    >>> import autodiff as ad
    >>> slope = ad.jit(ad.grad(lambda x: x**2 if x > 0 else -3 * x))
    >>> print(slope(1.0), slope(-1.0), slope(2.0))
    2.0 -3.0 4.0
    """
    check_function(f, "jit")
    argnums = tuple(static_argnums) if isinstance(static_argnums, (tuple, list, range)) else (static_argnums,)
    return Jitted(f, [check_static(f, argnum) for argnum in argnums], max_memory=_check_bytes(max_memory))


def _check_bytes(max_memory: Any) -> int | None:
    if max_memory is None:
        return None
    if isinstance(max_memory, bool) or not isinstance(max_memory, Real):
        raise TypeError(f"max_memory is a number of bytes, such as 50 * 2**20, but got {max_memory!r}.")
    if not float(max_memory) > 0:
        raise ValueError(f"max_memory must be a positive number of bytes, but is {max_memory!r}.")
    return int(min(float(max_memory), 2**62))
