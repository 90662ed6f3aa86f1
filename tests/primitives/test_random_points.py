"""The table of elementwise rules through `check_primitive`. `test_registry` has the independent oracles."""

import numpy as np
import pytest

from autodiff.primitives import elementwise
from autodiff.primitives.kinds import Elementwise
from autodiff.verify import check_primitive

POSITIVE, UNIT = (0, np.inf), (-1, 1)
DOMAINS = {
    **{name: [POSITIVE] for name in ("sqrt", "log", "log2", "log10")},
    **{name: [UNIT] for name in ("arcsin", "arccos", "arctanh")},
    "log1p": [(-1, np.inf)],
    "arccosh": [(1, np.inf)],
    # Away from a divisor of 0, where the jumps crowd together.
    **{name: [(-3, 3), (1, 3)] for name in ("remainder", "fmod", "floor_divide")},
    "power": [POSITIVE, (-3, 3)],
}
UFUNCS = {
    name: p
    for name, p in vars(elementwise).items()
    if isinstance(p, Elementwise) and isinstance(p.function, np.ufunc)
}


@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.sweep(one_in=2)
def test_rule_at_random_shapes_and_points(name):
    reports = check_primitive(UFUNCS[name], *DOMAINS.get(name, ()), order=1, examples=3)
    assert [report.verdict for report in reports] == ["pass"] * 3
