"""Break the library on purpose, in one way at a time, and see that the tests notice.

The breaks of breaks.toml are made in a copy of the tree. The exit status is 1 unless all are caught.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from importlib.util import cache_from_source
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).parents[2]
BREAKS = tomllib.loads(Path(__file__).with_name("breaks.toml").read_text(encoding="utf-8"))
SECONDS = 900


@contextmanager
def broken(tree, change):
    """Make one break for the length of a block."""
    file = tree / "autodiff" / change["file"]
    sound = file.read_text(encoding="utf-8")
    if sound.count(change["old"]) != 1:
        raise LookupError(f"{change['old']!r} must occur once in {change['file']}. Mend breaks.toml.")

    def write(text):
        file.write_text(text, encoding="utf-8")
        # Bytecode of the same size and second would pass for current.
        Path(cache_from_source(file)).unlink(missing_ok=True)

    write(sound.replace(change["old"], change["new"]))
    try:
        yield
    finally:
        write(sound)


def run_tests(tree, tests):
    """The exit status of pytest, and the test that failed, if it names one."""
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", "-rfE", *tests]
    environment = os.environ | {
        "PYTHONPATH": str(tree),
        "PYTHONDONTWRITEBYTECODE": "",
        "AUTODIFF_TEST_ALL": "1",
    }
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True, timeout=SECONDS)
    failed = re.search(r"^(?:FAILED|ERROR) (\S+::\w+)", done.stdout, re.MULTILINE)
    return done.returncode, failed and failed[1]


def verdict(tree, change):
    """A break is caught by a test that fails or crashes with it, and passes without it."""
    tests = [f"tests/{name}" for name in change["tests"]]
    try:
        with broken(tree, change):
            status, failed = run_tests(tree, tests)
        if status == pytest.ExitCode.OK:
            return "SURVIVED"
        if status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR):
            return "UNDECIDED: the tests could not be collected"
        if run_tests(tree, [failed] if failed else tests)[0] != pytest.ExitCode.OK:
            return f"UNDECIDED: {failed or 'a test'} fails without the break too"
    except (LookupError, subprocess.TimeoutExpired) as error:
        return f"UNDECIDED: {error}"
    return f"caught by {failed or 'a crash'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the breaks to make (default: all)")
    names = parser.parse_args().names or list(BREAKS)
    if unknown := [name for name in names if name not in BREAKS]:
        parser.error(f"there is no break {unknown[0]}. Choose from {', '.join(BREAKS)}")
    caught = 0
    with TemporaryDirectory() as folder:
        tree = Path(folder, "tree")
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".git", ".venv", ".mypy_cache", "site"))
        for name in names:
            outcome = verdict(tree, BREAKS[name])
            caught += outcome.startswith("caught")
            print(f"{name}: {outcome}", flush=True)
    print(f"{caught} of {len(names)} caught")
    return int(caught < len(names))


if __name__ == "__main__":
    sys.exit(main())
