"""Running ops in order, with a tape for each gradient among them.

A gradient can be differentiated only by a tape that was opened before the one that gave it. So all the
tapes open at the start, the last GradientOp's outermost, and each closes when its op has run::

    with GradientTape() as second:
        with GradientTape() as first:
            ...                 # the ops up to the first GradientOp, and then that one
        ...                     # the ops up to the second, which may use the first's outputs
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from autodiff.core.node import Node
from autodiff.numpy.containers import map_leaves
from autodiff.primitives.shapes import copy
from autodiff.training.ops import GradientOp, Op, check_mode
from autodiff.transforms.boundary import release_all
from autodiff.transforms.tapes import GradientTape

_BATCH = -1  # stands for the place of the op that wrote a key, where the batch came with it


def run_ops(ops: Iterable[Op], batch: Mapping[str, Any], mode: str) -> dict[str, Any]:
    """Run, in order, the ops that belong to `mode`.

    Parameters
    ----------
    ops : list of Op and GradientOp
        Any of them may read what an earlier one wrote, and a gradient may be differentiated again.
    batch : dict
    mode : {"train", "eval", "test", "infer"}

    Returns
    -------
    dict
        A new dict: the batch, with the outputs of the ops added.

    Examples
    --------
    >>> ops = [
    ...     Op(lambda x: x**3, "x", "y"),
    ...     GradientOp("y", "slope", inputs="x"),
    ...     GradientOp("slope", "curvature", inputs="x"),
    ... ]
    >>> print(run_ops(ops, {"x": 2.0}, "train")["curvature"])
    12.0
    """
    check_mode(mode)
    if not isinstance(batch, Mapping):
        raise TypeError(f"The batch must be a dict of values by key, but it is a {type(batch).__name__}.")
    ops = list(ops)
    for op in ops:
        if not isinstance(op, Op):
            raise TypeError(f"ops must hold Ops, but it holds {op!r}. Write Op(fn, inputs, outputs).")
    watchers = _find_watchers(ops, batch, mode)
    running = [(place, op) for place, op in enumerate(ops) if mode in op.mode]
    tapes: dict[int, GradientTape] = {}
    blocks: dict[int, ExitStack] = {}
    values: dict[str, Any] = {}
    written: set[str] = set()

    def store(writer: int, items: Iterable[tuple[str, Any]]) -> None:
        for key, value in items:
            values[key] = _watched(key, value, [tapes[place] for place in watchers.get((writer, key), ())])

    with ExitStack() as everything:
        for place, op in reversed(running):
            if isinstance(op, GradientOp):
                blocks[place] = everything.enter_context(ExitStack())
                tape = GradientTape(watch_accessed_variables=op.model is not None)
                tapes[place] = blocks[place].enter_context(tape)
        store(_BATCH, batch.items())
        for place, op in running:
            state = {"mode": mode, "tape": tapes.get(place)}
            try:
                with blocks.get(place, ExitStack()):
                    data = [values[key] for key in op.inputs]
                    if isinstance(op, GradientOp):
                        # Every op ran under this tape, so an output that it never saw is a constant, with
                        # a gradient of zero. A final that came with the batch is a mistake, and stays one.
                        for k, key in enumerate(op.finals, len(op.sources)):
                            data[k] = tapes[place].watch(data[k]) if key in written else data[k]
                    results = op.forward(data, state)
                written.update(op.outputs)
                store(place, zip(op.outputs, results, strict=True))
            except Exception as error:
                error.add_note(f"In ops[{place}], {op!r}.")
                raise
    return {**batch, **{key: release_all(values[key]) for _, op in running for key in op.outputs}}


def _find_watchers(ops: list[Op], batch: Mapping[str, Any], mode: str) -> dict[tuple[int, str], list[int]]:
    """For each ``(writer, key)``, the GradientOps that have that value for a source, outermost first.

    A missing key is found here, before any op has had an effect.
    """
    writers = dict.fromkeys(batch, _BATCH)
    watchers: dict[tuple[int, str], list[int]] = {}
    for place, op in enumerate(ops):
        if mode not in op.mode:
            continue
        for key in op.inputs:
            if key not in writers:
                others = [other for other in ops if other is not op and key in other.outputs]
                reason = "runs later" if any(mode in other.mode for other in others) else "skips this mode"
                raise KeyError(
                    f"{op!r} needs the key {key!r}, but in mode {mode!r} there are only {list(writers)}. "
                    + (f"The op that writes it {reason}." if others else "Add it to the batch, or add an op.")
                )
        if isinstance(op, GradientOp):
            for key in dict.fromkeys(op.sources):
                watchers.setdefault((writers[key], key), []).insert(0, place)
        writers.update(dict.fromkeys(op.outputs, place))
    return watchers


def _watched(key: str, value: Any, tapes: list[GradientTape]) -> Any:
    if tapes:
        # An op may return its argument. Without a copy, uses of the one key would count for the other.
        value = map_leaves(lambda leaf: copy(leaf) if isinstance(leaf, Node) else leaf, value)
    try:
        for tape in tapes:
            value = tape.watch(value)
    except TypeError as error:
        raise TypeError(f"There is no gradient with respect to the key {key!r}. {error}") from None
    return value
