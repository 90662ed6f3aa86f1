"""Ops: the steps of a pipeline, which name what they read and write by the keys of a dict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autodiff.core.variable import Variable
from autodiff.training.parameters import trainable_variables
from autodiff.transforms.arguments import Function, name_of

MODES = ("train", "eval", "test", "infer")
Names = str | Iterable[str]


def _names(given: Names, what: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{what} must be a string or a list of strings, but it is {given!r}.")
    return names


def _keys(given: Names | None, what: str) -> list[str]:
    if isinstance(given, (set, frozenset)):
        raise TypeError(f"{what} are matched by position, and a set has no order. Pass a list.")
    return [] if given is None else _names(given, what)


def check_mode(mode: str) -> str:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"Unknown mode {mode!r}. The modes are {', '.join(map(repr, MODES))}.")
    return mode


def _modes(mode: Names | None) -> frozenset[str]:
    """The modes in which an op runs, with negations worked out."""
    if mode is None:
        return frozenset(MODES)
    names = _names(mode, "mode")
    if not names:
        raise ValueError("mode is empty. Name at least one mode, or pass None to run in all of them.")
    named = frozenset(check_mode(name.removeprefix("!")) for name in names)
    negated = {name.startswith("!") for name in names}
    if len(negated) > 1:
        raise ValueError(
            f"mode cannot mix plain and negated modes, as {names} does. "
            "List either the modes to run in, or the modes to leave out."
        )
    return frozenset(MODES) - named if negated.pop() else named


class Op:
    """A function whose arguments and results are keys of a batch.

    Parameters
    ----------
    fn : callable
        Takes one argument per input. It returns the value of its one output, or a tuple or list with a
        value for each of several.
    inputs, outputs : str or list of str
    mode : str or collection of str, optional
        When it runs: in some of "train", "eval", "test" and "infer", or in all but some, as in "!infer".
        None means always.

    Examples
    --------
    >>> Op(divmod, ["a", "b"], ["quotient", "rest"]).forward([7, 2], {})
    [3, 1]
    """

    def __init__(self, fn: Function, inputs: Names, outputs: Names, mode: Names | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function, but it is {fn!r}. Write Op(fn, inputs, outputs).")
        self.fn = fn
        self._connect(_keys(inputs, "inputs"), _keys(outputs, "outputs"), mode)

    def _connect(self, inputs: list[str], outputs: list[str], mode: Names | None) -> None:
        if len(set(outputs)) < len(outputs):
            raise ValueError(f"outputs names a key twice, in {outputs}. Give each result its own key.")
        self.inputs, self.outputs, self.mode = inputs, outputs, _modes(mode)

    def _check_data(self, data: Sequence[Any]) -> None:
        if not isinstance(data, (list, tuple)):
            raise TypeError(f"data must be a list of the values of {self.inputs}, not {type(data).__name__}.")
        if len(data) != len(self.inputs):
            raise ValueError(f"data must hold one value for each of {self.inputs}, but it has {len(data)}.")

    def forward(self, data: Sequence[Any], state: Mapping[str, Any]) -> list[Any]:
        """The value of each output, given the value of each input in `data`."""
        self._check_data(data)
        result, count = self.fn(*data), len(self.outputs)
        if count <= 1:
            return [result] * count
        if not isinstance(result, (tuple, list)) or len(result) != count:
            found = f"{len(result)} values" if isinstance(result, (tuple, list)) else "one value"
            raise ValueError(f"{self!r} returned {found}. Return a tuple with one value for each output.")
        return list(result)

    def __repr__(self) -> str:
        return f"Op({name_of(self.fn)}, inputs={self.inputs}, outputs={self.outputs})"


class GradientOp(Op):
    """An op whose outputs are gradients: one for each final, of the sum of its elements.

    Parameters
    ----------
    finals : str or list of str
        The values to differentiate.
    outputs : str or list of str
        Where to put the gradient of each final.
    inputs : str or list of str, optional
        For each final, the value to differentiate it with respect to.
    model : optional
        In place of `inputs`: an object with ``trainable_variables``, or a nested container of Variables.
        Each output is then a list, in the order of this op's `variables`.
    mode : str or collection of str, optional
        As for `Op`.
    retain_graph : bool, optional
        Whether the tape is kept after the last final. By default, whether the tape is persistent.

    Attributes
    ----------
    inputs : all the keys that it reads: the `sources`, then the `finals`
    sources : the keys that were given as `inputs`

    Examples
    --------
    >>> import autodiff as ad
    >>> with ad.GradientTape() as tape:
    ...     x = tape.watch(2.0)
    ...     y = x**3
    >>> GradientOp(finals="y", outputs="slope", inputs="x").forward([x, y], {"tape": tape})
    [np.float64(12.0)]
    """

    def __init__(
        self,
        finals: Names,
        outputs: Names,
        inputs: Names | None = None,
        model: Any = None,
        mode: Names | None = None,
        *,
        retain_graph: bool | None = None,
    ) -> None:
        if (inputs is None) == (model is None):
            raise ValueError("Give exactly one of inputs and model: what to differentiate with respect to.")
        self.sources, self.finals = _keys(inputs, "inputs"), _keys(finals, "finals")
        self.model, self.retain_graph = model, retain_graph
        self._connect(self.sources + self.finals, _keys(outputs, "outputs"), mode)

        lengths = {"inputs": len(self.sources)} if model is None else {}
        lengths |= {"finals": len(self.finals), "outputs": len(self.outputs)}
        if len(set(lengths.values())) > 1 or not self.finals:
            found = ", ".join(f"{length} {name}" for name, length in lengths.items())
            raise ValueError(
                f"The lists of keys must have the same length, at least 1, but there are {found}."
            )
        # An object may make its Variables on its first call, so only a container can be checked now.
        if model is not None and not hasattr(model, "trainable_variables"):
            self._find_variables()

    @property
    def variables(self) -> list[Variable]:
        """The model's trainable Variables, each of them once. It is empty if there is no model."""
        return [] if self.model is None else self._find_variables()

    def _find_variables(self) -> list[Variable]:
        found = trainable_variables(self.model)
        if not found:
            raise TypeError(
                f"The model, of type {type(self.model).__name__}, has no trainable Variable. Pass an object "
                "with trainable_variables, or a container of ad.Variable. For plain arrays, use inputs."
            )
        return found

    def forward(self, data: Sequence[Any], state: Mapping[str, Any]) -> list[Any]:
        """One gradient per final, from ``state["tape"]``. `data` holds the inputs, then the finals."""
        self._check_data(data)
        if (tape := state.get("tape")) is None:
            raise KeyError("state has no 'tape'. Pass the GradientTape that saw the finals, or use run_ops.")
        count = len(self.finals)
        sources = data[:count] if self.model is None else [self.variables] * count
        retained = [True] * (count - 1) + [self.retain_graph]
        return [
            tape.gradient(final, source, retain_graph=retain)
            for final, source, retain in zip(data[-count:], sources, retained, strict=True)
        ]

    def __repr__(self) -> str:
        sources = f"inputs={self.sources}" if self.model is None else f"model=<{type(self.model).__name__}>"
        return f"GradientOp(finals={self.finals}, outputs={self.outputs}, {sources})"
