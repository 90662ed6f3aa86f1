"""Steam tables with iapws, and the adsorption of a mixture with pyIAST, fitted to pandas data."""

import numpy as np
import pandas as pd
import pyiast
from iapws import IAPWS95, IAPWS97

from tests.packages.judge import check_model


def test_an_expansion_of_steam():
    def enthalpy(p):
        inlet = IAPWS97(P=p[0], h=p[1])
        return inlet.T + IAPWS97(P=p[0] / 30, s=inlet.s).h

    check_model(enthalpy, 3.0, 3000.0)


def test_the_density_of_water():
    check_model(lambda p: IAPWS95(P=p[0], T=p[1]).rho, 3.0, 500.0)


def test_a_mixture_on_an_adsorbent():
    pressures = np.linspace(0.1, 10, 15)
    frames = [
        pd.DataFrame({"P": pressures, "L": m * k * pressures / (1 + k * pressures)})
        for m, k in ((5, 0.4), (3, 2))
    ]
    isotherms = [pyiast.ModelIsotherm(frame, "L", "P", "Langmuir") for frame in frames]
    check_model(
        lambda p: pyiast.iast(p[0] * np.array([p[1], 1 - p[1]]), isotherms, warningoff=True)[0], 2.0, 0.3
    )
