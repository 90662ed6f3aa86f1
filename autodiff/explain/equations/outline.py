"""Which loops and helper functions are open, and which are folded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from autodiff.explain.annotated_tape import AnnotatedEntry
from autodiff.explain.scopes import Scope
from autodiff.explain.text import printable

_ROOM = 120  # operations, after which only what the reader asks for is opened
_LONGEST_STRETCH, _DEEPEST, _MOST_KINKS = 60, 6, 3
_ONE_LINE = 4  # operations


@dataclass(frozen=True)
class Opened:
    """What the reader asked to see: functions by name, and turns by their number in each loop of a nest."""

    functions: frozenset[str] = frozenset()
    turns: frozenset[tuple[int, ...]] = frozenset()


@dataclass(eq=False)
class Group:
    """Steps that belong together. A fold has `parts` only if a page is to be able to open it.

    Attributes
    ----------
    function : the name of the helper, if the steps are one call
    """

    title: str
    span: range
    is_folded: bool
    parts: list["Part"]
    function: str = ""

    @property
    def key(self) -> str:
        return f"{self.span.start} {self.title}"


Part: TypeAlias = int | Group
"""The position of a step, or a group of steps."""


class Outline:
    """The `parts` of a call. Folds are filled with up to `spare` operations in all, for a page to open.

    Attributes
    ----------
    found : the functions and turns of `opened` that there are
    """

    def __init__(self, steps: Sequence[AnnotatedEntry], inputs: int, opened: Opened, spare: int = 0) -> None:
        self.steps, self.inputs, self.opened = steps, inputs, opened
        self.room, self.spare = _ROOM, spare
        self.found: set[str | tuple[int, ...]] = set()
        self.kinks = [k for k, step in enumerate(steps) if step.kink][:_MOST_KINKS]
        self.parts = self._arrange(range(inputs, len(steps)), 0, ())

    def _scopes(self, span: range, depth: int) -> Iterator[tuple[Scope | None, range]]:
        start = span.start
        for scopes, run in groupby(self.steps[k].path[depth : depth + 1] for k in span):
            stop = start + sum(1 for _ in run)
            yield (scopes[0] if scopes else None), range(start, stop)
            start = stop

    def _arrange(self, span: range, depth: int, turn: tuple[int, ...]) -> list[Part]:
        parts: list[Part] = []
        for scope, run in self._scopes(span, depth):
            if scope is None:
                parts += run
                self.room -= min(len(run), _LONGEST_STRETCH)
            elif scope.kind == "call":
                parts += self._call(scope, run, depth + 1, turn)
            else:
                parts += self._loop(scope, run, depth + 1, turn)
        if len(parts) <= _LONGEST_STRETCH:
            return parts
        ends = _LONGEST_STRETCH // 4
        first, last = (range(p, p + 1) if isinstance(p, int) else p.span for p in (parts[ends], parts[~ends]))
        middle = range(first.start, last.stop)
        if self._is_asked(middle, depth):
            return parts
        fold = Group("a long stretch", middle, True, parts[ends:-ends] if self._can_spare(middle) else [])
        return [*parts[:ends], fold, *parts[-ends:]]

    def _is_asked(self, span: range, depth: int) -> bool:
        """Whether the steps call a function that the reader asked for."""
        wanted = self.opened.functions
        return bool(wanted) and any(s.name in wanted for k in span for s in self.steps[k].path[depth:])

    def _can_spare(self, span: range) -> bool:
        if len(span) > self.spare:
            return False
        self.spare -= len(span)
        return True

    def _fold(self, title: str, span: range, depth: int, turn: tuple[int, ...], function: str = "") -> Group:
        room = self.room
        parts = self._arrange(span, depth, turn) if depth < 4 * _DEEPEST and self._can_spare(span) else []
        self.room = room
        return Group(title, span, True, parts, function)

    def _call(self, scope: Scope, span: range, depth: int, turn: tuple[int, ...]) -> list[Part]:
        name = printable(scope.name, 40).replace("<lambda>", "lambda")
        steps = self.steps[span.start : span.stop]
        if scope.name in self.opened.functions:
            self.found.add(scope.name)
        is_plain = len(steps) <= _ONE_LINE and len({(step.code, step.line) for step in steps}) == 1
        is_whole = len(span) == len(self.steps) - self.inputs and depth < 4 * _DEEPEST
        if is_plain or is_whole:
            return self._arrange(span, depth, turn)
        inputs = {slot for step in steps for slot in step.parents if slot is not None and slot < self.inputs}
        is_central = len(inputs) > 1 or 3 * len(span) > 2 * len(self.steps)
        has_turn = any(len(t) > len(turn) and t[: len(turn)] == turn for t in self.opened.turns)
        is_asked = self._is_asked(span, depth - 1) or (
            has_turn and any(s.kind == "turn" for step in steps for s in step.path[depth:])
        )
        if (is_asked and depth < 4 * _DEEPEST) or (is_central and self.room > 0 and depth <= _DEEPEST):
            return [Group(name, span, False, self._arrange(span, depth, turn), name)]
        return [self._fold(name, span, depth, turn, name)]

    def _loop(self, scope: Scope, span: range, depth: int, outer: tuple[int, ...]) -> list[Part]:
        turns = [run for _, run in self._scopes(span, depth)]
        count, asked = len(turns), set()
        for wanted in self.opened.turns:
            if len(wanted) > len(outer) and wanted[: len(outer)] == outer and wanted[len(outer)] <= count:
                asked.add(wanted[len(outer)])
                self.found.add(wanted[: len(outer) + 1])
        if count == 1:
            return self._arrange(span, depth + 1, outer)
        if self.opened.functions - self.found:
            callers = (n for n, run in enumerate(turns, 1) if self._is_asked(run, depth))
            asked.add(next(callers, 1))
        usual = {1} if outer else {1, 2, count}
        usual |= {n for k in self.kinks if k in span for n, run in enumerate(turns, 1) if k in run}
        shown = asked | (usual if self.room > 0 else set())

        def title(numbers: Sequence[int]) -> str:
            which = (
                f"turn {numbers[0]:,}" if len(numbers) == 1 else f"turns {numbers[0]:,} to {numbers[-1]:,}"
            )
            return f"{which} of {count:,} (line {scope.line})"

        parts: list[Part] = []
        for is_shown, run in groupby(range(1, count + 1), shown.__contains__):
            numbers = list(run)
            each = [(title([n]), turns[n - 1], (*outer, n)) for n in numbers[: None if is_shown else 200]]
            if is_shown:
                parts += [Group(t, steps, False, self._arrange(steps, depth + 1, n)) for t, steps, n in each]
            elif len(numbers) == 1:
                parts.append(self._fold(each[0][0], each[0][1], depth + 1, each[0][2]))
            else:
                whole = range(turns[numbers[0] - 1].start, turns[numbers[-1] - 1].stop)
                fits = len(whole) <= self.spare and len(each) == len(numbers)
                inside: list[Part] = [self._fold(t, steps, depth + 1, n) for t, steps, n in each if fits]
                parts.append(Group(title(numbers), whole, True, inside))
        return parts
