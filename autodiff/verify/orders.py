"""All the checks of one function: whether it can be checked at all, and then each order in each mode."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.cancellation import allow_for_cancellation
from autodiff.verify.claims import BlackBox, Blocks, Forward, Infinite, Malformed, Reverse, blocks_of
from autodiff.verify.comparison import Claim, Comparison, Progress
from autodiff.verify.coordinates import Coordinates, Sampled
from autodiff.verify.identities import linearity, transposition
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Standard, judge
from autodiff.verify.progress import unseen
from autodiff.verify.report import Entry, Finding
from autodiff.verify.slopes import measure

_FIRST_ORDER_CALLS, _LATER_CALLS = 250, 110  # for many inputs; with the engine's own, under 500


@dataclass
class Checker:
    """The settings of a check. It counts the calls, and keeps a black box's work for a diagnosis."""

    order: int
    modes: Sequence[str]
    random: np.random.Generator
    executor: Executor | None = None
    progress: Progress = unseen
    calls: int = 0
    comparison: Comparison | None = None
    given: Blocks | None = None

    def run(
        self, f: Callable[[Any], Any], inputs: Coordinates, name: str, gradient: Any = None
    ) -> list[Finding]:
        findings: list[Finding] = []
        sizes = np.zeros(())  # from the first on, all the derivatives have one shape
        for order in range(1, self.order + 1):
            sampled = self._sample(f, inputs, name, order, findings)
            if sampled is None:
                break
            calls = _FIRST_ORDER_CALLS if order == 1 else _LATER_CALLS
            comparison = Comparison(sampled, self.random, calls, self.executor, self.progress)
            sizes = np.maximum(abs(sampled.outputs.point), sizes if order > 2 else 0.0)
            allow_for_cancellation(comparison, sizes, is_derivative=order > 1)
            if gradient is None:
                findings += self._engine(comparison, order)
            else:
                findings.append(
                    _guarded(BlackBox.name, partial(self._black_box, comparison, gradient), comparison)
                )
            self.calls += sampled.calls
            if gradient is not None or not _all_pass(findings):
                break
            if order == 1:
                original, (weights, direction) = sampled, self._vectors(sampled)
            else:
                findings.append(self._against_values(original, sampled, weights, direction, order))
                if not _all_pass(findings):
                    break
            f = self._derivative(sampled, weights if order == 1 else direction, direction)
        return findings

    def _vectors(self, sampled: Sampled) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the outputs, and the direction among the inputs, for the higher orders."""
        inputs, outputs, random = sampled.inputs, sampled.outputs, self.random
        weights = random.uniform(0.5, 1.5, outputs.size)
        signed = random.choice([-1.0, 1.0], inputs.size) * random.uniform(0.5, 1.0, inputs.size)
        return outputs.rounded(weights), inputs.rounded(signed * inputs.magnitudes(at_least_typical=True))

    def _sample(
        self, f: Any, inputs: Coordinates, name: str, order: int, findings: list[Finding]
    ) -> Sampled | None:
        """The function at the point, or None with a finding if it is not fit to be checked there."""
        check, what = ("the function", "It") if order == 1 else (f"order {order}", "The derivative below it")
        try:
            sampled = Sampled(f, inputs, name)
        except Exception as error:
            self.calls += 1
            problem, advice = f"raised at the point itself. {_described(error)}", "Check it where it runs."
        else:
            if not (obstacle := _obstacle(sampled)):
                return sampled
            self.calls += sampled.calls
            problem, advice = obstacle
        findings.append(Finding(check, INCONCLUSIVE, f"{what} {problem}", advice))
        return None

    def _black_box(self, comparison: Comparison, gradient: Callable[[Any], Any]) -> Finding:
        inputs = comparison.sampled.inputs
        self.comparison = comparison
        self.given = blocks_of(gradient(inputs.argument(inputs.point)), comparison.sampled)
        return comparison.judge(BlackBox.name, BlackBox(self.given))

    def _engine(self, comparison: Comparison, order: int) -> Iterator[Finding]:
        sampled = comparison.sampled
        working: dict[str, Claim] = {}

        def compare(check: str, mode: str) -> Finding:
            claim = Reverse(sampled) if mode == "reverse" else Forward(sampled)
            finding = comparison.judge(check, claim)
            working[mode] = claim
            return finding

        def attempt(name: str, test: Callable[..., Finding], *args: Any) -> Finding:
            check = f"order {order}, {name}"
            return _guarded(check, partial(test, check, *args), comparison)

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
            Reverse(again)(direction) @ direction
            if "reverse" in self.modes
            else Forward(again)(direction) @ weights
        )
        own.mixing = weights[None]
        (slope,) = measure(replace(own.along(direction), order=order), most_windows=4)
        self.calls += own.calls + again.calls
        verdict, precision = judge(float(claim), slope, 0.0, Standard.for_precision(own.eps))
        if verdict != FAIL or slope.trouble:
            return Finding(check, PASS)
        entry = Entry(f"out, {order} times,", "(a random direction)", float(claim), slope, verdict, precision)
        return Finding(check, FAIL, "A rule is right at the point, but wrong beside it.", entries=(entry,))


def _all_pass(findings: Sequence[Finding]) -> bool:
    return all(finding.verdict == PASS for finding in findings)


def _obstacle(sampled: Sampled) -> tuple[str, str] | None:
    """What keeps a function from being checked at its point, and what to try."""
    point, value = sampled.inputs.point, sampled.outputs.point
    if not (point.size and value.size):
        return "has no numbers to compare.", "Give it real or complex inputs and outputs that are not empty."
    if not np.all(np.isfinite(point)):
        return "was given a point with NaN or an infinity in it.", "Check it at a finite point."
    if not np.all(np.isfinite(value)):
        return "is NaN or infinite at the point itself.", "Check it inside its domain."
    if any((again := sampled(point)) is None or not np.array_equal(again, value) for _ in range(2)):
        advice = "Seed any random numbers inside the function, and keep it from changing state."
        return "differs from call to call at the same point.", advice
    return None


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _guarded(check: str, compare: Callable[[], Finding], comparison: Comparison) -> Finding:
    """A finding also where the derivative is malformed, or cannot be computed."""
    try:
        with np.errstate(all="ignore"):
            return compare()
    except Malformed as error:
        if isinstance(error, Infinite) and any(s.trouble for column in comparison.slopes for s in column):
            return Finding(
                check, INCONCLUSIVE, f"{error} The slope may well be infinite.", "Try another point."
            )
        return Finding(check, FAIL, str(error))
    except Exception as error:
        # The engine refuses with a TypeError what it cannot do, and with a ValueError a malformed rule.
        if isinstance(error, TypeError) and check != BlackBox.name:
            advice = 'If that mode or order is not meant to work, say so, as in modes=("reverse",), order=1.'
            return Finding(check, INCONCLUSIVE, f"It could not be computed. {_described(error)}", advice)
        return Finding(check, FAIL, f"Computing it raised {_described(error)}")
