"""The compiled function: it finds the Program that fits a call, or records one, or runs eagerly.

`_dispatch` is the plain way. Before it, `__call__` tries two quicker ones to the same result: the replay that
`direct` generated for the last call, and then the latest path under the call's `quick_key`.
"""

from collections.abc import Callable, Collection, Sequence
from functools import update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.settings import numba_enabled
from autodiff.core.progenitor import active
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.spaces import space_of
from autodiff.core.updates import locked
from autodiff.fastpath.policy import NEW_PATH, NEW_SIGNATURE, OBSTACLE, RecordingPolicy
from autodiff.staging.adapt.calls import hooked
from autodiff.staging.jit.direct import MISS, direct_replay
from autodiff.staging.jit.entry import Entry
from autodiff.staging.jit.signature import Signature, check_static, quick_key, static_places
from autodiff.transforms.arguments import Argnums, Function, check_function, name_of
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.transformed import taken_name

if TYPE_CHECKING:
    from autodiff.staging.jit.recording import Path

MOST_SIGNATURES, MOST_PATHS = 64, 8
_EAGER = object()  # in place of a result: run the function as it is


class Jitted:
    """A function that `jit` compiles. See there."""

    def __init__(self, f: Function, static_argnums: Sequence[int | str] = (), captures: bool = True) -> None:
        update_wrapper(self, f, updated=())
        self.__name__ = f"jit({name_of(f)})"
        self._f, self._static, self._has_captures = f, tuple(static_argnums), captures
        self._adapted = hooked(f)
        self._entries: dict[tuple, Entry] = {}
        self._shortcuts: dict[tuple | None, Entry] = {}  # the same, for calls with only arrays and floats
        self._direct: Callable[[tuple], Any] | None = None  # the quickest way, for calls like the last
        self._policy = RecordingPolicy()
        self._recordings = 0
        self._notes: dict[str, None] = {}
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
        if self._static:
            return self._call_with_static(args, kwargs)
        if (policy.eager_calls and policy.is_resting()) or floating_errors_raise():
            return self._adapted(*args, **kwargs)
        shortcut = tried = None
        if not (kwargs or active() or may_differ()):
            shortcut = quick_key(args)
            entry = self._shortcuts.get(shortcut)
            if entry is not None and (path := entry.paths[0]).is_pure and entry.is_current():
                try:
                    outputs = path.executable(args)
                except Exception:
                    tried = path  # go on outside the handler, or the function's exception would chain to this
                else:
                    policy.debt -= policy.hit
                    if path.direct is None and path.executable.is_promoted:
                        path.direct = direct_replay(path, args, entry.is_current)
                    self._direct = path.direct
                    return path.result(outputs)
        return self._dispatch(args, kwargs, (), shortcut, tried)

    def _call_with_static(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        static = static_places(self._f, args, kwargs, self._static)
        if self._policy.is_resting() or floating_errors_raise():
            return self._adapted(*args, **kwargs)
        return self._dispatch(args, kwargs, static, None, None)

    def _dispatch(
        self,
        args: tuple,
        kwargs: dict[str, Any],
        static: Collection[int | str],
        shortcut: tuple | None,
        tried: "Path | None",
    ) -> Any:
        stack = active()
        result = _EAGER
        if not numba_enabled():
            self._note("It runs eagerly, because numba is disabled.")
        elif stack and in_force():
            self._note("It is differentiated from outside eagerly, because rules or conventions are changed.")
        elif all(progenitor.takes_programs for progenitor in stack):
            signature = Signature(args, kwargs, static)
            result = self._replay_or_record(signature, bool(stack), tried)
            if shortcut is not None and (entry := self._entries.get(signature.key)):
                self._shortcuts[shortcut] = entry
        return self._adapted(*args, **kwargs) if result is _EAGER else result

    def _replay_or_record(self, signature: Signature, is_followed: bool, tried: "Path | None") -> Any:
        """`is_followed` tells that a differentiation is open. The path `tried` is known not to fit."""
        entry = self._entries.get(signature.key)
        if entry is None:
            debt, cause = NEW_SIGNATURE, "its shapes or static arguments change on most calls"
        elif not entry.is_current():
            self._note(f"It was recorded again, because {entry.change()} changed.")
            debt, cause = NEW_PATH, f"{entry.change()} changes too often"
            entry = None
        else:
            debt, cause = NEW_PATH, "its path changes too often"
            for path in entry.paths:
                if path is tried:
                    continue
                if is_followed and path.hides:
                    return self._hidden(path)
                outputs = path.compute(signature.arrays) if is_followed else path.replay(signature)
                if outputs is MISS:
                    continue
                entry.paths = (path, *[other for other in entry.paths if other is not path])
                self._policy.debt -= self._policy.hit
                return self._follow(path, signature, outputs) if is_followed else outputs
        return self._record(signature, entry, is_followed, debt, cause)

    def _record(
        self, signature: Signature, entry: Entry | None, is_followed: bool, debt: float, cause: str
    ) -> Any:
        from autodiff.staging.jit.recording import Path

        if entry is None:
            self._forget(signature.key)
            captures = signature.captures(self._f) if self._has_captures else None
            if captures and captures.obstacle:
                return self._give_up(captures.obstacle, OBSTACLE)
            entry = Entry(captures, ", ".join(str(space_of(array)) for array in signature.arrays))
        try:
            path = Path(self._adapted, signature, entry.captures)
        except Exception as error:
            # Only an eager call can tell the function's own exception from one that tracing caused.
            self._give_up(f"it raised {type(error).__name__} while it was recorded", NEW_PATH)
            return _start_again(entry)
        self._recordings += 1

        outputs, path.recorded = path.recorded, None
        obstacle = path.obstacle or (
            path.build() if entry.is_current() else f"a call changes {entry.change()}"
        )
        if obstacle:
            self._give_up(obstacle, OBSTACLE)
        else:
            self._policy.charge(debt, path.program, cause)
            self._keep(signature.key, entry, path)

        if outputs is None:
            return _start_again(entry)
        if is_followed:
            if path.hides:
                self._hidden(path)
                return _start_again(entry)
            if obstacle:  # the Program is right for this call alone, which is not worth compiling for
                return path.follow_once(signature)
            return self._follow(path, signature, outputs)
        with locked(path.assignments):
            return _start_again(entry) if path.is_overtaken() else path.commit(signature, outputs)

    def _keep(self, key: tuple, entry: Entry, path: "Path") -> None:
        entry.paths = (path, *entry.paths[: MOST_PATHS - 1])
        self._entries[key] = entry
        for tally in entry.captures.tallies if entry.captures else ():
            self._note(f"Only a recording adds to {tally}: a replay does not.")
        for oldest in list(self._entries)[:-MOST_SIGNATURES]:
            self._forget(oldest)
        if self.on_record:
            self.on_record(
                f"Compiled {name_of(self._f)}({entry.label}): {'; '.join(path.executable.describe())}"
            )

    def _forget(self, key: tuple) -> None:
        if self._entries.pop(key, None) is not None:
            self._shortcuts, self._direct = {}, None

    def _give_up(self, reason: str, debt: float) -> Any:
        self._note(f"A call ran eagerly, because {reason}.")
        self._policy.charge(debt, None, reason)
        return _EAGER

    def _note(self, text: str) -> None:
        if len(self._notes) < 20:
            self._notes[text] = None

    def _hidden(self, path: "Path") -> Any:
        self._note(f"It is differentiated from outside eagerly, because {path.hides}.")
        return _EAGER

    def _follow(self, path: "Path", signature: Signature, outputs: Any) -> Any:
        """The result, for the differentiations that are open."""
        from autodiff.staging.jit.derivatives import follow

        return path.result(follow(path, signature.operands, outputs))

    def report(self) -> str:
        """What was compiled, what fell back, and why."""
        lines = [f"{self.__name__}: {self._recordings} recording{'s' * (self._recordings != 1)}"]
        if self._policy.eager_calls > 0:
            lines.append(f"It has settled into eager mode, because {self._policy.reason}.")
        lines += self._notes
        for entry in list(self._entries.values()):
            lines += entry.describe()
        return "\n".join(lines)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return taken_name(self) or (Jitted, (self._f, self._static))

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def _start_again(entry: Entry) -> object:
    """Discard a recorded call for an eager one."""
    entry.rewind()
    return _EAGER


def jit(f: Function, static_argnums: Argnums = ()) -> Jitted:
    """Compile a function of ordinary Python and NumPy, loops and branches included.

    The first call records what `f` does. Later calls with the same structure, shapes, dtypes and static
    arguments replay that in native code, after checking that every branch still goes the same way and
    that nothing which `f` captures has changed. If not, it records again or runs `f` as it is, so the
    answer is that of `f`, up to rounding.

    Parameters
    ----------
    f : callable
    static_argnums : int, str, or a tuple of them
        Arguments to take as constants, which must be hashable. Ints, booleans and strings always are.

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
    return Jitted(f, [check_static(f, argnum) for argnum in argnums])
