"""Solar power with pvlib, and wind power with windpowerlib, on pandas time series."""

import numpy as np
import pandas as pd
import pvlib
import pytest
from windpowerlib import density, power_output, wind_speed

from tests.packages.judge import check_model

SITE = pvlib.location.Location(35, -106, "Etc/GMT+7", 1600)
TIMES = pd.date_range("2024-06-21 03:00", periods=18, freq="h", tz=SITE.tz)
SUN, SKY = SITE.get_solarposition(TIMES), SITE.get_clearsky(TIMES, model="simplified_solis")


@pytest.mark.parametrize("model", ["haydavies", "perez"])
def test_irradiance_on_a_tilted_panel(model):
    def total(p):
        light = SUN.apparent_zenith, SUN.azimuth, SKY.dni, SKY.ghi, SKY.dhi, 1320.0
        found = pvlib.irradiance.get_total_irradiance(p[0], p[1], *light, albedo=p[2], model=model)
        return found["poa_global"].sum()

    check_model(total, 30, 170, 0.2)


def test_a_whole_model_chain():
    def energy(p):
        system = pvlib.pvsystem.PVSystem(
            surface_tilt=p[0],
            surface_azimuth=p[1],
            module_parameters={"pdc0": 250, "gamma_pdc": p[2]},
            inverter_parameters={"pdc0": 260},
            temperature_model_parameters={"a": -3.47, "b": -0.0594, "deltaT": 3},
        )
        chain = pvlib.modelchain.ModelChain(system, SITE, aoi_model="physical", spectral_model="no_loss")
        return chain.run_model(SKY).results.ac.sum()

    check_model(energy, 30, 170, -0.004)


@pytest.mark.parametrize("light", [800.0, SKY.ghi[SKY.ghi > 0]], ids=["number", "series"])
def test_the_maximum_power_of_a_diode(light):
    def power(p):
        diode = pvlib.pvsystem.calcparams_desoto(p[0] * light, p[1], 0.004, 1.6, 9.0, 1e-10, 300.0, p[2])
        return np.sum(pvlib.pvsystem.singlediode(*diode)["p_mp"])

    check_model(power, 0.9, 40, 0.3)


def test_a_wind_turbine():
    measured = pd.Series(7 * np.random.default_rng(0).weibull(2, len(TIMES)), TIMES)
    speeds = pd.Series(np.arange(26.0))

    def energy(p):
        at_hub = wind_speed.logarithmic_profile(measured, 10, p[0], p[1])
        air = density.ideal_gas(101325 + 0 * measured, 0, p[0], p[2] + 0 * measured)
        return power_output.power_curve(at_hub, speeds, np.minimum(speeds, 12) ** 3, air, True).sum()

    check_model(energy, 100, 0.15, 280)
