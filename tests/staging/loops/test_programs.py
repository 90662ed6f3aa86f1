"""Whole programs compile as true loops, and agree with plain Python."""

import pytest

from tests.staging.loops.checks import agrees_with_python
from tests.staging.loops.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_recorded_once(name, every_loop):
    f, x, data = PROGRAMS[name]()
    report = agrees_with_python(f, x, *data).report()
    assert ": 1 recording" in report
    unrolled = [line for line in report.splitlines() if "is unrolled" in line and "it is short" not in line]
    assert len(unrolled) == (name == "edit_distance_on_a_table"), report  # whose empty table Python makes
