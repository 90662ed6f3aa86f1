"""``autodiff check``: `check_grads` on a named function, with the verdict as the exit code."""

from argparse import ArgumentParser, Namespace
from typing import Any, TextIO

from autodiff.cli.errors import UsageError
from autodiff.cli.models import load_function
from autodiff.cli.points import arguments_for, require_fit, summary
from autodiff.cli.values import MOST_ARRAY_BYTES, MOST_TEXT_BYTES
from autodiff.verify.check import check_grads
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS

SUMMARY = "Check a function's derivatives against finite differences."
EXIT_CODES = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
_FORMS = {
    "gradient": "your gradient or Jacobian; with no name, the function returns its value and its gradient",
    "vjp": "your product of v with the Jacobian, called as (v, *args)",
    "jvp": "your product of the Jacobian with v, called as (v, *args)",
    "hessian": "your Hessian",
    "hvp": "your product of the Hessian with v, called as (v, *args)",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE:NAME|MODULE:NAME --at VALUE [VALUE ...] [options]"
    parser.epilog = "Exits with 0 for pass, 1 for fail, 3 for inconclusive and 2 for a wrong call."
    parser.add_argument(
        "function", metavar="FILE:NAME", help="the function, as in model.py:loss or package.model:loss"
    )
    parser.add_argument(
        "--at",
        metavar="VALUE",
        nargs="+",
        action="extend",
        required=True,
        help=f"its arguments: .npy or .npz files of up to {MOST_ARRAY_BYTES // 10**6} MB, text, CSV or JSON "
        f"files of up to {MOST_TEXT_BYTES // 10**6} MB, or numbers such as 1.5, 1,2,3, [[1,2],[3,4]] or 1+2j",
    )
    for form, meaning in _FORMS.items():
        optional: dict[str, Any] = {"nargs": "?", "const": "true"} if form == "gradient" else {}
        parser.add_argument(f"--{form}", metavar="FILE:NAME", help=meaning, **optional)
    parser.add_argument(
        "--argnums", metavar="N", nargs="+", help="the arguments to move, by position or name, as in 1 or 0,2"
    )
    parser.add_argument(
        "--order", type=int, help="the highest order to check (2, or that of your derivatives)"
    )
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same report (0)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: Namespace, out: TextIO) -> int:
    order = options.order
    if order is not None and order < 1:
        raise UsageError(f"--order must be at least 1, but it is {order}.")
    given = {form: name for form in _FORMS if (name := getattr(options, form)) is not None}
    second = [form for form in given if form in ("hessian", "hvp")]
    if given and order not in (None, 1 + bool(second)):
        form, kind = (second[0], "second") if second else (next(iter(given)), "first")
        other = "" if second else ", or add --hessian or --hvp"
        raise UsageError(f"A check with --{form} is of {kind} order. Leave out --order {order}{other}.")
    if options.seed < 0:
        raise UsageError(f"--seed must be at least 0, but it is {options.seed}.")
    f = load_function(options.function)
    args = arguments_for(f, options.at)
    forms: dict[str, Any] = {}
    for form, name in given.items():
        forms[form] = True if form == "gradient" and name.lower() == "true" else load_function(name)
        if callable(forms[form]):
            require_fit(forms[form], args, takes_vector=form in ("vjp", "jvp", "hvp"))
    try:
        report = check_grads(
            f,
            *args,
            **forms,
            argnums=_argnums(options.argnums),
            order=order,
            seed=options.seed,
            raise_on_failure=False,
        )
    except (TypeError, ValueError) as error:  # the function's own errors become verdicts
        raise UsageError(str(error)) from error
    print(report.to_json() if options.json else f"{report}\nThe point: {summary(f, args)}", file=out)
    return EXIT_CODES[report.verdict]


def _argnums(words: list[str] | None) -> int | str | tuple[int | str, ...] | None:
    """One argument, or a tuple if there are several or a comma."""
    if words is None:
        return None
    text = ",".join(words)
    names = [name.strip() for name in text.strip(" ()[]").split(",") if name.strip()]
    chosen = tuple(int(name) if name.removeprefix("-").isdecimal() else name for name in names)
    return chosen[0] if len(chosen) == 1 and "," not in text else chosen
