"""The compiled function: it finds the Program that fits a call, or records one, or runs eagerly.

`_dispatch` is the plain way. Before it, `__call__` tries two quicker ones to the same result: the native
way into the last call's Program, and then the latest path under the call's `quick_key`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import update_wrapper
from inspect import unwrap
from numbers import Real
from os.path import basename
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from autodiff.compiler.floating_errors import error_settings, floating_errors_raise
from autodiff.compiler.program import GuardFailed
from autodiff.compiler.settings import numba_enabled
from autodiff.core.blocks import finishing, setting
from autodiff.core.errors import warn
from autodiff.core.progenitor import active, may_be_active
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.spaces import space_of
from autodiff.core.updates import locked, new_lock
from autodiff.fastpath.policy import NEW_PATH, NEW_SIGNATURE, OBSTACLE, RecordingPolicy
from autodiff.reflection.captures import ONLY_THIS_CALL
from autodiff.staging.adapt.calls import ADAPTING, hooked, hooks_in_force, offering_loops
from autodiff.staging.adapt.existing_arrays import outermost_call
from autodiff.staging.adapt.new_arrays import NewArrays, new_arrays
from autodiff.staging.jit.entry import MISS, Entry, Turn
from autodiff.staging.jit.habits import Habits
from autodiff.staging.jit.signature import Signature, check_static, quick_key, static_places
from autodiff.transforms.arguments import Argnums, Function, check_function, name_of
from autodiff.transforms.custom.answers import Answers, answers
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.transformed import taken_name

if TYPE_CHECKING:
    from autodiff.compiler.native.direct import Direct
    from autodiff.reflection.checks import Origin
    from autodiff.staging.jit.handover import Handover
    from autodiff.staging.jit.recording import Path
    from autodiff.staging.loops.session import Loops

MOST_SIGNATURES, MOST_PATHS, MOST_BYTES = 64, 8, 2**30
"""How many recordings a function keeps, and how much memory they may hold beside the latest."""

_STEADY_PATHS = 3  # a function that needs more has its branches compiled with both arms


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
        self._shortcuts: dict[tuple | None, tuple[Entry, list]] = {}  # by `quick_key`, with static arguments
        self._direct: tuple[Direct, Path] | None = None  # the quickest way, for calls like the last
        self._policy = RecordingPolicy()
        self._recordings, self._has_warned = 0, not captures
        self._new_arrays, self._habits = NewArrays(), Habits()
        self._calls_primitives = False  # of the user's, before a guard
        self._lock = new_lock()
        self._notes: dict[str, None] = {}
        self._max_memory = max_memory
        self._loops: Loops | None = None
        self.on_record: Callable[[str], None] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tried: tuple[Path, ...] = ()
        if direct := self._direct:
            try:
                if not kwargs and (result := direct[0].call(args)) is not MISS:
                    return result
            except GuardFailed:
                tried = (direct[1],)
            self._policy.debt -= self._policy.hit * direct[0].take_runs()
            self._direct = None
        policy = self._policy
        if current := monitor.get():
            return current.run_compiled(
                self._adapted, args, kwargs, static_places(self._f, args, kwargs, self._static)
            )
        static = static_places(self._f, args, kwargs, self._static) if self._static else ()
        if policy.eager_calls and policy.is_resting():
            return self._run_eagerly(_Eager(policy.reason), args, kwargs)
        if floating_errors_raise():
            return self._run_eagerly(_Eager("np.errstate makes floating-point errors raise"), args, kwargs)
        shortcut = None
        if not (kwargs or self._static or active() or may_differ()):
            shortcut = quick_key(args)
            entry, _ = self._shortcuts.get(shortcut, (None, None))
            for path in entry.paths[:1] if entry else ():
                if path in tried or not path.is_pure or path.is_outgrown():
                    break
                values = entry.captured_values()  # type: ignore[union-attr]
                if (values and quick_key(values) != path.captured_form) or not path.is_current():
                    break
                inputs = args + values if path.places is None else [(args + values)[k] for k in path.places]
                try:
                    outputs = path.executable(inputs)
                except Exception:
                    tried = (path,)  # go on outside the handler, or the function's exception chains to this
                else:
                    policy.debt -= policy.hit
                    self._direct = None if values or path.places is not None else _direct_way(path, args)
                    return path.result(outputs)
        if self._calls_primitives:
            with setting(answers, Answers()):
                return self._call(args, kwargs, static, shortcut, tried)
        return self._call(args, kwargs, static, shortcut, tried)

    def _call(self, args: tuple, kwargs: dict[str, Any], *how: Any) -> Any:
        result = self._dispatch(args, kwargs, *how)
        return self._run_eagerly(result, args, kwargs) if type(result) is _Eager else result

    def _rewind(self, keeps: bool) -> None:
        if self._calls_primitives and (known := answers.get()):
            known.rewind(keeps)

    def _run_eagerly(self, eager: _Eager, args: tuple, kwargs: dict[str, Any]) -> Any:
        self._rewind(keeps=False)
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
            where = f" at {basename(code.co_filename)}, line {code.co_firstlineno}" if code else ""
            warn(
                f"{self.__name__} runs without compiling, because {reason}.\n"
                f"The function{where} gives the same result, but takes longer. Its report() says more.",
                EagerWarning,
            )

    def _dispatch(
        self,
        args: tuple,
        kwargs: dict[str, Any],
        static: Collection[int | str],
        shortcut: tuple | None,
        tried: Collection["Path"],
    ) -> Any:
        """Replay or record, or return an `_Eager`. The paths `tried` are known not to fit."""
        stack = active()
        if stack and not all(progenitor.takes_programs for progenitor in stack):
            return _Eager()  # it is part of an outer recording or batch
        if stack and in_force():
            return self._hidden("rules or conventions are changed")
        signature = Signature(args, kwargs, static, self._habits)
        entry = self._entries.get(signature.key)
        if entry and shortcut is not None and shortcut not in self._shortcuts and signature.is_flat():
            if len(self._shortcuts) > 4 * MOST_SIGNATURES:
                self._shortcuts = {}
            self._shortcuts[shortcut] = entry, signature.constants()
        if entry is not None and not entry.has_updates:
            if (result := self._try_paths(entry, signature, tried)) is not MISS:
                return result
            signature, tried = Signature(args, kwargs, static, self._habits), entry.paths
        if entry is None and not numba_enabled():
            self._note("It runs eagerly, because numba is disabled.")
            return _Eager()
        with Turn(self._lock) as turn:
            if not turn.held:
                return _Eager()
            if (entry := self._entries.get(signature.key)) is None:
                if self._habits.learn(signature, bool(self._loops and self._loops.nests)):
                    return self._dispatch(args, kwargs, static, None, ())
                entry = Entry(", ".join(str(space_of(array)) for array in signature.arrays))
                debt, cause = NEW_SIGNATURE, "its shapes or static arguments change on most calls"
            elif (result := self._try_paths(entry, signature, tried)) is not MISS:
                return result
            elif stack and entry.hides:
                return self._hidden(entry.hides)
            else:
                debt, cause = NEW_PATH, self._explain_miss(entry, signature)
            signature = Signature(args, kwargs, static, self._habits)
            return self._record((self._f, args, kwargs), signature, entry, turn, debt, cause)

    def _try_paths(self, entry: Entry, signature: Signature, tried: Collection["Path"]) -> Any:
        if entry.obstacle:
            return _Eager(entry.obstacle)
        if entry.paths and entry.paths[0].is_outgrown():
            entry.take_as_arguments(entry.paths[0].operands)
        signature.add_captured(entry.captured_values())
        for path in entry.paths:
            if path not in tried and path.key == signature.captured_key and path.is_current():
                if (result := self._replay(path, signature, entry)) is not MISS:
                    return result
        return MISS

    def _replay(self, path: "Path", signature: Signature, entry: Entry) -> Any:
        is_followed = bool(active())
        if path.refusal:
            return MISS if path.compute(signature.arrays) is MISS else _Eager(path.refusal)
        self._rewind(keeps=True)
        if is_followed and (path.hides or not path.can_write(signature)):
            return self._hidden(path.hides or "it changes a container that is shared")
        result = path.compute(signature.arrays) if is_followed else path.replay(signature)
        if result is MISS:
            return MISS
        entry.paths = (path, *[other for other in entry.paths if other is not path])
        self._policy.debt -= self._policy.hit
        return self._follow(path, signature, result) if is_followed else result

    def _explain_miss(self, entry: Entry, signature: Signature) -> str:
        """Why a function that is recorded this often would be better off eager."""
        latest = next(iter(entry.paths), None)
        if latest is not None and latest.key == signature.captured_key and not latest.is_current():
            change = entry.note_changes(latest)
            self._note(f"It was recorded again, because {change} changed.")
            return f"{change} changes too often"
        if latest is not None and latest.key != signature.captured_key:
            pairs = zip(entry.captured, latest.key, signature.captured_key, strict=False)
            return next(f"{origin.label} changes too often" for origin, old, new in pairs if old != new)
        guards = list(latest.guards) if latest else []
        if self._loops and len(entry.paths) >= _STEADY_PATHS:
            self._loops.unsteady |= {request.place for request in guards}
        return "its path changes too often" + (f", as at {guards[-1]}" if guards else "")

    def _record(
        self, call: tuple, signature: Signature, entry: Entry, turn: Turn, debt: float, cause: str
    ) -> Any:
        """Make the call under a recording, and return its result.

        If the call can neither be recorded nor go on, it has had no effect, and this returns an `_Eager`.
        """
        from autodiff.compiler.native.interpreter import interpreter

        interpreter()  # first, since it imports numba in a way that Ctrl-C cannot spoil
        from autodiff.staging.jit.handover import Handover

        self._rewind(keeps=False)
        handover = Handover(call, signature, self._new_arrays, turn)
        with finishing(handover.close):
            return self._make_call(handover, signature, entry, debt, cause)

    def _make_call(
        self, handover: "Handover", signature: Signature, entry: Entry, debt: float, cause: str
    ) -> Any:
        from autodiff.staging.jit.exceptions import reason_for
        from autodiff.staging.jit.recording import Path

        captured, handover.trusts_callbacks = entry.captured, entry.trusts_callbacks
        signature.add_captured(origin.place.get() for origin in captured)  # type: ignore[union-attr]
        try:
            with (
                self._compiling_loops(True),
                setting(new_arrays, NewArrays() if entry.has_plain_arrays else None),
                setting(outermost_call, outermost_call.get() or handover.call),
            ):
                path = Path(self._f, signature, captured if self._has_captures else None, handover)
        except BaseException as error:
            if handover.plain or (handover.is_own(error) and handover.begin(None)):
                self._policy.charge(NEW_PATH, None, "it raises on most calls")
                error.args, _ = handover.finish((error.args, vars(error)))
                raise
            handover.drop()
            if not isinstance(error, Exception):
                raise
            # Only an eager call can tell whether tracing caused it.
            return self._give_up(reason_for(error), NEW_PATH)._replace(after_error=True)
        self._recordings += not path.wanted
        if self._loops and not path.wanted:
            self._loops.has_recorded = True
        if handover.plain:
            return self._finish(path, handover, signature, entry, handover.reason)
        if obstacle := path.obstacle or (None if path.wanted else path.build()):
            return self._finish(path, handover, signature, entry, obstacle)

        outputs, path.recorded = path.recorded, None
        if path.wanted:
            self._learn(signature, entry, path.wanted)
        else:
            self._policy.charge(debt, path.program, cause)
            self._habits.review(path.guards)
            self._calls_primitives |= path.calls_primitives
            self._keep(signature.key, entry, path)
        if active() and path.hides:
            handover.is_hidden = True
            return self._finish(path, handover, signature, entry, path.hides)
        path.returned = None
        with locked(path.assignments):
            if handover.is_overtaken():
                return _Eager()
            return self._follow(path, signature, outputs) if active() else path.commit(signature, outputs)

    def _finish(
        self, path: "Path", handover: "Handover", signature: Signature, entry: Entry, reason: Any
    ) -> Any:
        """End a call whose recording cannot serve for it, and note what the next call should do."""
        returned, path.returned = path.returned, None
        if handover.is_for_buffer and not entry.has_plain_arrays:
            entry.has_plain_arrays, reason = True, None
        if reason and self._habits.keep_static():  # a traced int may have been the trouble
            reason = None
        if handover.has_cleared_callbacks():
            entry.trusts_callbacks, reason = True, None
        if reason is None:
            found = (
                handover.changes.wanted(signature.branches, bool(entry.captured)) if handover.changes else {}
            )
            self._learn(signature, entry, found | path.wanted)
            eager = _Eager()
        elif handover.is_hidden:
            entry.hides, eager = None if path in entry.paths else reason, self._hidden(reason)
            self._hold(signature.key, entry)
        elif path.refusal and entry.paths and not path.wanted and not path.build():
            eager = self._give_up(reason, NEW_PATH)
            entry.paths = (*entry.paths[: MOST_PATHS - 1], path)
        else:
            eager = self._give_up(reason, NEW_PATH if path.wanted else OBSTACLE)
            if path.wanted:
                self._learn(signature, entry, path.wanted)
            if path.is_too_large:
                entry.obstacle = reason
                self._hold(signature.key, entry)
        if not (handover.plain or (returned is not MISS and handover.begin(reason))):
            handover.drop()
            return eager
        result = handover.finish(returned)
        self._warn(eager.reason)
        return result

    def _learn(self, signature: Signature, entry: Entry, wanted: dict[Any, "Origin"]) -> None:
        """The next recording is to take more of its captures for arguments."""
        entry.take_as_arguments(wanted)
        self._policy.charge(NEW_SIGNATURE, None, "it changes other captures on most calls")
        self._hold(signature.key, entry)

    def _hold(self, key: tuple, entry: Entry) -> None:
        """Make an entry the latest, and drop the oldest."""
        self._entries.pop(key, None)
        self._entries[key] = entry
        for old in list(self._entries)[:-MOST_SIGNATURES]:
            self._entries.pop(old, None)
            self._shortcuts, self._direct = {}, None

    def _keep(self, key: tuple, entry: Entry, path: "Path") -> None:
        entry.paths = (path, *entry.paths[: MOST_PATHS - 1])
        entry.has_updates |= bool(path.assignments or (entry.captured and (path.has_effects or path.written)))
        self._hold(key, entry)
        held: dict[int, int] = {}
        for each in reversed(list(self._entries.values())):
            for k, other in enumerate(paths := each.paths):
                held |= other.memory
                if other is not path and sum(held.values()) > MOST_BYTES:
                    each.paths, self._direct = paths[:k], None
                    break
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

        followed = follow(path, signature.operands, outputs)
        return _Eager() if followed is None else path.commit(signature, followed)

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


def _direct_way(path: "Path", args: tuple) -> "tuple[Direct, Path] | None":
    """For calls like one that a pure path has just served, while all around them stays as it is now."""
    if may_be_active():
        return None
    settings = (may_be_active, may_differ, monitor.get, error_settings)
    if (direct := path.executable.direct(args, (*settings, path.is_current), path.finish, MISS)) is None:
        return None
    direct.expected[:] = *[read() for read in settings], True
    return direct, path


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
