"""Thin films with tmm, and diffraction with prysm."""

import numpy as np
import tmm
from prysm import coordinates, geometry, polynomials, propagation

from tests.packages.judge import check_model


def test_a_coherent_stack():
    def response(p):
        indices, depths = [1, p[2], 3.3 + 0.1j, 1.5], [np.inf, p[0], p[1], np.inf]
        fields = tmm.coh_tmm("s", indices, depths, p[3], 600)
        absorbed = tmm.absorp_in_each_layer(fields)[2] + tmm.position_resolved(2, 20.0, fields)["absor"]
        return fields["R"] + absorbed + tmm.ellips(indices, depths, p[3], 600)["psi"]

    check_model(response, 100, 300, 2.2, 0.3)


def test_a_film_on_a_thick_substrate():
    def transmittance(p):
        indices, depths = [1, p[2], 1.5 + 0.001j, 1], [np.inf, p[0], p[1], np.inf]
        return tmm.inc_tmm("s", indices, depths, ["i", "c", "i", "i"], p[3], 700)["T"]

    check_model(transmittance, 100, 3000, 2.2, 0.3)


def test_a_point_spread_function():
    r, angle = coordinates.cart_to_polar(*coordinates.make_xy_grid(32, diameter=2))

    def core(p):
        phase = p[0] * polynomials.zernike_nm(2, 0, r, angle) + p[1] * polynomials.zernike_nm(3, 1, r, angle)
        pupil = propagation.Wavefront.from_amp_and_phase(geometry.circle(1, r), phase, 0.55, 1 / 16)
        return pupil.focus(100, Q=2).intensity.data[32, 30:34].sum()

    check_model(core, 50, 30)
