"""The checks of derivatives from elsewhere: each form that was given, at first order and then at second."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from autodiff.transforms.arguments import Function
from autodiff.verify.claims import ClaimAt, LinearMap
from autodiff.verify.comparison import EntryByEntry, finding_of, random_weights, restricted
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.examination import Examination
from autodiff.verify.findings import Entry, Finding, all_pass
from autodiff.verify.given import Matrix, Product, blocks_of, coarsest_dtype
from autodiff.verify.identities import linearity, transposition
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Tolerances, judge
from autodiff.verify.locating import with_rows_and_columns
from autodiff.verify.mistakes import find_mistake
from autodiff.verify.orders import Checker, failure
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import measure

_MATRICES = {"gradient": "gradient", "hessian": "Hessian"}
_FEW_INPUTS, _RANDOM = 16, "(a random direction)"


@dataclass(frozen=True)
class GivenForms:
    """The derivatives that were given. Each is a function of the point, or of a vector and the point."""

    gradient: Function | None = None
    vjp: Function | None = None
    jvp: Function | None = None
    hessian: Function | None = None
    hvp: Function | None = None

    def names(self, order: int) -> list[str]:
        """Those of one order that were given."""
        names = [field.name for field in fields(self)]
        return [name for name in (names[:3] if order == 1 else names[3:]) if getattr(self, name)]

    def claim(self, name: str, sampled: Sampled) -> Matrix | Product:
        function = getattr(self, name)
        if name not in _MATRICES:
            return Product(function, sampled, name)
        given = function(sampled.inputs.argument(sampled.inputs.point))
        return Matrix(blocks_of(given, sampled, _MATRICES[name]), coarsest_dtype(given), _MATRICES[name])


class BlackBoxChecker:
    """Runs the checks, and keeps the usual mistake that a failure looks like."""

    def __init__(self, checker: Checker, forms: GivenForms) -> None:
        self.checker, self.forms = checker, forms
        self.findings: list[Finding] = []
        self.mistake: str | None = None

    def run(self, f: Function, inputs: Coordinates, name: str) -> None:
        checker, forms = self.checker, self.forms
        if not (sampled := checker.sample(f, inputs, name, 1, self.findings)):
            return
        if forms.names(2) and (sampled.outputs.size != 1):
            raise ValueError(
                f"{forms.names(2)[0]}= needs a function that returns one real number, but {name} returns "
                f"{sampled.outputs.size}. To check the derivative of a Jacobian, pass that as the function."
            )
        with np.errstate(all="ignore"):
            if forms.names(1):
                self._check_order(sampled, 1)
            if forms.names(2) and all_pass(self.findings):
                self._second_order(sampled, name)
        checker.calls += sampled.calls

    def _second_order(self, sampled: Sampled, name: str) -> None:
        source = next((form for form in self.forms.names(1) if form != "jvp"), None)
        if source is None:
            for form in self.forms.names(2):
                self.findings += self._against_values(sampled, form)
            return
        inputs, forms = sampled.inputs, self.forms

        def gradient(x: Any) -> Any:
            at_x = sampled.fresh()
            at_x.inputs = inputs.moved(inputs.flatten(x))
            return inputs.vector(forms.claim(source, at_x)(np.ones(1)))

        if second := self.checker.sample(gradient, inputs, name, 2, self.findings):
            second.outputs.is_lone_argument = inputs.is_lone_argument
            second.eps = sampled.eps
            self._check_order(second, 2)
            self.checker.calls += second.calls

    def _check_order(self, sampled: Sampled, order: int) -> None:
        examination = self.checker.examine(sampled, order, abs(sampled.outputs.point), is_black_box=True)
        comparison, products = examination.comparison, {}

        def attempt(check: str, test: Callable[..., Finding], *args: Any) -> None:
            try:
                self.findings.append(test(check, *args))
            except Exception as error:
                self.findings.append(failure(check, error, comparison))

        def compare(check: str, form: str) -> Finding:
            claim = self.forms.claim(form, sampled)
            finding = self._compare(check, examination, partial(self.forms.claim, form), claim)
            products[form] = claim
            return finding

        for form in self.forms.names(order):
            attempt(f"given {form}", compare, form)
            if form in _MATRICES and self.findings[-1].verdict == FAIL and not self.mistake:
                self._diagnose(form, examination)
            if isinstance(claim := products.get(form), Product):
                what = "tangent" if claim.is_forward else "cotangent"
                attempt(f"given {form}, linearity", linearity, claim, claim.source, what, comparison)
            elif claim and claim.is_matrix_free and not claim.is_forward:
                check = "dot-product test of matvec and rmatvec"
                attempt(check, transposition, claim.push, claim.pull, comparison)
        if "jvp" in products and "vjp" in products:
            attempt(
                "dot-product test of jvp and vjp", transposition, products["jvp"], products["vjp"], comparison
            )

    def _compare(
        self, check: str, examination: Examination, claim_at: ClaimAt, claim: Matrix | Product
    ) -> Finding:
        comparison, sampled = examination.comparison, examination.comparison.sampled
        finding = examination.judge(check, claim_at, claim)
        # In a coarser dtype than the function's, a claim must be as exact to pass, but may not be wrong.
        eps = float(np.finfo(claim.dtype).eps)
        is_coarse = eps > comparison.tolerances.eps
        if finding.verdict == FAIL and is_coarse:
            if examination.judge(check, claim_at, claim, Tolerances.for_precision(eps)).verdict != FAIL:
                reason = f"It is in {claim.dtype}, and is off by no more than that may explain."
                advice = f"Compute it as precisely as the function, or check at a {claim.dtype} point."
                return replace(finding, verdict=INCONCLUSIVE, reason=reason, advice=advice, arrays=())
        is_listed = isinstance(comparison, EntryByEntry) and sampled.mixing is None
        product: LinearMap | None = (
            claim.push if isinstance(claim, Matrix) else claim if claim.is_forward else None
        )
        if sampled.outputs.size > 1 and not is_listed and (finding.verdict == FAIL or not is_coarse):
            if product := product or (comparison.read(claim)[0] if sampled.mixing is None else None):
                finding = with_rows_and_columns(finding, comparison, product)
        return finding

    def _diagnose(self, form: str, examination: Examination) -> None:
        sampled, finding = examination.comparison.sampled, self.findings[-1]
        if finding.is_nearby:
            return
        try:
            given = getattr(self.forms, form)(sampled.inputs.argument(sampled.inputs.point))
            blocks = blocks_of(given, sampled, form)
        except Exception:
            return  # the finding has this error already
        self.mistake = find_mistake(blocks, examination, finding)

    def _against_values(self, sampled: Sampled, form: str) -> list[Finding]:
        """With no gradient to take differences of, compare v·H·v with second differences of the values."""
        check, random = f"given {form}", self.checker.random
        tolerances = Tolerances.for_precision(sampled.eps)
        inputs, entries, asymmetry = sampled.inputs, list[Entry](), 0.0
        sizes = inputs.magnitudes(at_least_typical=True)
        # Each array moves alone, or each input if they are few, and then all move together.
        if inputs.size <= _FEW_INPUTS:
            moves = [(slice(k, k + 1), inputs.label(k, "x")) for k in range(inputs.size)]
        else:
            moves = [(inputs.span(leaf), _RANDOM) for leaf in inputs.arrays()]
        try:
            for site in filter(None, [sampled, sampled.nearby(0.03, random)]):
                shaped = site.fresh()
                shaped.outputs = site.inputs
                claim = self.forms.claim(form, shaped)
                product = claim.push if isinstance(claim, Matrix) else claim
                for span, label in [*moves, *[(slice(None), _RANDOM)] * 3]:
                    v = inputs.rounded(restricted(sizes * random_weights(random, inputs.size), span))
                    u = inputs.rounded(sizes * random_weights(random, inputs.size))
                    ahead, back = u * (image := product(v)), v * product(u)
                    terms = np.hypot.reduce(ahead) + np.hypot.reduce(back)
                    asymmetry = max(asymmetry, abs(ahead.sum() - back.sum()) / terms if terms else 0.0)
                    (slope,) = measure(replace(site.along(v), order=2), most_windows=6)
                    verdict, precision = judge(float(v @ image), slope, float(terms), tolerances)
                    entries.append(Entry("out, 2 times,", label, float(v @ image), slope, verdict, precision))
                if any(entry.claim for entry in entries):
                    break  # else a Hessian that is always zero would pass
        except Exception as error:
            return [failure(check, error, None)]
        how = "with second differences of the values" + ("" if site is sampled else ", at a nearby point too")
        symmetry = Finding(f"{check}, symmetry", PASS)
        if asymmetry > tolerances.forgiven:
            symmetry = replace(
                symmetry, verdict=FAIL, reason=f"u·H v and v·H u differ by a relative {asymmetry:.2g}."
            )
        return [finding_of(check, entries, how), symmetry]
