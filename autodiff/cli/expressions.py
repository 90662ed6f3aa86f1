"""An expression as a flat list of steps in postfix order, which runs on a stack and never recurses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autodiff.cli.tokens import Source, Token
from autodiff.transforms.arguments import Function
from autodiff.transforms.derivatives import vjp


class Instruction(NamedTuple):
    """Replace the top `arity` values of the stack by `action` of them. A string pushes that variable."""

    token: Token
    action: Function | str
    arity: int = 0


class Misuse(Exception):
    """Operands that an operation cannot take. The message is advice for the user."""


@dataclass(frozen=True)
class Expression:
    """A parsed expression.

    Attributes
    ----------
    name : from its heading, if it has one
    reading : how it was read, with the signs and brackets that the user left out
    notes : on spellings that have a second, less likely meaning
    """

    source: Source
    name: str | None
    reading: str
    steps: Sequence[Instruction]
    notes: Sequence[str]

    @property
    def variables(self) -> set[str]:
        return {step.action for step in self.steps if isinstance(step.action, str)}

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        for _, _, result in self._run(values):  # noqa: B007
            pass
        return result

    def _run(self, values: Mapping[str, Any]) -> Iterator[tuple[Instruction, list[Any], Any]]:
        stack: list[Any] = []
        for step in self.steps:
            operands = stack[len(stack) - step.arity :]
            del stack[len(stack) - step.arity :]
            try:
                stack.append(values[step.action] if isinstance(step.action, str) else step.action(*operands))
            except Misuse as error:
                raise self.source.error(step.token, str(error)) from None
            except np.linalg.LinAlgError as error:
                message = f"this needs a square matrix, and for inv or solve a regular one ({error})."
                raise self.source.error(step.token, message) from None
            except (ValueError, TypeError):
                message = f"this cannot take {' and '.join(map(_kind, operands[:4]))}."
                raise self.source.error(step.token, message) from None
            yield step, operands, stack[-1]

    def first_not_finite(self, values: Mapping[str, Any], in_value: bool) -> str | None:
        """Where a NaN or an infinity first arises: in a value, or else in an operation's own derivative."""
        varies: list[bool] = []  # a second stack, beside that of the values
        for step, operands, result in self._run(values):
            varying = [varies.pop() for _ in operands][::-1]
            varies.append(isinstance(step.action, str) or any(varying))
            if not np.all(np.isfinite(result)) and (in_value or varies[-1]):
                trouble = f"gives {_brief(result)}"
            elif not in_value and any(varying) and not _has_finite_slopes(step, operands, varying):
                trouble = "has no finite derivative"
            else:
                continue
            place = self.source.place(step.token.start, step.token.end)
            return f"{place}: this {trouble} for {' and '.join(map(_brief, operands[:4]))}."
        return None


def _has_finite_slopes(step: Instruction, operands: list[Any], varying: list[bool]) -> bool:
    def local(*chosen: Any) -> Any:
        assert callable(step.action)
        rest = iter(chosen)
        return step.action(*[next(rest) if varies else x for x, varies in zip(operands, varying)])

    _, slopes = vjp(local, [x for x, varies in zip(operands, varying) if varies])
    return all(np.all(np.isfinite(slope)) for slope in slopes)


def _kind(value: Any) -> str:
    return f"an array of shape {np.shape(value)}" if np.ndim(value) else "a number"


def _brief(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=6, edgeitems=2, formatter={"all": "{:g}".format})


def entry(key: tuple[int | slice, ...]) -> Callable[[Any], Any]:
    def read(x: Any) -> Any:
        if not np.ndim(x):
            raise Misuse("a number has no entries. Give an array, as in x=[1,2], or write * for a product.")
        try:
            return x[key[0] if len(key) == 1 else key]
        except (IndexError, OverflowError):
            raise Misuse(f"{_kind(x)} has no such entry. Entries count from 0.") from None

    return read


def array(*entries: Any) -> Any:
    if len({np.shape(x) for x in entries}) > 1:
        raise Misuse("the rows differ in length. An array needs equal rows.")
    if np.ndim(entries[0]) > 1:  # a few short lists with more axes would broadcast to any size
        raise Misuse("brackets build vectors and matrices only. Give a larger array as x=file.npy.")
    return np.stack(entries)


def scaled(x: Any, y: Any) -> Any:
    """A product written with a dot or a cross, which between vectors would mean something else."""
    if np.ndim(x) and np.ndim(y):
        raise Misuse("between arrays this is ambiguous. Write @ for a dot product, or * entry by entry.")
    return x * y
