"""``autodiff grad``: a function's value and its derivatives at a point."""

import json
from argparse import ArgumentParser, Namespace
from copy import deepcopy
from typing import Any, TextIO

import numpy as np

from autodiff.cli.calls import Call, add_call_arguments, read_call, running, tell_notes
from autodiff.cli.errors import UsageError
from autodiff.cli.terminal import shortened, show
from autodiff.transforms.arguments import derived
from autodiff.transforms.derivatives import value_and_grad
from autodiff.transforms.jacobians import value_and_jacobian

SUMMARY = "Print the value and the derivatives of an expression or a function."


def add_arguments(parser: ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON, with every digit")


def run(options: Namespace, out: TextIO) -> int:
    call = read_call(options)
    with running(call):
        value, gradient = _differentiate(call)
        if not _is_finite(value) or not _is_finite(gradient):
            call.notes.append(_not_finite(call, in_value=not _is_finite(value)))
    if options.json:
        function = call.expression.reading if call.expression else f"{call.file}:{call.name}"
        result = {"function": function, "value": _for_json(value), "gradient": _for_json(gradient)}
        print(json.dumps({**result, "notes": call.notes}, allow_nan=False), file=out)
    else:
        show("\n".join(_lines(call, value, gradient)), out)
    tell_notes(call)
    return 0


def _differentiate(call: Call) -> tuple[Any, dict[str, Any]]:
    """The value, and by name the gradient, or the Jacobian if the value is an array."""

    def as_array(*args: Any, **kwargs: Any) -> Any:
        result = call.f(*args, **kwargs)
        parts = result if isinstance(result, (tuple, list)) and result else [result]
        is_numeric = all(isinstance(x, (int, float, complex)) or hasattr(x, "dtype") for x in parts)
        if not is_numeric or len({np.shape(x) for x in parts}) > 1:
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise UsageError(f"{call.name} returns {kind}. Have it return one number or one array.")
        return np.stack(result) if parts is result else result

    is_complex = any(np.iscomplexobj(x) for _, x in _flat(call.values))
    transform = value_and_grad if is_complex else value_and_jacobian
    function = transform(derived(as_array, call.f, "grad"), tuple(call.places.values()))
    value, derivatives = function(*deepcopy(call.args), **deepcopy(call.kwargs))
    return value, dict(zip(call.places, derivatives or [0.0] * len(call.places)))


def _flat(values: dict[str, Any]) -> list[tuple[str, Any]]:
    """Each array with its label. A value is a dict of arrays if it came from an .npz or a JSON file."""
    flat = []
    for name, x in values.items():
        flat += (
            _flat({f"{name}[{key}]": item for key, item in x.items()}) if isinstance(x, dict) else [(name, x)]
        )
    return [(label, x) for label, x in flat if x is not None]


def _is_finite(value: Any) -> bool:
    return all(np.all(np.isfinite(x)) for _, x in _flat(value if isinstance(value, dict) else {"": value}))


def _not_finite(call: Call, in_value: bool) -> str:
    what = "the value is not finite" if in_value else "a derivative is not finite"
    place = call.expression and call.expression.first_not_finite(call.values, in_value)
    return f"{what}. See {place}" if place else f"{what}. autodiff explain shows where that arises."


def _lines(call: Call, value: Any, gradient: dict[str, Any]) -> list[str]:
    rows = [(call.name, value), *((f"d{call.name}/d{label}", x) for label, x in _flat(gradient))]
    width = max(len(label) for label, _ in rows)
    lines = []
    if call.expression:
        lines.append(f"{call.name}({', '.join(call.values)}) = {shortened(call.expression.reading, 200)}")
    for label, x in rows:
        start = f"{label:{width}} = "
        # Adding zero turns -0 into 0.
        numbers = np.array2string(
            np.asarray(x + 0.0), 100, separator=", ", prefix=start, formatter={"all": "{:.12g}".format}
        )
        lines.append(start + numbers)
    return lines


def _for_json(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so the first two are strings and the last an object."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.astype(complex if np.iscomplexobj(value) else float).tolist()
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, complex):
        return {"real": _for_json(value.real), "imag": _for_json(value.imag)}
    return value if value is None or np.isfinite(value) else json.dumps(value)
