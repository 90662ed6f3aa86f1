"""The compiled routines beneath `find_peaks`. SciPy finds the indices, and their measures are taken again."""

from functools import partial
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.scipy.internals import on_detached
from autodiff.scipy.quirks import peak_finding
from autodiff.staging.adapt.replacements import replaces

for _routine in (peak_finding._local_maxima_1d, peak_finding._select_by_peak_distance):
    replaces(_routine)(partial(on_detached, _routine))


@replaces(peak_finding._peak_prominences)
def _prominences(x: Array, peaks: Array, wlen: int) -> tuple[Array, ...]:
    _, left, right = on_detached(peak_finding._peak_prominences, x, peaks, wlen)
    return x[peaks] - np.maximum(x[left], x[right]), left, right


@replaces(peak_finding._peak_widths)
def _widths(x: Array, peaks: Array, share: Any, prominences: Array, *bases: Array) -> tuple[Array, ...]:
    """Each side of a peak is where the line between two samples crosses a height, or else its base."""
    height, sides = x[peaks] - prominences * share, []
    found = on_detached(peak_finding._peak_widths, x, peaks, share, prominences, *bases)[2:]
    for place, inward in zip(found, (1, -1)):
        outer = (inward * np.floor(inward * place)).astype(int)
        rise = x[np.clip(outer + inward, 0, len(x) - 1)] - x[outer]
        rise = np.where((x[outer] > height) | (rise == 0), np.inf, rise)
        sides.append(outer + inward * (height - x[outer]) / rise)
    return sides[1] - sides[0], height, *sides
