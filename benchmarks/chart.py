"""Draw the speed-ups of a run that was saved with ``python -m benchmarks --save FILE``."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.contenders import BASELINE, COMPILED, COMPILED_BASELINE, SUBJECT, TORCH
from benchmarks.fields import FIELDS
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import WORKLOADS

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "performance.svg"
PANELS = {  # the suffix of a case's label, the subject and its peer
    "Without jit, against autograd": ("", SUBJECT, BASELINE),
    "Without jit, against PyTorch": ("", SUBJECT, TORCH),
    "With jit, against jax.jit": (", jit", COMPILED, COMPILED_BASELINE),
}
GROUPS = {"Workloads": WORKLOADS, "Further programs": PROGRAMS, "Twenty fields": FIELDS}
MEAN = "geometric mean"

# The chart brings its own paper, since an image cannot know the colour of the page around it.
PAPER, INK, FAINT, GRID, WIN, LOSS = "#fbfbfa", "#1f2328", "#59636e", "#e1e4e8", "#2f6fb3", "#c2410c"
STYLE = {"font.size": 10, "text.color": INK, "svg.hashsalt": "performance"}  # the salt makes ids repeatable


def speedups(figures):
    """For each panel that has figures, the peer's time over ours, by case."""
    panels = {}
    for title, (suffix, subject, peer) in PANELS.items():
        for name in WORKLOADS | PROGRAMS | FIELDS:
            measured = figures.get(name + suffix, {})
            ours, theirs = (measured.get(library, {}).get("seconds") for library in (subject, peer))
            if ours and theirs:
                panels.setdefault(title, {})[name] = theirs / ours
    return panels


def _lines(panels):
    """The chart's lines from the top: a label, whether it stands out, and a ratio or None for each panel."""
    for heading, group in GROUPS.items():
        names = [name for name in group if any(name in panel for panel in panels)]
        if not names:
            continue
        yield heading, True, [None] * len(panels)
        for name in names:
            yield name, False, [panel.get(name) for panel in panels]
        columns = [[panel.get(name) for name in names] for panel in panels]
        yield MEAN, True, [None if None in column else geometric_mean(column) for column in columns]


def _draw_bar(axes, line, ratio, bold):
    lost = ratio < 1
    axes.barh(line, ratio - 1, left=1, height=0.66, color=LOSS if lost else INK if bold else WIN)
    text = f"{ratio:.2f}× (loss)" if lost else f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1.1 else 2}f}×"
    style = {"color": LOSS if lost else INK, "weight": "bold" if lost or bold else "normal", "size": 9}
    axes.annotate(text, (max(ratio, 1), line), (4, 0), textcoords="offset points", va="center", **style)


def draw(panels, machine):
    """One panel of bars for each peer, on one logarithmic scale. A loss points left."""
    labels, bold, ratios = zip(*_lines(list(panels.values())))
    every = [ratio for panel in panels.values() for ratio in panel.values()]
    limits = min(0.5, min(every) / 1.2), max(10, 2.6 * max(every))
    ticks = [tick for tick in (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 1000) if limits[0] <= tick <= limits[1]]

    figure = Figure(figsize=(10, 1.4 + 0.26 * len(labels)), facecolor=PAPER, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    figure.suptitle("Value and gradient: how many times faster autodiff is", weight="bold", size=13)
    figure.supxlabel(f"Logarithmic scale. {machine}.", color=FAINT, size=8, wrap=True)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, title, column in zip(row, panels, zip(*ratios)):
        axes.set(xscale="log", xlim=limits, ylim=(len(labels) - 0.4, -0.5), facecolor=PAPER, axisbelow=True)
        axes.set_title(title, size=11)
        axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks], color=FAINT)
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
        axes.grid(axis="x", color=GRID)
        axes.axvspan(limits[0], 1, color=LOSS, alpha=0.07, linewidth=0)
        axes.axvline(1, color=INK, linewidth=0.8)
        for line, ratio in enumerate(column):
            if ratio is not None:
                _draw_bar(axes, line, ratio, bold[line])
    row[0].set_yticks(range(len(labels)), labels)
    for label in row[0].get_yticklabels():
        text = label.get_text()
        label.set(color=FAINT if text in GROUPS else INK, style="italic" if text in GROUPS else "normal")
        label.set_weight("bold" if text == MEAN else "normal")
    return figure


def save(panels, machine, image=IMAGE):
    with rc_context(STYLE):
        draw(panels, machine).savefig(image, metadata={"Date": None, "Creator": None})


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("file", type=Path, help="the saved run")
    text = "the image to write (default: docs/images/performance.svg)"
    parser.add_argument("-o", "--output", type=Path, default=IMAGE, help=text)
    options = parser.parse_args(arguments)
    try:
        saved = json.loads(options.file.read_text())
        panels, machine = speedups(saved["figures"]), saved["machine"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        parser.error(f"{options.file} cannot be read as a run written by --save: {error}")
    if not panels:
        parser.error("nothing to draw: --save the tables gradient, jit or programs, with a peer installed")
    save(panels, machine, options.output)


if __name__ == "__main__":
    main()
