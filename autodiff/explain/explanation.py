"""What `explain` returns."""

import os
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self

from autodiff.core.progenitor import stop_recording
from autodiff.explain import page, table
from autodiff.explain.dot import render_dot
from autodiff.explain.equations import listing
from autodiff.explain.equations.adjoints import adjoints
from autodiff.explain.equations.derivation import Derivation, Deriver, legend
from autodiff.explain.equations.graph import as_trace
from autodiff.explain.equations.latex import render_latex
from autodiff.explain.equations.outline import Group, Opened, Outline
from autodiff.explain.equations.page import render_page
from autodiff.explain.equations.tangents import tangents
from autodiff.explain.evaluation_trace import EvaluationTrace, Mode, Sweep
from autodiff.explain.folding import SHORT
from autodiff.explain.recording import RecordedCall
from autodiff.explain.rows import Rows
from autodiff.explain.summaries import shape_of
from autodiff.explain.svg import render_svg
from autodiff.explain.sweeps import directions, forward_sweep, reverse_sweep
from autodiff.explain.text import fitted, one_line, printable
from autodiff.primitives.indexing import take
from autodiff.transforms.arguments import Function, is_integer

_OPENABLE = 1500  # the folded operations that a page holds, counted once for each fold around them
_OTHER_MODE: dict[Mode, Mode] = {"reverse": "forward", "forward": "reverse"}
_COMPLEX = {
    "reverse": "The adjoint of a complex z is ∂f/∂Re z + i ∂f/∂Im z, so local derivatives enter conjugated.",
    "forward": "A tangent of 1 moves a complex input along the real axis only.",
}


View = Literal["equations", "table"]


class Explanation:
    """How the derivative of one call comes about. Print it, or end a notebook's cell with it.

    It has two views. The "equations" have a line for each of your variables, and fold loops and helper
    functions. The "table" has a row for each operation. A short formula of scalars gets the table, and all
    else the equations. `view` gives the other.
    """

    def __init__(self, record: RecordedCall, mode: Mode) -> None:
        self._mode, self._opened = mode, Opened()
        with stop_recording():
            self._rows = Rows(record)
        self._directions, self._direction_count = directions(self._rows)
        self._view: View = "table" if self._is_short_formula() else "equations"
        # A rule that fails is to raise here, and not when the explanation is printed.
        _ = self._table if self._view == "table" else self._equations

    def _is_short_formula(self) -> bool:
        steps = self._rows.steps
        if len(steps) > SHORT:
            return False
        for step in steps:
            operands = [self._rows.record.tape.space(slot) for slot in step.parents if slot is not None]
            is_on_arrays = step.operation is not take and any(space.ndim for space in operands)
            if step.operation and (is_on_arrays or shape_of(step.value)):
                return False
        return not any(isinstance(part, Group) for part in self._outline(self._opened).parts)

    def _outline(self, opened: Opened, spare: int = 0) -> Outline:
        return Outline(self._rows.steps, len(self._rows.record.inputs), opened, spare)

    def _with(self, view: View, opened: Opened) -> Self:
        other = copy(self)
        other._view, other._opened = view, opened
        vars(other).pop("_equations", None)
        return other

    def view(self, view: View) -> Self:
        """The same explanation as "equations", or as a "table" of operations."""
        if view not in ("equations", "table"):
            raise ValueError(f'view must be "equations" or "table", but it is {view!r}.')
        return self._with(view, self._opened)

    def open(self, *functions: str | Function, turn: int | tuple[int, ...] | None = None) -> Self:
        """The equations with more in view.

        Parameters
        ----------
        *functions : helper functions, or their names, whose calls are to be written out
        turn : a turn of a loop, counted from 1. ``(2, 5)`` is turn 5 of a loop within turn 2 of another.
        """
        names = {f if isinstance(f, str) else getattr(f, "__name__", None) for f in functions}
        numbers = turn if isinstance(turn, tuple) else (turn,) * (turn is not None)
        if None in names or not (names or numbers):
            raise TypeError('open takes a helper function or a turn, as in open("softmax") or open(turn=3).')
        if not all(is_integer(n) and n > 0 for n in numbers):
            raise ValueError(f"Turns are whole numbers that count from 1, but turn is {turn!r}.")
        turns = {numbers} if numbers else set()
        opened = Opened(self._opened.functions | names, self._opened.turns | turns)  # type: ignore[arg-type]
        found = self._outline(opened).found
        if missing := names - found:
            called = {scope.name: None for step in self._rows.steps for scope in step.path if scope.name}
            helpers = (
                f"Its helpers are: {printable(', '.join(called), 200)}." if called else "It has no helper."
            )
            raise ValueError(f"{self._rows.record.name} has no operation in {missing.pop()!r}. {helpers}")
        if turns - found:
            raise ValueError(f"No loop of {self._rows.record.name} has a turn {turn}.")
        return self._with("equations", opened)

    def _derive(self, deriver: Deriver, mode: Mode, folded: bool = False) -> Derivation:
        record = self._rows.record
        heading, lines, results = (adjoints if mode == "reverse" else tangents)(deriver)
        given = deriver.given([*deriver.values, *lines], folded)
        remarks = [*self._remarks(mode, has_maps=False), *legend([*deriver.values, *lines], folded)]
        title = f"{record.title if len(record.title) <= 50 else record.signature} = {record.value}"
        caveats = list(record.limits.remarks)
        return Derivation(title, mode, given, deriver.values, lines, heading, results, remarks, caveats)

    @cached_property
    def _equations(self) -> Derivation:
        with stop_recording():
            return self._derive(Deriver(self._rows, self._outline(self._opened)), self._mode)

    @cached_property
    def _table(self) -> EvaluationTrace:
        rows, mode, record = self._rows, self._mode, self._rows.record
        with stop_recording():
            sweeps = tuple(sweep() for _, sweep in self._passes(mode))
        operations, remarks = record.tape.operations, self._remarks(mode)
        return EvaluationTrace(
            record.title, record.value, operations, mode, rows.rows, sweeps, rows.listings, remarks
        )

    def _passes(self, mode: Mode) -> Iterator[tuple[str, Callable[[], Sweep]]]:
        if mode == "reverse":
            yield "∂f/∂·", partial(reverse_sweep, self._rows)
            return
        for direction in self._directions:
            yield f"∂·/∂{direction[0]}", partial(forward_sweep, self._rows, *direction)

    def _remarks(self, *modes: Mode, has_maps: bool = True) -> tuple[str, ...]:
        record = self._rows.record
        spaces = [record.tape.space(slot) for _, slot in record.outputs if slot is not None]
        remarks = [*record.remarks, *record.limits.remarks]
        if "reverse" in modes and (len(record.outputs) > 1 or any(space.ndim for space in spaces)):
            remarks.append(
                "The result is no scalar, so the adjoints start from ones: they are those of its sum."
            )
        if "reverse" in modes and any(space.dtype.kind == "c" for space in spaces):
            remarks.append("The result is complex, so the adjoints are those of its real part.")
        if any(record.tape.space(slot).dtype.kind == "c" for slot in range(len(record.inputs))):
            remarks += [_COMPLEX[mode] for mode in modes]
        if has_maps and any("·" in edge.formula for row in self._rows.rows for edge in row.edges):
            remarks.append("In a local derivative, · stands for a change in the operand.")
        if "forward" in modes and len(self._directions) < self._direction_count:
            remarks.append(
                f"Forward mode takes a pass for each input, and {len(self._directions)} of "
                f"{self._direction_count:,} are shown. Choose others with argnums."
            )
        return tuple(remarks)

    @cached_property
    def _whole(self) -> EvaluationTrace:
        other, sweeps = _OTHER_MODE[self._mode], list(self._table.sweeps)
        for title, sweep in self._passes(other):
            try:
                with stop_recording():
                    sweeps.append(sweep())
            except Exception as error:  # a custom rule may have one mode only
                sweeps.append(Sweep(other, title, failure=one_line(error, 500)))
        sweeps.sort(key=lambda sweep: sweep.mode == "forward")
        return replace(self._table, sweeps=tuple(sweeps), remarks=self._remarks("reverse", "forward"))

    def trace(self) -> EvaluationTrace:
        """The table, in both modes, as records of text."""
        return self._whole

    story = trace

    def to_text(self) -> str:
        """The text. ``str(e)`` is the same, with stand-ins for what standard output cannot encode."""
        return (
            table.render_text(self._table) if self._view == "table" else listing.render_text(self._equations)
        )

    def _graph(self) -> EvaluationTrace:
        return self._table if self._view == "table" else as_trace(self._equations)

    def to_dot(self) -> str:
        """The graph as Graphviz source."""
        return render_dot(self._graph())

    def to_svg(self) -> str:
        """The graph as SVG, which needs no Graphviz."""
        return render_svg(self._graph())

    def to_latex(self, *, entries: bool = True, standalone: bool = False) -> str:
        """The equations as ``align*`` blocks, which need `amsmath`.

        Without `entries`, arrays show only their shapes. With `standalone`, it is a whole document.
        """
        return render_latex(self._equations, False, entries, standalone)

    def worksheet(self) -> "Worksheet":
        """The equations of the values, with blanks for those of the derivatives."""
        return Worksheet(self.view("equations"))

    def _page(self, is_quiz: bool = False) -> str:
        if self._view == "table":
            return page.render_page(self._whole)
        with stop_recording():
            deriver = Deriver(self._rows, self._outline(self._opened, _OPENABLE))
            own = self._derive(deriver, self._mode, folded=True)
            mode = _OTHER_MODE[self._mode]
            try:
                other = self._derive(deriver, mode, folded=True)
            except Exception as error:  # a custom rule may have one mode only
                remarks = [f"There is no {mode} pass. {one_line(error, 500)}"]
                other = replace(
                    own, mode=mode, derivatives=[], heading=remarks[0], results=[], remarks=remarks
                )
        return render_page([own, other], self._mode, is_quiz)

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write one offline page that steps through both modes, and return its path."""
        return _write(path, self._page())

    def __str__(self) -> str:
        return fitted(self.to_text(), sys.stdout)

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _repr_html_(self) -> str:
        return page.in_notebook(self._page(), self.to_text())


class Worksheet:
    """An exercise: the values of a call, with blanks for its derivatives. `Explanation.worksheet` makes it.

    Attributes
    ----------
    answer_key : the `Explanation` that has the same lines, filled in
    """

    def __init__(self, answer_key: Explanation) -> None:
        self.answer_key = answer_key

    def to_text(self) -> str:
        """The text, which is also ``str(worksheet)``."""
        return listing.render_text(self.answer_key._equations, blank=True)

    def to_latex(self, *, entries: bool = True, standalone: bool = False) -> str:
        """As `Explanation.to_latex`, with a rule to write on for each derivative."""
        return render_latex(self.answer_key._equations, True, entries, standalone)

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write a page that asks for each derivative and checks the answer. Its source holds the answers."""
        return _write(path, self.answer_key._page(is_quiz=True))

    def __str__(self) -> str:
        return fitted(self.to_text(), sys.stdout)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.in_notebook(self.answer_key._page(is_quiz=True), self.to_text())


def _write(path: str | os.PathLike[str], text: str) -> Path:
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)
