"""Gradients with respect to the Variables that a function reads, rather than to its arguments."""

from typing import Any

from autodiff.core.primitive import settle
from autodiff.core.variable import Variable
from autodiff.transforms.arguments import Function, derived, name_of
from autodiff.transforms.boundary import Leaves, release
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.passes import note_dependence
from autodiff.transforms.tapes import GradientTape
from autodiff.transforms.transformed import Transformed


def implicit_value_and_grad(f: Function) -> Function:
    """A function that returns the value of `f`, and a pair ``(gradient, variable)`` for each Variable read.

    It takes the arguments of `f`, and `output_gradients` as `GradientTape.gradient` does.

    Examples
    --------
    >>> import autodiff as ad
    >>> w = ad.Variable(3.0, name="w")
    >>> ad.implicit_value_and_grad(lambda x: w * w * x)(2.0)
    (np.float64(18.0), [(np.float64(12.0), Variable(3., name='w'))])
    """

    @monitored()
    def both(
        *args: Any, output_gradients: Any = None, **kwargs: Any
    ) -> tuple[Any, list[tuple[Any, Variable]]]:
        with GradientTape() as tape:
            outputs = Leaves.of_output(f(*args, **kwargs), name_of(f))
        variables, recorder = tape.watched_variables(), tape._tape
        vectors = outputs.vectors(output_gradients, "output_gradients")
        seen = [k for k, value in enumerate(outputs.values) if recorder.slot_of(value) is not None]
        note_dependence(recorder, bool(seen), name_of(f))
        value = outputs.rebuild(
            [None if value is None else release(settle(value)) for value in outputs.values]
        )
        if not seen:
            return value, [(variable.space.zeros()[()], variable) for variable in variables]
        gradients = tape.gradient([outputs.values[k] for k in seen], variables, [vectors[k] for k in seen])
        return value, list(zip(gradients, variables, strict=True))

    return Transformed(derived(both, f, "implicit_value_and_grad"), implicit_value_and_grad, f)


def implicit_grad(f: Function) -> Function:
    """A function that returns ``[(gradient, variable), ...]`` for the trainable Variables that `f` reads.

    Examples
    --------
    >>> import autodiff as ad
    >>> w = ad.Variable(3.0, name="w")
    >>> ad.implicit_grad(lambda x: w * w * x)(2.0)
    [(np.float64(12.0), Variable(3., name='w'))]
    """
    both = implicit_value_and_grad(f)
    named = derived(lambda *args, **kwargs: both(*args, **kwargs)[1], f, "implicit_grad")
    return Transformed(named, implicit_grad, f)
