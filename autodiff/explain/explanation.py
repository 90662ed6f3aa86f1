"""What `explain` returns."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from autodiff.core.progenitor import stop_recording
from autodiff.explain.evaluation_trace import EvaluationTrace, Mode, Sweep
from autodiff.explain.recording import Record
from autodiff.explain.rows import Rows
from autodiff.explain.sweeps import directions, forward_sweep, reverse_sweep
from autodiff.explain.table import render_html, render_text
from autodiff.explain.text import fitted, printable

_COMPLEX = {
    "reverse": "The adjoint of a complex z is ∂f/∂Re z + i ∂f/∂Im z, so local derivatives enter conjugated.",
    "forward": "A tangent of 1 moves a complex input along the real axis only.",
}


class Explanation:
    """The evaluation trace of one call. ``str(e)`` is its table, and a notebook shows its graph too."""

    def __init__(self, record: Record, mode: Mode) -> None:
        with stop_recording():
            rows = self._rows = Rows(record)
            self._directions, self._direction_count = directions(rows)
            sweeps = tuple(sweep() for _, sweep in self._passes(mode))
        operations, remarks = record.tape.operations, self._remarks(mode)
        self._shown = EvaluationTrace(
            record.title, record.value, operations, mode, rows.rows, sweeps, rows.listings, remarks
        )

    def _passes(self, mode: Mode) -> Iterator[tuple[str, Callable[[], Sweep]]]:
        if mode == "reverse":
            yield "∂f/∂·", partial(reverse_sweep, self._rows)
            return
        for direction in self._directions:
            yield f"∂·/∂{direction[0]}", partial(forward_sweep, self._rows, *direction)

    def _remarks(self, *modes: Mode) -> tuple[str, ...]:
        record = self._rows.record
        spaces = [record.tape.space(slot) for _, slot in record.outputs if slot is not None]
        remarks = list(record.remarks)
        if "reverse" in modes and (len(record.outputs) > 1 or any(space.ndim for space in spaces)):
            remarks.append(
                "The result is no scalar, so the adjoints start from ones: they are those of its sum."
            )
        if "reverse" in modes and any(space.dtype.kind == "c" for space in spaces):
            remarks.append("The result is complex, so the adjoints are those of its real part.")
        if any(record.tape.space(slot).dtype.kind == "c" for slot in range(len(record.inputs))):
            remarks += [_COMPLEX[mode] for mode in modes]
        if any("·" in edge.formula for row in self._rows.rows for edge in row.edges):
            remarks.append("In a local derivative, · stands for a change in the operand.")
        if "forward" in modes and len(self._directions) < self._direction_count:
            remarks.append(
                f"Forward mode takes a pass for each input, and {len(self._directions)} of "
                f"{self._direction_count:,} are shown. Choose others with argnums."
            )
        return tuple(remarks)

    @cached_property
    def _whole(self) -> EvaluationTrace:
        other: Mode = "forward" if self._shown.mode == "reverse" else "reverse"
        sweeps = list(self._shown.sweeps)
        for title, sweep in self._passes(other):
            try:
                with stop_recording():
                    sweeps.append(sweep())
            except Exception as error:  # a custom rule may have one mode only
                sweeps.append(Sweep(other, title, failure=printable(str(error).replace("\n", " "), 500)))
        sweeps.sort(key=lambda sweep: sweep.mode == "forward")
        return replace(self._shown, sweeps=tuple(sweeps), remarks=self._remarks("reverse", "forward"))

    def trace(self) -> EvaluationTrace:
        """All that is shown, in both modes, as records of text."""
        return self._whole

    story = trace

    def to_text(self) -> str:
        """The table. ``str(e)`` is the same, with stand-ins for what standard output cannot encode."""
        return render_text(self._shown)

    def to_dot(self) -> str:
        """The graph as Graphviz source."""
        from autodiff.explain.dot import render_dot

        return render_dot(self._shown)

    def to_svg(self) -> str:
        """The graph as SVG, which needs no Graphviz."""
        from autodiff.explain.svg import render_svg

        return render_svg(self._shown)

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write one offline page that steps through both modes, and return its path."""
        from autodiff.explain.page import render_page

        target, page = Path(path), render_page(self._whole)
        target.write_text(page, encoding="utf-8")
        return target

    def __str__(self) -> str:
        return fitted(self.to_text(), sys.stdout)

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _repr_html_(self) -> str:
        graph = f'<div style="max-height:40em;overflow:auto">{self.to_svg()}</div>'
        # The two classes keep a notebook from reading a user's dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{render_html(self._shown)}{graph}</div>'
