"""What an explanation shows, as plain text in plain records. The table, the graph and the page each draw it.

Every string here may come from the user, so whoever draws it must escape it.
"""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["input", "operation", "branch", "fold"]
Mode = Literal["reverse", "forward"]


@dataclass(frozen=True)
class Listing:
    """The source of one of the user's functions. `lines` is empty if it has none, as at a prompt."""

    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Place:
    """A line of the user's program: its listing's position in the trace, its number in the file, its text."""

    listing: int
    line: int
    text: str


@dataclass(frozen=True)
class Edge:
    """How a row depends on an earlier one, `parent`. ``x * x`` has two edges to `x`.

    Attributes
    ----------
    formula : the local derivative, as in ``cos(x)``. It is empty for a branch or a fold, and where the
        derivative is a linear map with no short formula.
    value : what that comes to, or empty if it is not known
    operand : the name of the parent's value, which a fold does not give. It is empty where there is no
        single local derivative: into a branch, a fold or an operation with many operands.
    """

    parent: int
    formula: str = ""
    value: str = ""
    operand: str = ""


@dataclass(frozen=True)
class Row:
    """One line of the evaluation trace.

    Attributes
    ----------
    kind : a "branch" is a comparison or another use that has no derivative, and a "fold" stands for many
        rows that are left out
    name : a parameter's name, or ``v3``. A branch and a fold have none.
    formula : as in ``sin(x)`` or ``v1 > 0``. A fold says what it holds, and an input has none.
    value : a number, a few numbers, or the shape and range of an array. A fold has none.
    notes : sentences on the conventions that were used here, or on why an input gets no derivative
    derivatives : the equations of its adjoint or tangent, in a trace that has a row for each equation
    """

    kind: Kind
    name: str
    formula: str
    value: str
    edges: tuple[Edge, ...] = ()
    place: Place | None = None
    notes: tuple[str, ...] = ()
    is_output: bool = False
    derivatives: tuple[str, ...] = ()


@dataclass(frozen=True)
class Term:
    """One chain-rule product, which runs along an edge.

    Attributes
    ----------
    product : the edge's local derivative applied to the row's adjoint, or to the parent's tangent
    total : the sum that it joins, up to and with this term: the parent's adjoint, or the row's tangent.
        Reverse mode takes the rows last first, and each row's edges in order.
    """

    product: str
    total: str


@dataclass(frozen=True)
class Sweep:
    """One pass of derivatives over the rows.

    Attributes
    ----------
    title : what it finds, as in ``∂f/∂·`` for the adjoints and ``∂·/∂x`` for the tangents from `x`
    seeds : the adjoint or tangent that it starts with, by row
    totals : the final adjoint or tangent of each row, or empty where none arrives
    terms : for each row, a term for each edge, or None where nothing runs along it
    results : the conclusions, each a name and a value, as in ``("∂f/∂x", "3.081")``
    notes : sentences on the conventions that this pass used, by row
    failure : why this pass cannot be had, as when a custom rule has one mode only. The rest is then empty.
    """

    mode: Mode
    title: str
    seeds: dict[int, str] = field(default_factory=dict)
    totals: tuple[str, ...] = ()
    terms: tuple[tuple[Term | None, ...], ...] = ()
    results: tuple[tuple[str, str], ...] = ()
    notes: dict[int, tuple[str, ...]] = field(default_factory=dict)
    failure: str = ""


@dataclass(frozen=True)
class EvaluationTrace:
    """One call, told in at most a few hundred rows, of which the inputs come first.

    Attributes
    ----------
    title : the call, as in ``f(x=1, y=2)``
    value : its result
    operations : how many there were, the folded ones included
    mode : the one to show first
    sweeps : the reverse pass, and then a forward pass for each of the first few inputs. A trace for a table
        or a graph may hold only those of its mode.
    remarks : sentences about the whole
    """

    title: str
    value: str
    operations: int
    mode: Mode
    rows: tuple[Row, ...]
    sweeps: tuple[Sweep, ...]
    listings: tuple[Listing, ...]
    remarks: tuple[str, ...] = ()
