"""The SVG and Graphviz drawings: what they say, that nothing overlaps, and that a user's text stays text."""

import html
import random
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import autodiff as ad
from autodiff.explain.dot import render_dot
from autodiff.explain.evaluation_trace import Edge, EvaluationTrace, Row, Sweep
from autodiff.explain.layout import arrange
from autodiff.explain.svg import render_svg

TRACE = EvaluationTrace(
    "f(x=3)",
    "9",
    902,
    "reverse",
    (
        Row("input", "x", "", "3"),
        Row("operation", "v1", "x * x", "9", (Edge(0, "x", "3"), Edge(0, "x", "3")), notes=("A tie.",)),
        Row("branch", "", "v1 > 0", "True", (Edge(1),)),
        Row("fold", "", "900 operations", "", (Edge(0), Edge(1))),
        Row("operation", "v2", "abs(v1)", "9", (Edge(1, "a very long formula", "1"),), is_output=True),
    ),
    (
        Sweep("reverse", "∂f/∂·", totals=("6", "1", "", "", "1"), notes={4: ("A kink.",)}),
        Sweep("forward", "∂·/∂x", totals=("1", "6", "", "", "6")),
    ),
    (),
)
AWKWARD = ['"]; a -> b', "\\N \\l \\", "&amp; &#65;", "<b>x</b>", "{a|<p> b}", "]]>--></svg>", "变量 θ'"]


def trace_of(parents):
    rows = tuple(
        Row("operation", f"v{i}", "f" * (i * 7 % 30), "1", tuple(Edge(p, "d" * (p % 9)) for p in own))
        for i, own in enumerate(parents)
    )
    return replace(TRACE, rows=rows, sweeps=())


def trace_saying(text):
    rows = (Row("input", "x", "", text), Row("operation", "", text, "1", (Edge(0, text),), notes=(text,)))
    return replace(TRACE, title=text, rows=rows, sweeps=(Sweep("reverse", "d·", totals=(text, "")),))


def tangle(size, reach, seed):
    rng = random.Random(seed)
    return [
        [rng.randrange(max(0, i - reach), i) for _ in range(rng.randint(0, 3) if i else 0)]
        for i in range(size)
    ]


def groups(svg, kind):
    return [g for g in ElementTree.fromstring(svg).iterfind("{*}g") if kind in g.get("class").split()]


def texts(element, kind):
    return [text.text or "" for text in element.iterfind(f".//{{*}}text[@class='{kind}']")]


def corners(node):
    x, y, width, height = (float(node.find("{*}rect").get(key)) for key in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def pieces(edge):
    """The bounding box of each piece of a path. A Bézier curve stays within that of its control points."""
    for command, numbers in re.findall(r"([A-Za-z])([^A-Za-z]*)", edge.find("{*}path").get("d")):
        values = [float(number) for number in numbers.split()]
        if command == "M":
            x, y = values
            continue
        xs, ys = {"V": ([x], values), "C": (values[::2], values[1::2])}[command]
        yield min(x, *xs), min(y, *ys), max(x, *xs), max(y, *ys)
        x, y = xs[-1], ys[-1]


def overlap(a, b):
    return (
        (a[..., 0] < b[..., 2]) & (b[..., 0] < a[..., 2]) & (a[..., 1] < b[..., 3]) & (b[..., 1] < a[..., 3])
    )


def dot_labels(source):
    """Read labels as Graphviz does, and fail on an escape that it would expand."""
    escapes = {"n": "\n", "\\": "\\", '"': '"'}
    labels = re.findall(r'label="((?:[^"\\]|\\.)*)"[,\]]', source)
    return [html.unescape(re.sub(r"\\(.)", lambda match: escapes[match[1]], label)) for label in labels]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("reverse", ["∂f/∂x = 6", "∂f/∂v1 = 1", "∂f/∂v2 = 1"]),
        ("forward", ["∂x/∂x = 1", "∂v1/∂x = 6", "∂v2/∂x = 6"]),
    ],
)
def test_boxes_show_the_derivatives_and_notes_of_the_mode(mode, expected):
    trace = replace(TRACE, mode=mode)
    picture = ElementTree.fromstring(render_svg(trace))
    assert texts(picture, "derivative") == expected
    assert texts(picture, "note") == ["A tie.", "A kink."][: 2 if mode == "reverse" else 1]
    assert texts(picture, "partial") == ["x", "x", "1"]
    assert f"v1 = x * x\n9\n{expected[1]}" in dot_labels(render_dot(trace))


def test_a_failed_sweep_is_explained():
    trace = replace(TRACE, sweeps=(Sweep("reverse", "∂f/∂·", failure="It has no VJP."),))
    assert "It has no VJP." in render_svg(trace)
    assert "It has no VJP." in render_dot(trace)


def test_each_kind_of_row_looks_different():
    rects = [node.find("{*}rect") for node in groups(render_svg(TRACE), "node")]
    assert len({rect.get("fill") for rect in rects}) == 5
    assert len(set(re.findall(r'fillcolor="(.*?)"', render_dot(TRACE)))) == 5


def test_a_standalone_picture_has_nothing_that_reaches_the_notebook():
    for element in ElementTree.fromstring(render_svg(TRACE)).iter():
        assert not element.tag.endswith(("style", "script"))
        assert "id" not in element.attrib


def test_the_page_finds_each_box_and_arrow():
    svg = render_svg(TRACE, standalone=False)
    nodes, edges = groups(svg, "node"), groups(svg, "edge")
    kinds = ["input", "operation", "branch", "fold", "operation output"]
    assert [node.attrib for node in nodes] == [
        {"class": f"node {kind}", "data-row": str(i)} for i, kind in enumerate(kinds)
    ]
    for node in nodes:
        assert [text.get("class") for text in node.iterfind("{*}text")] == ["formula", "value", "derivative"]
        assert texts(node, "derivative") == [""]
    assert [edge.get("data-row") + edge.get("data-edge") for edge in edges] == "10 11 20 30 31 40".split()
    assert not re.search(r'="#|<style', svg)


def test_both_edges_of_a_square_are_drawn():
    first, second = groups(render_svg(TRACE), "edge")[:2]
    assert abs(list(pieces(first))[-1][0] - list(pieces(second))[-1][0]) > 10
    assert render_dot(TRACE).count("row0 -> row1") == 2


GRAPHS = {
    "one box": [[]],
    "no edges": [[]] * 12,
    "long chain": [[], *([i] for i in range(1200))],
    "one value read throughout": [[], *([0, i] for i in range(299))],
    "fan out and in": [[], *[[0]] * 100, list(range(101))],
    "dense": [list(range(max(0, i - 10), i)) for i in range(40)],
    "near tangle": tangle(300, 12, seed=0),
    "far tangle": tangle(80, 80, seed=1),
}


@pytest.mark.parametrize("has_extra", [True, False])
@pytest.mark.parametrize("parents", GRAPHS.values(), ids=GRAPHS)
def test_arrows_join_their_boxes_and_nothing_runs_through_a_box(parents, has_extra, monkeypatch):
    if not has_extra:
        monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    svg = render_svg(trace_of(parents))
    boxes = np.array([corners(node) for node in groups(svg, "node")])
    left, top, width, height = map(float, ElementTree.fromstring(svg).get("viewBox").split())
    assert (boxes[:, :2] >= (left, top)).all() and (boxes[:, 2:] <= (left + width, top + height)).all()
    assert overlap(boxes[:, None], boxes).sum() == len(boxes)
    edges = groups(svg, "edge")
    assert len(edges) == sum(map(len, parents))
    for edge in edges:
        row = int(edge.get("data-row"))
        parent, child = boxes[parents[row][int(edge.get("data-edge"))]], boxes[row]
        path = np.array(list(pieces(edge)))
        assert not overlap(path[:, None], boxes).any()
        assert parent[0] < path[0, 0] < parent[2] and path[0, 1] == parent[3]
        assert child[0] < path[-1, 0] < child[2] and 0 < child[1] - path[-1, 3] < 10


def test_a_textbook_graph_has_no_crossing():
    pytest.importorskip("fast_sugiyama")
    x, y, sine, product, square = 0, 1, 2, 3, 4
    at = arrange([(80, 40)] * 6, [[], [], [x], [sine, y], [x], [product, square]]).centres
    assert at[x, 0] < at[y, 0]
    assert at[x, 1] < at[sine, 1] < at[y, 1]
    assert at[square, 2] < at[product, 2]


def test_the_same_trace_gives_the_same_picture():
    trace = trace_of(tangle(60, 20, seed=2))
    assert len({render_svg(trace) for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("text", "shown"),
    [*zip(AWKWARD, AWKWARD), ("a\0\n\x1b", r"a\x00\n\x1b"), ("\ud800\uffff", r"\ud800\uffff")],
    ids=range(len(AWKWARD) + 2),
)
def test_text_stays_text(text, shown):
    picture = ElementTree.fromstring(render_svg(trace_saying(text)).encode())
    assert [
        texts(picture, kind) for kind in ("heading", "formula", "value", "derivative", "partial", "note")
    ] == [
        [f"{shown} = 9"],
        ["x", shown],
        [shown, "1"],
        [f"dx = {shown}"],
        [shown],
        [shown],
    ]
    labels = dot_labels(render_dot(trace_saying(text)))
    assert labels == [f"{shown} = 9", f"x\n{shown}\ndx = {shown}", f"{shown}\n1", f" {shown}", shown]


def test_long_text_is_cut():
    trace = trace_saying("word " * 10_000)
    assert float(ElementTree.fromstring(render_svg(trace)).get("width")) < 1000
    assert len(render_dot(trace)) < 2000


def test_a_real_call_is_drawn():
    trace = ad.explain(lambda x, y: x * x * y, 3.0, 2.0).trace()
    assert [
        line.split(" = ")[1] for line in texts(ElementTree.fromstring(render_svg(trace)), "derivative")
    ] == [
        "12",
        "9",
        "2",
        "1",
    ]


def test_the_layout_library_loads_only_to_draw():
    code = "import sys, autodiff.explain.svg; sys.exit('fast_sugiyama' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
