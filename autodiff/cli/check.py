"""``autodiff check``: `check_grads` on a function in a file, with the verdict as the exit code."""

from argparse import ArgumentParser, Namespace
from typing import TextIO

from autodiff.cli.errors import UsageError
from autodiff.cli.models import load_function
from autodiff.cli.points import arguments_for, require_fit, summary
from autodiff.verify.check import check_grads
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS

SUMMARY = "Check a function's derivatives against finite differences."
EXIT_CODES = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE:NAME --at VALUE [VALUE ...] [options]"
    parser.epilog = "Exits with 0 for pass, 1 for fail, 3 for inconclusive and 2 for a wrong call."
    parser.add_argument("function", metavar="FILE:NAME", help="the function, as in model.py:loss")
    parser.add_argument(
        "--at",
        metavar="VALUE",
        nargs="+",
        action="extend",
        required=True,
        help="its arguments: .npy or .npz files, or numbers such as 1.5, 1,2,3, [[1,2],[3,4]] or 1+2j",
    )
    parser.add_argument(
        "--gradient", metavar="FILE:NAME", help="your own gradient for the first argument, to check instead"
    )
    parser.add_argument("--order", type=int, help="the highest order to check (2, or 1 with --gradient)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same report (0)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: Namespace, out: TextIO) -> int:
    order = options.order
    if order is not None and order < 1:
        raise UsageError(f"--order must be at least 1, but it is {order}.")
    if options.gradient is not None and order not in (None, 1):
        raise UsageError(f"A check with --gradient is of first order. Leave out --order {order}.")
    if options.seed < 0:
        raise UsageError(f"--seed must be at least 0, but it is {options.seed}.")
    f = load_function(options.function)
    gradient = None if options.gradient is None else load_function(options.gradient)
    args = arguments_for(f, options.at)
    if gradient is not None:
        require_fit(gradient, args)
    report = check_grads(
        f, *args, gradient=gradient, order=order or 2, seed=options.seed, raise_on_failure=False
    )
    print(report.to_json() if options.json else f"{report}\nThe point: {summary(f, args)}", file=out)
    return EXIT_CODES[report.verdict]
