"""Colorimetry with colour-science, and image processing with scikit-image."""

import colour
import numpy as np
from skimage import filters, metrics, restoration, transform

from tests.packages.judge import check_model

IMAGE = np.random.default_rng(0).random((16, 16))


def test_a_colour_difference():
    target = np.array([50, 10, -5.0])
    check_model(lambda p: colour.delta_E(colour.XYZ_to_Lab(colour.sRGB_to_XYZ(p)), target), 0.3, 0.5, 0.2)


def test_a_colour_appearance_model():
    white = np.array([95.05, 100, 108.88])
    check_model(lambda p: colour.XYZ_to_CIECAM02(p, white, 318.0, 20.0).C, 30, 35, 20)


def test_the_similarity_of_a_blurred_image():
    def score(p):
        return metrics.structural_similarity(filters.gaussian(IMAGE ** p[1], p[0]), IMAGE, data_range=1.0)

    check_model(score, 1.2, 0.5)


def test_deconvolution():
    def sharpness(p):
        line = np.exp(-p[0] * np.arange(-1, 2) ** 2)
        restored = restoration.richardson_lucy(IMAGE ** p[1], np.outer(line, line), 3, clip=False)
        return filters.sobel(transform.resize(restored, (10, 12))).sum()

    check_model(sharpness, 1.2, 0.5)
