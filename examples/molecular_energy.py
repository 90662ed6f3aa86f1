"""Relax a water molecule in a force field, and find its modes of vibration from the Hessian.

The energy is written atom by atom with `math`. `ad.adapt` differentiates it twice as it stands.
"""

import math

import numpy as np
from scipy.optimize import minimize

import autodiff as ad

MASSES = np.array([16.0, 1.0, 1.0])
BONDS, ANGLES = [(0, 1), (0, 2)], [(1, 0, 2)]
LENGTH, ANGLE = 0.96, math.radians(104.5)
START = np.array([0.0, 0.0, 0.1, 1.1, 0.1, 0.0, 0.2, 0.9, -0.1])


def morse(distance, depth=110.0, stiffness=2.2):
    return depth * (1 - math.exp(-stiffness * (distance - LENGTH))) ** 2


def angle_at(a, vertex, b):
    u, v = a - vertex, b - vertex
    return math.atan2(np.linalg.norm(np.cross(u, v)), np.dot(u, v))


def objective(coordinates):
    """The energy in kcal/mol, for coordinates in ångströms."""
    atoms = np.array(coordinates, dtype=float).reshape(-1, 3)
    stretching = sum(morse(math.dist(atoms[i], atoms[j])) for i, j in BONDS)
    bending = sum(50 * (angle_at(atoms[i], atoms[j], atoms[k]) - ANGLE) ** 2 for i, j, k in ANGLES)
    return stretching + bending


value_and_gradient = ad.value_and_grad(ad.adapt(objective))

if __name__ == "__main__":
    relaxed = minimize(value_and_gradient, START, jac=True).x
    oxygen, first, second = relaxed.reshape(-1, 3)
    degrees = math.degrees(angle_at(first, oxygen, second))
    print(f"Bond {math.dist(oxygen, first):.3f} angstroms, angle {degrees:.1f} degrees.")
    weights = np.repeat(MASSES, 3) ** -0.5
    squares = np.linalg.eigvalsh(ad.hessian(ad.adapt(objective))(relaxed) * np.outer(weights, weights))
    # The first six modes move or turn the whole molecule. The factor converts to waves per centimetre.
    print("Wavenumbers:", (108.59 * np.sqrt(squares[6:])).round())
