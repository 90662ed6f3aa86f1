"""Seeing what a differentiation did: tables, graphs, a step-through page, and the origin of a NaN."""

from typing import TYPE_CHECKING, Any

from autodiff.transforms.arguments import Argnums, Function, check_function
from autodiff.transforms.vmap import refuse_batches

if TYPE_CHECKING:
    from autodiff.explain.explanation import Explanation


def explain(
    f: Function, /, *args: Any, mode: str = "reverse", argnums: Argnums | None = None, **kwargs: Any
) -> "Explanation":
    """Run ``f(*args, **kwargs)`` on a tape, and show how its derivative comes about, as a textbook would.

    Parameters
    ----------
    f : callable
        It may take at most 200,000 operations. Loops and helper functions are folded.
    *args, **kwargs
        The point. Every argument with a number in it is an input.
    mode : "reverse" or "forward"
        Whether to show adjoints or tangents.
    argnums : int, str, or a tuple of them, optional
        The arguments that are inputs, if not all.

    Returns
    -------
    Explanation
        Print it for the text. It steps in a notebook, and makes LaTeX, SVG, a page and a worksheet.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> e = ad.explain(lambda x, y: np.sin(x) * y, 0.0, 2.0)
    >>> print(str(e).splitlines()[-2])
    ∂f/∂x = 2
    """
    from autodiff.explain.explanation import Explanation
    from autodiff.explain.recording import record

    check_function(f, "explain")
    refuse_batches("explain", (args, kwargs))
    if mode not in ("reverse", "forward"):
        raise ValueError(f'mode must be "reverse" or "forward", but it is {mode!r}.')
    return Explanation(record(f, args, kwargs, argnums), "reverse" if mode == "reverse" else "forward")
