"""A power flow with PYPOWER, and feedback with python-control."""

import control
import numpy as np
from pypower.api import case9, ppoption, runpf

from tests.packages.judge import check_model


def test_a_power_flow():
    def voltages(p):
        case = case9()
        case["bus"][:, 2] *= p[0]
        case["branch"][:, 3] *= p[1]
        result, _ = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-12))
        return result["bus"][:, 7].sum() + result["gen"][0, 1] / 100

    check_model(voltages, 1.1, 0.9)


def test_a_regulator_and_its_step_response():
    def response(p):
        a, b = np.array([[0, 1], [-p[0], -p[1]]]), np.array([[0.0], [1.0]])
        gain, _, _ = control.lqr(a, b, np.diag([p[2], 1.0]), 1.0, method="scipy")
        closed = control.ss(a - b @ gain, b, [[1, 0]], 0)
        return control.step_response(closed, np.linspace(0, 5, 20)).outputs.sum()

    check_model(response, 2.0, 0.3, 1.5)
