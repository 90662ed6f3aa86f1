"""All the checks of one function: whether it can be checked at all, and then each order in each mode."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.core.errors import described
from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.cancellation import allow_for_cancellation
from autodiff.verify.claims import Claim, ForwardMode, Infinite, Malformed, ReverseMode
from autodiff.verify.comparison import MOST_INPUTS, Comparison, EntryByEntry, Runner, random_weights
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.directions import AlongDirections
from autodiff.verify.examination import Examination
from autodiff.verify.findings import Entry, Finding, all_pass
from autodiff.verify.identities import linearity, transposition
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Tolerances, judge
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import measure

_LEAVE_OUT = 'If that mode or order is not meant to work, say so, as in modes=("reverse",), order=1.'
_UNFOLLOWED = (
    "The function cannot take tracked values. Try ad.adapt(f), or give its derivative with gradient=."
)


class WrongCall(TypeError):
    """The function is not what the options say that it is. That is an error, and no verdict."""


@dataclass
class Checker:
    """The settings of a check. It counts the calls of the function."""

    order: int
    modes: Sequence[str]
    random: np.random.Generator
    runner: Runner
    calls: int = 0

    def run(self, f: Callable[[Any], Any], inputs: Coordinates, name: str) -> list[Finding]:
        """The checks of the engine's own derivatives."""
        findings: list[Finding] = []
        sizes = np.zeros(())  # from the first on, all the derivatives have one shape
        for order in range(1, self.order + 1):
            sampled = self.sample(f, inputs, name, order, findings)
            if sampled is None:
                break
            sizes = np.maximum(abs(sampled.outputs.point), sizes if order > 2 else 0.0)
            findings += self._engine(self.examine(sampled, order, sizes), order)
            self.calls += sampled.calls
            if not all_pass(findings):
                break
            if order == 1:
                original, (weights, direction) = sampled, self._vectors(sampled)
            else:
                findings.append(self._against_values(original, sampled, weights, direction, order))
                if not all_pass(findings):
                    break
            f = self._derivative(sampled, weights if order == 1 else direction, direction)
        return findings

    def examine(
        self, sampled: Sampled, order: int, sizes: np.ndarray, is_black_box: bool = False
    ) -> Examination:
        """Measure the slopes of a function, or of its derivative, whose outputs have these sizes."""
        names = sampled.inputs.names
        if order > 1 and "reverse" in self.modes and names:  # the outputs are laid out as the inputs are
            sampled.outputs.names = [f"grad_{name}" for name in names]

        def compare(at: Sampled) -> Comparison:
            kind = EntryByEntry if at.inputs.size <= MOST_INPUTS else AlongDirections
            comparison = kind(at, self.random, order)
            comparison.measure(self.runner)
            allow_for_cancellation(
                comparison, np.maximum(sizes, abs(at.outputs.point)), is_derivative=order > 1
            )
            return comparison

        return Examination(sampled, compare, self.runner, order, is_black_box)

    def _vectors(self, sampled: Sampled) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the outputs, and the direction among the inputs, for the higher orders."""
        inputs, outputs, random = sampled.inputs, sampled.outputs, self.random
        weights = random.uniform(0.5, 1.5, outputs.size)
        signed = random_weights(random, inputs.size)
        return outputs.rounded(weights), inputs.rounded(signed * inputs.magnitudes(at_least_typical=True))

    def sample(
        self, f: Callable[[Any], Any], inputs: Coordinates, name: str, order: int, findings: list[Finding]
    ) -> Sampled | None:
        """The function at the point, or None with a finding if it is not fit to be checked there."""
        check, what = ("the function", "It") if order == 1 else (f"order {order}", "The derivative below it")
        try:
            sampled = Sampled(f, inputs, name)
        except WrongCall:
            raise
        except Exception as error:
            self.calls += 1
            problem, advice = f"raised at the point itself. {_with_notes(error)}", "Check it where it runs."
        else:
            if not (obstacle := _obstacle(sampled)):
                return sampled
            self.calls += sampled.calls
            problem, advice = obstacle
        findings.append(Finding(check, INCONCLUSIVE, f"{what} {problem}", advice))
        return None

    def _engine(self, examination: Examination, order: int) -> Iterator[Finding]:
        comparison, sampled = examination.comparison, examination.comparison.sampled
        working: dict[str, Claim] = {}

        def compare(check: str, mode: str) -> Finding:
            claim_at = ReverseMode if mode == "reverse" else ForwardMode
            finding = examination.judge(check, claim_at, claim := claim_at(sampled))
            working[mode] = claim
            return finding

        def attempt(name: str, test: Callable[..., Finding], *args: Any) -> Finding:
            check = f"order {order}, {name}"
            try:
                with np.errstate(all="ignore"):
                    return test(check, *args)
            except Exception as error:
                return _refusal(check, error, sampled, order) or failure(check, error, comparison)

        vectors = {"reverse": (sampled.outputs, "cotangent"), "forward": (sampled.inputs, "tangent")}
        for mode in sorted(self.modes, reverse=True):
            yield attempt(f"{mode} mode", compare, mode)
            if mode in working:
                yield attempt(f"{mode} mode, linearity", linearity, working[mode], *vectors[mode], comparison)
        if len(working) == 2:
            claims = working["forward"], working["reverse"]
            yield attempt("forward against reverse", transposition, *claims, comparison)

    def _derivative(
        self, sampled: Sampled, cotangent: np.ndarray, tangent: np.ndarray
    ) -> Callable[[Any], Any]:
        """A first derivative along a vector, as a function whose own derivative is the next order."""
        f = sampled.f
        if "reverse" in self.modes:
            u = sampled.outputs.vector(cotangent)
            return lambda x: make_vjp(f)(x)[1](u)
        v = sampled.inputs.vector(tangent)
        return lambda x: jvp(f, (x,), (v,))[1]

    def _against_values(
        self, original: Sampled, derivative: Sampled, weights: np.ndarray, direction: np.ndarray, order: int
    ) -> Finding:
        """Compare a higher derivative with differences of the function itself.

        The other checks take differences of the order below. They would miss a rule that is right at the
        point and wrong beside it, since its own derivative is then consistent with it. Differences of a
        high order are too blurred to confirm much, so this check can only refute.
        """
        check = f"order {order}, against the function's values"
        own, again = original.fresh(), derivative.fresh()
        claim = (
            ReverseMode(again)(direction) @ direction
            if "reverse" in self.modes
            else ForwardMode(again)(direction) @ weights
        )
        own.mixing = weights[None]
        (slope,) = measure(replace(own.along(direction), order=order), most_windows=4)
        self.calls += own.calls + again.calls
        verdict, precision = judge(float(claim), slope, 0.0, Tolerances.for_precision(own.eps))
        if verdict != FAIL or slope.trouble:
            return Finding(check, PASS)
        entry = Entry(f"out, {order} times,", "(a random direction)", float(claim), slope, verdict, precision)
        return Finding(check, FAIL, "A rule is right at the point, but wrong beside it.", entries=(entry,))


def _obstacle(sampled: Sampled) -> tuple[str, str] | None:
    """What keeps a function from being checked at its point, and what to try."""
    point, value = sampled.inputs.point, sampled.outputs.point
    if not (point.size and value.size):
        return "has no numbers to compare.", "Give it real or complex inputs and outputs that are not empty."
    if not np.all(np.isfinite(point)):
        return "was given a point with NaN or an infinity in it.", "Check it at a finite point."
    if not np.all(np.isfinite(value)):
        return "is NaN or infinite at the point itself.", "Check it inside its domain."
    if not _repeats(sampled):
        advice = "Seed any random numbers inside the function, and keep it from changing state."
        return "differs from call to call at the same point.", advice
    return None


def _repeats(sampled: Sampled) -> bool:
    """Whether the value settles on the same bits. The first calls under `jit` may differ by rounding."""
    point, value = sampled.inputs.point, sampled.outputs.point
    room, last = np.sqrt(sampled.eps) * np.max(np.abs(value)) + 64 * sampled.eps, None
    for _ in range(4):
        again = sampled(point)
        if again is None or not np.all(np.abs(again - value) <= room):
            return False
        if last is not None and np.array_equal(again, last):
            return True
        last = again
    return False


def _with_notes(error: Exception) -> str:
    return "\n".join([described(error), *getattr(error, "__notes__", ())])


def _refusal(check: str, error: Exception, sampled: Sampled, order: int) -> Finding | None:
    """The finding if an error shows only that the engine cannot follow the code, and no rule to be wrong."""
    if isinstance(error, Malformed):
        return None
    try:
        ReverseMode(sampled)  # recording runs no rule of this order
    except Exception:
        advice = _UNFOLLOWED if order == 1 else _LEAVE_OUT
    else:
        # The engine refuses with a TypeError what it cannot do, and with a ValueError a malformed rule.
        if not isinstance(error, TypeError):
            return None
        advice = _LEAVE_OUT
    return Finding(check, INCONCLUSIVE, f"It could not be computed. {_with_notes(error)}", advice)


def failure(check: str, error: Exception, comparison: Comparison | None) -> Finding:
    """The finding on a derivative that is malformed, or that raised."""
    if not isinstance(error, Malformed):
        return Finding(check, FAIL, f"Computing it raised {_with_notes(error)}")
    columns = comparison.slopes if comparison else []
    if isinstance(error, Infinite) and any(slope.trouble for column in columns for slope in column):
        return Finding(check, INCONCLUSIVE, f"{error} The slope may well be infinite.", "Try another point.")
    return Finding(check, FAIL, str(error))
