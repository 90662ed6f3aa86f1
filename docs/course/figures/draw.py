"""Draws the course's figures from the library's own results: ``python draw.py [FOLDER]``, or `make figures`.

The cost and the staircase are computed by the lessons' own code blocks.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

import autodiff as ad
from autodiff.core.backward import Backward
from autodiff.core.tape import Tape

HERE = Path(__file__).parent
INK, GREY, BLUE, ORANGE = "#1f2328", "#6e7781", "#0b62b5", "#b84a00"
# An opaque background keeps a figure legible on a dark page, and a fixed salt keeps its file the same.
STYLE: Any = {
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "course",
}

# The formula and the place of each slot on the tape of ``sin(x) * y + x**2``.
NODES = [
    ("x", (0.0, 1.0)),
    ("y", (0.0, 2.0)),
    ("v1 = sin(x)", (1.15, 1.0)),
    ("v2 = v1·y", (2.0, 2.0)),
    ("v3 = x²", (2.0, 0.0)),
    ("v4 = v2 + v3", (3.0, 1.0)),
]


def definitions(lesson: str) -> dict[str, Any]:
    """What the first Python block of a lesson defines."""
    text = (HERE.parent / lesson).read_text(encoding="utf-8")
    names: dict[str, Any] = {}
    exec(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[0], names)
    return names


def graph(mode: str | None = None) -> Figure:
    """The running example, with its values, or with the tangents or the adjoints of `mode`."""
    with Tape() as tape:
        x, y = tape.follow(np.float64(1.0)), tape.follow(np.float64(2.0))
        nodes = [x, y, v1 := np.sin(x), v2 := v1 * y, v3 := x**2, v2 + v3]
    one, slots = np.float64(1.0), [node.tag for node in nodes]

    def slope(of: int, by: int) -> float:
        return Backward(tape, [by]).run([(of, one)])[0] or 0.0

    colour, word, numbers = {
        None: (INK, "value", [node.contents for node in nodes]),
        "forward": (BLUE, "tangent", [slope(slot, x.tag) for slot in slots]),
        "reverse": (ORANGE, "adjoint", [slope(slots[-1], slot) for slot in slots]),
    }[mode]
    figure = Figure(figsize=(7.6, 3.1))
    ax = figure.subplots()
    ax.set(xlim=(-0.35, 3.35), ylim=(-0.4, 2.4))
    ax.set_axis_off()
    frame = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": colour}
    boxes = [
        ax.text(*place, f"{name}\n{word} {number:.5g}", ha="center", va="center", color=colour, bbox=frame)
        for (name, place), number in zip(NODES, np.round(numbers, 4))
    ]
    figure.draw_without_rendering()  # an arrow can stop at a box only once that has its size
    for slot, entry in enumerate(tape.entries):
        for parent in [parent for parent in entry.parents if parent is not None]:
            start, end = (slot, parent) if mode == "reverse" else (parent, slot)
            ends = {"patchA": boxes[start].get_bbox_patch(), "patchB": boxes[end].get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": GREY, "linewidth": 1.3, **ends}
            ax.annotate("", NODES[end][1], NODES[start][1], arrowprops=arrow)
            # Each edge here is the only path between its ends, so its local derivative is the whole one.
            label, (a, b) = f"× {slope(slot, parent):.4g}", np.add(NODES[slot][1], NODES[parent][1]) / 2
            is_level = NODES[slot][1][1] == NODES[parent][1][1]
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(a, b + 0.15 * is_level, label, ha="center", va="center", size=10, color=INK, bbox=backing)
    return figure


def cost() -> Figure:
    operations, sizes = definitions("4-cost.md")["operations"], [1, 5, 10, 15, 20]
    figure = Figure(figsize=(7.6, 3.3))
    left, right = figure.subplots(1, 2, sharey=True)
    for job, colour, style, label in [
        ("forward", BLUE, "o-", "forward mode"),
        ("reverse", ORANGE, "s-", "reverse mode"),
        ("value", GREY, "--", "the function alone"),
    ]:
        left.plot(sizes, [operations(job, n, 1) for n in sizes], style, color=colour, label=label)
        right.plot(sizes, [operations(job, 1, m) for m in sizes], style, color=colour)
    left.set(xlabel="inputs n, with one output", ylabel="operations for the Jacobian", xticks=sizes, ylim=0)
    right.set(xlabel="outputs m, with one input", xticks=sizes)
    left.legend()
    return figure


def staircase() -> Figure:
    bisect, a = definitions("7-custom-gradients.md")["bisect"], np.linspace(0.01, 14, 600)
    figure = Figure(figsize=(7.6, 3.2))
    ax = figure.subplots()
    ax.plot(a, [bisect(value) for value in a], color=INK, label="the true root: slope 1 / (3y² + 1)")
    for steps, colour in (4, ORANGE), (6, BLUE):
        label = f"{steps} steps of bisection: slope 0 between jumps"
        ax.step(a, [bisect(value, steps) for value in a], where="mid", color=colour, label=label)
    ax.set(xlabel="a", ylabel="y with y³ + y = a")
    ax.legend(loc="lower right")
    return figure


def step_size() -> Figure:
    h, exact = np.logspace(-16, 0, 161), ad.grad(np.sin)(1.0)
    one_sided, central = (np.sin(1 + h) - np.sin(1)) / h, (np.sin(1 + h) - np.sin(1 - h)) / (2 * h)
    figure = Figure(figsize=(7.6, 3.8))
    ax = figure.subplots()
    ax.loglog(h, abs(one_sided - exact), color=ORANGE, label="one-sided difference")
    ax.loglog(h, abs(central - exact), color=BLUE, label="central difference")
    ax.axhline(2.0**-53, color=GREY, linestyle="--")
    ax.text(1e-16, 3e-16, "the precision of float64", color=INK)
    ax.text(2e-16, 1e-8, "rounding\n∝ 1/h", color=INK)
    ax.text(2e-7, 1e-4, "truncation ∝ h", color=ORANGE, ha="center")
    ax.text(1e-3, 1e-9, "truncation ∝ h²", color=BLUE)
    ax.set(xlabel="step h", ylabel="error in the slope of sin at 1", ylim=(1e-17, 10))
    ax.legend(loc="upper center")
    return figure


FIGURES: dict[str, Callable[[], Figure]] = {
    "graph": graph,
    "forward": partial(graph, "forward"),
    "reverse": partial(graph, "reverse"),
    "cost": cost,
    "staircase": staircase,
    "step-size": step_size,
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(STYLE):
        for name, draw in FIGURES.items():
            draw().savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE)
