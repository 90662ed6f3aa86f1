"""Pumping tests with AnaFlow, and geothermal boreholes with pygfunction."""

import anaflow
import numpy as np
import pygfunction

from tests.packages.judge import check_model


def test_the_drawdown_of_a_well():
    def drawdown(p):
        times, radii = np.array([10.0, 600.0]), np.array([1.0, 3.0])
        steady = anaflow.ext_thiem_2d(radii, 50.0, p[1], p[2], 10.0)
        return anaflow.theis(times, radii, p[0], p[1], rate=-1e-4).sum() + steady.sum()

    check_model(drawdown, 1e-4, 1e-3, 1.0)


def test_the_response_between_two_boreholes():
    def response(p):
        first, second = (pygfunction.boreholes.Borehole(p[0], 4.0, 0.075, x, 0.0) for x in (0.0, p[2]))
        return pygfunction.heat_transfer.finite_line_source(3e8, p[1], first, second)

    check_model(response, 150.0, 1e-6, 7.5)
