"""The step-through page: a trace, its graph, and the style and script that show them, in one HTML file."""

import base64
import hashlib
import html
import json
from dataclasses import asdict
from importlib.resources import files
from string import Template

from autodiff.explain.evaluation_trace import EvaluationTrace
from autodiff.explain.svg import render_svg


def render_page(trace: EvaluationTrace) -> str:
    """The text of a page that steps through `trace`, and that asks nothing of the network."""
    script = _asset("steps.js") + _asset("page.js")
    # One pass fills every slot, so a user's string that looks like a slot is left alone.
    page = Template(_asset("page.html")).substitute(
        title=html.escape(trace.title),
        style=_asset("page.css"),
        graph=render_svg(trace, standalone=False),
        # With no "<" in it, nothing in the data can end its element or open a comment.
        trace=json.dumps(asdict(trace), separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # A lone surrogate, as in a file name that is not UTF-8, could not be written out.
    return page.encode(errors="backslashreplace").decode()


def _asset(name: str) -> str:
    return files("autodiff").joinpath("explain", "assets", name).read_text(encoding="utf-8")
