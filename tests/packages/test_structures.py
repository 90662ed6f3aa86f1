"""Finite elements with scikit-fem, and a steel frame with PyNite."""

import numpy as np
import skfem
from Pynite import FEModel3D
from skfem.helpers import dot, grad
from skfem.models.elasticity import lame_parameters, linear_elasticity

from tests.packages.judge import check_model


def test_a_conductivity_field():
    def heat(p):
        basis = skfem.Basis(skfem.MeshTri().refined(3), skfem.ElementTriP1())
        field = basis.interpolate(p[0] + p[1] * basis.doflocs[0] ** 2)
        stiffness = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v))).assemble(basis, k=field)
        load = skfem.LinearForm(lambda v, w: np.sin(p[2] * w.x[1]) * v).assemble(basis)
        condensed = skfem.solve(*skfem.condense(stiffness, load, D=basis.get_dofs()))
        return condensed @ skfem.solve(*skfem.enforce(stiffness, load, D=basis.get_dofs()))

    check_model(heat, 1.3, 0.4, 2.0)


def test_the_shape_of_a_cantilever():
    def deflection(p):
        mesh = skfem.MeshQuad().refined(2)
        basis = skfem.Basis(mesh.scaled([p[0], 1.0]), skfem.ElementVector(skfem.ElementQuad1()))
        stiffness = linear_elasticity(*lame_parameters(p[1], p[2])).assemble(basis)
        held = basis.get_dofs(mesh.facets_satisfying(lambda x: x[0] == 0))
        return skfem.solve(*skfem.condense(stiffness, np.ones(basis.N), D=held)).sum()

    check_model(deflection, 3.0, 100.0, 0.3)


def test_a_frame():
    def sway(p):
        model = FEModel3D()
        for name, x, y in (("A", 0, 0), ("B", p[3], 0), ("C", p[3], 100)):
            model.add_node(name, x, y, 0)
        model.add_material("steel", p[0], 11200, 0.3, 2.8e-4)
        model.add_section("beam", 20, p[1], 1.5 * p[1], 250)
        for name in ("AB", "BC"):
            model.add_member(name, *name, "steel", "beam")
        model.def_support("A", *[True] * 6)
        model.add_node_load("C", "FX", p[2])
        model.analyze_linear()
        return model.nodes["C"].DX["Combo 1"]

    check_model(sway, 29000, 100, -5, 168)
