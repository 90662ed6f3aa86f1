"""The step-through page: a trace, its graph, and the style and script that show them, in one HTML file."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from string import Template

from autodiff.explain.evaluation_trace import EvaluationTrace
from autodiff.explain.svg import render_svg


def render_page(trace: EvaluationTrace) -> str:
    """The text of a page that steps through `trace`, one chain-rule product at a time."""
    graph = render_svg(trace, standalone=False)
    return assemble("page", trace.title, asdict(trace), ["steps.js", "page.js"], graph)


def assemble(name: str, title: str, data: object, scripts: Sequence[str], graph: str) -> str:
    """One file from the assets with this name, which asks nothing of the network."""
    script = "".join(map(_asset, ["common.js", *scripts]))
    # One pass fills every slot, so a user's string that looks like a slot is left alone.
    page = Template(_asset("common.html")).substitute(
        title=html.escape(title),
        style=_asset("common.css") + _asset(f"{name}.css"),
        panes=Template(_asset(f"{name}.html")).substitute(graph=graph),
        # With no "<" in it, nothing in the data can end its element or open a comment.
        trace=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # A lone surrogate, as in a file name that is not UTF-8, could not be written out.
    return page.encode(errors="backslashreplace").decode()


def in_notebook(page: str, text: str) -> str:
    """A page in a frame, which keeps it apart from all others. The text is for where frames are removed."""
    frame = (
        f'<iframe srcdoc="{html.escape(page)}" sandbox="allow-scripts" title="Step through the derivative" '
        'style="width:100%;height:700px;border:0;resize:vertical"></iframe>'
    )
    plain = (
        f'<details><summary>As text</summary><pre style="overflow:auto">{html.escape(text)}</pre></details>'
    )
    # The two classes keep a notebook from reading a user's dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{frame}{plain}</div>'


def _asset(name: str) -> str:
    return files("autodiff").joinpath("explain", "assets", name).read_text(encoding="utf-8")
