"""Gradients, and products of a Jacobian or a Hessian with a vector."""

from typing import Any

from autodiff.core.progenitor import active
from autodiff.primitives.elementwise import detach
from autodiff.transforms.arguments import Argnums, Function, derived, name_of, select, unpack
from autodiff.transforms.boundary import Leaves, map_tracked
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.passes import Pushforward, Recording, check_scalar
from autodiff.transforms.quick_gradient import is_lone_real, quick_gradient
from autodiff.transforms.transformed import Transformed


def _pullback(recording: Recording, v: Any, release: bool) -> Any:
    cotangents = map(recording.orient, recording.outputs.vectors(v, "The cotangent v"))
    return recording.gradient(list(cotangents), release)


@monitored(part=1)
def _value_and_gradient(f: Function, x: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux and not active() and is_lone_real(x):
        return quick_gradient(f, x)
    recording = Recording(f, x, has_aux)
    gradient = recording.gradient([check_scalar(recording.outputs, f).ones()], release=True)
    return (recording.value(), recording.aux) if has_aux else recording.value(), gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function with a real scalar output.

    Parameters
    ----------
    f : callable
    argnums : int, str, or a tuple of them
        The position or name of the argument to differentiate. A tuple gives a tuple of gradients.
    has_aux : bool
        Whether `f` returns ``(output, aux)``, of which only the first is differentiated.

    Returns
    -------
    callable
        Takes the arguments of `f`, and returns the gradient, or ``(gradient, aux)``. The gradient has
        the structure, shapes and dtypes of the argument.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.grad(lambda x: np.sum(x**3))(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = _value_and_gradient(*select(f, argnums, args, kwargs), has_aux)
        return (result, value[1]) if has_aux else result

    return Transformed(derived(gradient, f, "grad", argnums), grad, f, argnums, has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but it returns ``(value, gradient)``, or ``((value, aux), gradient)``.

    Examples
    --------
    >>> import autodiff as ad
    >>> print(*ad.value_and_grad(lambda x: x * x)(3.0))
    9.0 6.0
    """

    def both(*args: Any, **kwargs: Any) -> Any:
        return _value_and_gradient(*select(f, argnums, args, kwargs), has_aux)

    return Transformed(derived(both, f, "value_and_grad", argnums), value_and_grad, f, argnums, has_aux)


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the sum of the outputs, which for an elementwise function is its derivative.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.elementwise_grad(np.square)(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    @monitored()
    def gradient(*args: Any, **kwargs: Any) -> Any:
        recording = Recording(*select(f, argnums, args, kwargs))
        if any(space and space.dtype.kind == "c" for space in recording.outputs.spaces):
            raise TypeError(
                f"elementwise_grad needs a real output, but {name_of(f)} returned a complex one.\n"
                "Take its real or imaginary part, or use ad.jvp."
            )
        return _pullback(recording, None, release=True)

    return Transformed(derived(gradient, f, "elementwise_grad", argnums), elementwise_grad, f, argnums)


def make_vjp(f: Function, argnums: Argnums = 0) -> Function:
    """A function that runs `f` once and returns ``(out, pullback)``.

    ``pullback(v)`` gives ``v J``, as often as it is called. None, for `v` or a leaf of it, means ones.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> out, pullback = ad.make_vjp(np.square)(np.array([1.0, 2.0]))
    >>> pullback([1, 0]), pullback()
    (array([2., 0.]), array([2., 4.]))
    """

    @monitored("the value of the function", part=0)
    def record(*args: Any, **kwargs: Any) -> tuple[Any, Function]:
        recording = Recording(*select(f, argnums, args, kwargs))

        @monitored()
        def pullback(v: Any = None) -> Any:
            return _pullback(recording, v, release=False)

        return recording.value(), pullback

    return Transformed(derived(record, f, "make_vjp", argnums), make_vjp, f, argnums)


@monitored(part=1)
def vjp(f: Function, xs: Any, v: Any = None) -> tuple[Any, Any]:
    """The output of `f` and the product ``v J``, by reverse mode.

    Parameters
    ----------
    f : callable
    xs : tuple, list or any argument
        The positional arguments if it is exactly a tuple or a list, and otherwise the one argument.
    v : optional
        A cotangent with the structure of the output. None, for it or for a leaf, means ones.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.vjp(lambda x: x @ x, np.ones((2, 2)), [[1, 0], [0, 0]])[1]
    array([[2., 1.],
           [1., 0.]])
    """
    recording = Recording(unpack(f, xs), xs)
    return recording.value(), _pullback(recording, v, release=True)


@monitored(part=1)
def jvp(f: Function, xs: Any, v: Any = None, method: str = "forward") -> tuple[Any, Any]:
    """The output of `f` and the product ``J v``.

    Parameters
    ----------
    f : callable
    xs : tuple, list or any argument
        As for `vjp`.
    v : optional
        A tangent with the structure of `xs`. None, for it or for a leaf, means ones.
    method : {"forward", "double_backward"}
        Carry tangents along with no tape, or take the VJP of the VJP with respect to a dummy cotangent.

    Examples
    --------
    >>> import autodiff as ad
    >>> print(*ad.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0)))
    6.0 3.0
    """
    if method == "forward":
        inputs = Leaves.of_input(xs)
        run = Pushforward(unpack(f, xs), inputs, inputs.vectors(v, "The tangent v"))
        return run.value(), run.outputs.derivative(run.tangents)
    if method == "double_backward":
        recording = Recording(unpack(f, xs), xs)
        tangents = recording.push_by_double_backward(recording.inputs.vectors(v, "The tangent v"))
        return recording.value(), recording.outputs.derivative(tangents)
    raise ValueError(f'method must be "forward" or "double_backward", but it is {method!r}.')


@monitored()
def hvp(f: Function, xs: Any, v: Any) -> Any:
    """The product ``H v`` of the Hessian of a scalar function, at the cost of a few gradients.

    `xs` and `v` are as for `jvp`, and the result has their structure.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    # The Hessian is symmetric, so v H serves, and that asks no forward mode of custom rules.
    return _pullback(Recording(grad(unpack(f, xs)), xs), v, release=True)


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of each array in a container, as a constant to every differentiation.

    Examples
    --------
    >>> import autodiff as ad
    >>> print(ad.grad(lambda x: x * ad.stop_gradient(x))(3.0))
    3.0
    """
    return map_tracked(detach, x)
