"""The loops of one compiled function: which become true loops, and what there is to report of them."""

import ast
import os
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.loops.budget import Budget, default_budget
from autodiff.compiler.loops.primitive import Nest
from autodiff.compiler.loops.running import LoopFailed
from autodiff.compiler.loops.statements import Call, Routine, walk
from autodiff.compiler.tracing import Trace
from autodiff.core.errors import user_frame, warn
from autodiff.core.node import Node
from autodiff.core.progenitor import active
from autodiff.core.semantics import in_force
from autodiff.fastpath.policy import MOST_RECORDED_OPERATIONS, MOST_UNROLLED_OPERATIONS, SLOW_UNROLLING
from autodiff.numpy.function_copies import cells_of
from autodiff.primitives.batch import Batch
from autodiff.staging.loops.costs import BYTES_PER_OPERATION
from autodiff.staging.loops.frames import BREAK, CONTINUE, NO_JUMP, RESULT, RETURN, Frame
from autodiff.staging.loops.statement import CannotTrace, TracedStatement
from autodiff.staging.loops.syntax import Scope, read_in
from autodiff.staging.loops.values import UNBOUND
from autodiff.staging.loops.world import World

_MOST_NESTS = 32


class UnrolledLoopWarning(RuntimeWarning):
    """A long loop under `jit` cannot be a true loop, and will be slow to record."""


@dataclass(eq=False)
class Site:
    """A statement that may be compiled whole."""

    node: Any
    scope: Scope
    file: str

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, ast.For | ast.While)

    @property
    def is_branch(self) -> bool:
        """Whether it is here only for a branch, which is compiled with both arms if it keeps changing."""
        return not any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in self.head())

    def head(self) -> list[ast.AST]:
        return [*ast.walk(self.node.test if isinstance(self.node, ast.If) else self.node)]

    def lines(self) -> set[str]:
        return {
            f"{os.path.basename(self.file)}, line {n.lineno}" for n in self.head() if hasattr(n, "lineno")
        }

    def __str__(self) -> str:
        kind = "branch" if self.is_branch else "loop"
        return f"The {kind} at {os.path.basename(self.file)}, line {self.node.lineno}"


class Loops:
    """What one compiled function knows of its loops, from call to call.

    Attributes
    ----------
    unsteady : the lines with guards, once the function has had to be recorded for several paths
    has_recorded : whether there is a recording. A function that needs another must not unroll as much again.
    keeps_all : whether even short loops and steady branches are compiled whole, for `extend.trace`
    nests : the latest true loops, by the text of their routines
    unfit : the sites whose native code stopped at once, though Python then had no trouble, and why
    """

    def __init__(self, max_memory: int | None = None, keeps_all: bool = False) -> None:
        self.keeps_all = keeps_all
        self.budget = None if max_memory is None else Budget(max_memory)
        self.notes: dict[str, str] = {}
        self.unsteady: set[str] = set()
        self.unfit: dict[Site, str] = {}
        self.short: tuple[tuple | None, Counter[Site]] = None, Counter()
        self.has_recorded = False
        self.warned: set[Site | str] = set()
        self.nests: dict[str, Nest] = {}

    def report(self) -> list[str]:
        return [f"{site} {note}." for site, note in self.notes.items()]

    def nest(self, routine: Routine) -> Nest:
        """That of an equal routine, if any, so that what is traced again is not also derived again."""
        fresh = Nest(routine, self.budget or default_budget())
        if any(type(s) is Call for s in walk(routine.body)):
            return fresh
        nest = self.nests.pop(key := routine.identity(), fresh)
        self.nests = dict(list(self.nests.items())[1 - _MOST_NESTS :]) | {key: nest}
        return nest


class Session:
    """One call of a compiled function, recorded or eager.

    A call with the same `sizes` as the one before takes over what that found of which loops are short.
    """

    def __init__(self, loops: Loops, world: World, sizes: tuple | None = None) -> None:
        self.loops, self.world = loops, world
        self.refused: dict[Site, CannotTrace] = {}
        self.short: Counter[Site] = (
            loops.short[1] if sizes is not None and sizes == loops.short[0] else Counter()
        )
        loops.short = sizes, self.short
        self.unrolled_turns: Counter[Site | str] = Counter()
        self.failed: dict[Site, str] = {}
        self.lost_sources: dict[tuple[str, int], str] = {}
        self.has_lists = False

    def has_ended_well(self) -> None:
        self.loops.unfit |= self.failed

    def obstacle(self, site: Site) -> str | None:
        if floating_errors_raise():
            return "np.errstate makes floating-point errors raise"
        if in_force() is not None:
            return "rules or conventions are changed"
        others = [each for each in active() if not (each.takes_programs or isinstance(each, Trace | Batch))]
        return f"it runs under {type(others[0]).__name__}" if others else self.loops.unfit.get(site)

    def unroll(self, site: Site, reason: str, turns: int = 0) -> None:
        if not site.is_branch:
            self.loops.notes[str(site)] = f"is unrolled, because {reason}"
            self.count_turns(site, turns)

    def note_lost_source(self, code: CodeType) -> None:
        name = self.lost_sources[code.co_filename, code.co_firstlineno] = f"Each loop in {code.co_name}"
        self.loops.notes[name] = "is unrolled, because its source is missing or has changed since it was run"

    def note_iteration(self, items: Any) -> None:
        """Hear that Python is about to loop over something."""
        if self.lost_sources and (type(items) is range or (isinstance(items, np.ndarray) and items.ndim)):
            code = user_frame()[0].f_code
            if name := self.lost_sources.get((code.co_filename, code.co_firstlineno)):
                self.count_turns(name, len(items))

    def count_turns(self, site: Site | str, turns: int) -> None:
        self.unrolled_turns[site] += turns
        if (
            self.unrolled_turns[site] >= SLOW_UNROLLING
            and self.world.is_recording
            and site not in self.loops.warned
        ):
            self.loops.warned.add(site)
            warn(
                f"{site} {self.loops.notes[str(site)]}.\n"
                "The result is the same, but each of its many turns is recorded by itself, which takes long.",
                UnrolledLoopWarning,
            )

    def trace(self, site: Site, frame: Frame, given: dict[str, Any]) -> TracedStatement | None:
        is_unsteady = bool(self.loops.unsteady) and (
            not site.is_branch or bool(site.lines() & self.loops.unsteady)
        )
        if site.is_branch and not (self.loops.keeps_all or (is_unsteady and self.world.is_recording)):
            return None
        if reason := self.obstacle(site):
            self.unroll(site, reason)
            return None
        # A loop within an unrolled one is met again and again. It is looked at less and less often.
        self.short[site] += 1
        if self.short[site].bit_count() > 1:
            self.count_turns(site, self.refused[site].turns if site in self.refused else 0)
            return None
        try:
            traced = TracedStatement(site.node, frame, given, self.world, None)
        except CannotTrace as problem:
            # Python runs a loop on plain values quickly enough.
            names = read_in(site.node) & given.keys()
            problem.turns *= any(isinstance(given[name], Node) for name in names) or problem.met_nodes
            self.refused[site] = problem
            self.unroll(site, problem.reason, problem.turns)
            return None
        most = (
            MOST_RECORDED_OPERATIONS
            if self.world.is_recording and not self.loops.has_recorded
            else MOST_UNROLLED_OPERATIONS
        )
        most = min(most, self.loops.budget.limit // BYTES_PER_OPERATION) if self.loops.budget else most
        is_wanted = self.loops.keeps_all or (is_unsteady and traced.has_branches)
        if traced.operations <= most and not is_wanted:
            self.unroll(site, "it is short")
            return None
        return traced

    def stage(self, site: Site, frame: Frame, given: dict[str, Any]) -> "Outcome":
        traced = self.trace(site, frame, given)
        if traced is None:
            return Outcome(self, site)
        self.has_lists = self.has_lists or bool(traced.t.plans)
        traced.compile(self.loops.nest)
        try:
            traced.run()
        except LoopFailed as failure:
            return self.after_failure(site, traced, failure)
        if not self.world.is_recording and traced.is_at_special_point():
            self.unroll(site, "it is at a tie or a singular point, where Python's steps must be followed")
            return Outcome(self, site)
        if self.world.is_recording and traced.is_at_special_point():
            self.world.note_special_point()
        # In an eager call, tracing must be paid for each time, and a `while` may turn out to be short.
        is_worthwhile = traced.operations_done() > MOST_UNROLLED_OPERATIONS
        self.short[site] *= not (self.world.is_recording or is_worthwhile)
        calls = sorted(
            {s.name for s in walk(traced.nest.routine.body) if type(s) is Call and not s.is_effect}
        )
        note = "is compiled with both arms" if site.is_branch else "is a true loop"
        self.loops.notes[str(site)] = note + (f", which calls Python for {', '.join(calls)}" if calls else "")
        for where, is_true in sorted(traced.t.inner_loops.items()):
            kind = "is a true loop" if is_true else "is short, and is written out"
            self.loops.notes[f"The loop at {where}"] = f"{kind} within the one at line {site.node.lineno}"
        return Outcome(self, site, traced)

    def after_failure(self, site: Site, traced: TracedStatement, failure: LoopFailed) -> "Outcome":
        """Run the turns before the one that failed. Python then meets the trouble, and knows what to do."""
        reason = f"its native code had to stop ({failure.reason})"
        self.world.give_up(
            f"{str(site).replace('The', 'the', 1)} had to leave a turn to Python ({failure.reason})"
        )
        turns = failure.turn + traced.t.flow.turns_apart
        if failure.turn < 2:
            self.failed[site] = reason
        if not (site.is_loop and failure.turn):
            return Outcome(self, site)
        try:
            shorter = TracedStatement(site.node, traced.t.frame, traced.t.given, self.world, turns)
            shorter.compile(self.loops.nest)
            shorter.run()
        except (CannotTrace, LoopFailed):
            return Outcome(self, site)
        return Outcome(self, site, shorter)


session: ContextVar[Session | None] = ContextVar("session", default=None)


class Outcome:
    """Tells the rewritten function what is left for it to do of one statement."""

    def __init__(self, session: Session | None, site: Site, traced: TracedStatement | None = None) -> None:
        self.session, self.site, self.traced = session, site, traced
        self.ending = traced.ending(traced.outputs) if traced else NO_JUMP
        self.values: dict[str, Any] = {}
        self.items: Iterable[Any] = ()

    def is_pending(self) -> bool:
        """Whether Python has some of it to run."""
        return self.traced is None or (self.traced.limit is not None and self.ending == NO_JUMP)

    def commit(self) -> bool:
        self.values = self.traced.commit() if self.traced else {}
        return self.traced is not None

    def has(self, name: str) -> bool:
        return self.values.get(name, UNBOUND) is not UNBOUND

    def get(self, name: str = RESULT) -> Any:
        return self.values[name]

    def ends_by(self, jump: str) -> bool:
        return self.ending == {"return": RETURN, "break": BREAK, "continue": CONTINUE}[jump]

    def keep(self, items: Iterable[Any]) -> None:
        """Hold what a ``for`` runs over, which is evaluated before `commit` changes anything."""
        self.items = items

    def rest(self) -> Iterable[Any]:
        """The items that are left. Only the loop holds them then, so that a ``break`` closes a generator."""
        items, self.items = self.items, ()
        if self.traced is None or not self.is_pending():
            return items
        return items[self.traced.limit :] if type(items) is range else islice(items, self.traced.limit, None)

    def goes_on(self) -> bool:
        """Whether a ``while`` is to test its condition again."""
        if self.session and getattr(self.session.refused.get(self.site), "met_nodes", False):
            self.session.count_turns(self.site, 1)
        return self.is_pending()


def begin(site: Site, given: dict[str, Any], probe: FunctionType) -> Outcome:
    """`probe` is a function that was just made in the frame, and that closes over all its cells."""
    current = session.get()
    if current is None or not current.world.is_in_force():
        return Outcome(None, site)
    return current.stage(site, Frame(site.scope, site.scope.locals, probe, cells_of(probe)), dict(given))
