"""All the checks of one function: whether it can be checked at all, and then each order in each mode."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.claims import BlackBox, Forward, Malformed, Reverse
from autodiff.verify.comparison import Claim, Comparison, Progress
from autodiff.verify.coordinates import Coordinates, Sampled
from autodiff.verify.identities import linearity, transposition
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Standard, judge
from autodiff.verify.report import Entry, Finding
from autodiff.verify.slopes import measure

_FIRST_ORDER_CALLS, _LATER_CALLS = 250, 110  # for many inputs; with the engine's own, under 500


@dataclass
class Checker:
    """The settings of a check. It counts the calls, and keeps the first order's work for a diagnosis."""

    order: int
    modes: Sequence[str]
    random: np.random.Generator
    executor: Executor | None = None
    progress: Progress = lambda results, count: results
    calls: int = 0
    comparison: Comparison | None = None
    black_box: BlackBox | None = None

    def run(
        self, f: Callable[[Any], Any], inputs: Coordinates, name: str, gradient: Any = None
    ) -> list[Finding]:
        findings: list[Finding] = []
        for order in range(1, self.order + 1):
            sampled = self._sample(f, inputs, name, order, findings)
            if sampled is None:
                break
            if sampled.outputs.size and inputs.size:
                calls = _FIRST_ORDER_CALLS if order == 1 else _LATER_CALLS
                comparison = Comparison(sampled, self.random, calls, self.executor, self.progress)
                self.comparison = self.comparison or comparison
                findings += (
                    self._black_box(comparison, gradient) if gradient else self._engine(comparison, order)
                )
            else:
                findings.append(Finding(f"order {order}", INCONCLUSIVE, "There are no numbers to compare."))
            self.calls += sampled.calls
            if order == 1:
                original, weights = (
                    sampled,
                    sampled.outputs.rounded(self.random.uniform(0.5, 1.5, sampled.outputs.size)),
                )
                signs = self.random.choice([-1.0, 1.0], inputs.size) * self.random.uniform(
                    0.5, 1.0, inputs.size
                )
                direction = inputs.rounded(signs * inputs.magnitudes(at_least_typical=True))
            elif all(finding.verdict == PASS for finding in findings):
                findings.append(self._against_values(original, sampled, weights, direction, order))
            if gradient or any(finding.verdict != PASS for finding in findings):
                break
            f = self._derivative(sampled, weights if order == 1 else direction, direction)
        return findings

    def _sample(
        self, f: Any, inputs: Coordinates, name: str, order: int, findings: list[Finding]
    ) -> Sampled | None:
        """The function at the point, or None with a finding if it is not fit to be checked there."""
        check, what = ("the function", "It") if order == 1 else (f"order {order}", "The derivative below it")
        try:
            sampled = Sampled(f, inputs, name)
        except Exception as error:
            reason, advice = (
                f"{what} raised at the point itself. {_described(error)}",
                "Check it where it runs.",
            )
        else:
            if not np.all(np.isfinite(sampled.outputs.point)) or not np.all(np.isfinite(inputs.point)):
                reason, advice = (
                    f"{what} is NaN or infinite at the point itself.",
                    "Check it inside its domain.",
                )
            elif not all(np.array_equal(sampled(inputs.point), sampled.outputs.point) for _ in range(2)):  # type: ignore[arg-type]
                reason = f"{what} differs from call to call at the same point."
                advice = "Seed any random numbers inside the function, and keep it from changing state."
            else:
                return sampled
            self.calls += sampled.calls
        findings.append(Finding(check, INCONCLUSIVE, reason, advice))
        return None

    def _black_box(self, comparison: Comparison, gradient: Any) -> Iterator[Finding]:
        def compare() -> Finding:
            self.black_box = BlackBox(comparison.sampled, gradient)
            return comparison.judge(BlackBox.name, self.black_box)

        yield _guarded(BlackBox.name, compare, comparison)

    def _engine(self, comparison: Comparison, order: int) -> Iterator[Finding]:
        sampled = comparison.sampled
        working: dict[str, Claim] = {}
        for mode in sorted(self.modes, reverse=True):
            kind, space, what = (
                (Reverse, sampled.outputs, "cotangent")
                if mode == "reverse"
                else (Forward, sampled.inputs, "tangent")
            )
            check = f"order {order}, {kind.name}"

            def compare(kind: Any = kind, check: str = check, mode: str = mode) -> Finding:
                claim = kind(sampled)
                finding = comparison.judge(check, claim)
                working[mode] = claim
                return finding

            yield _guarded(check, compare, comparison)
            if mode in working:
                check = f"{check}, linearity"
                yield _guarded(
                    check, partial(linearity, check, working[mode], space, what, comparison), comparison
                )
        if len(working) == 2:
            check = f"order {order}, forward against reverse"
            yield _guarded(
                check,
                partial(transposition, check, working["forward"], working["reverse"], comparison),
                comparison,
            )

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
        check, own, again = (
            f"order {order}, against the function's values",
            original.fresh(),
            derivative.fresh(),
        )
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


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _guarded(check: str, compare: Callable[[], Finding], comparison: Comparison) -> Finding:
    """A finding also where the derivative is malformed, or cannot be computed."""
    try:
        with np.errstate(all="ignore"):
            return compare()
    except Malformed as error:
        is_steep = "infinity" in str(error) and any(s.trouble for c in comparison.slopes for s in c)
        if is_steep:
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
