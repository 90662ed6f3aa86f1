"""Finding where a NaN or an infinity came from.

`detector` checks the results of transforms. `provenance` keeps the history of each value that is not
finite, with `sites` to say whose rule was running. `origins` follows that history back, and `diagnosis`
and `remedies` word the error.
"""

from autodiff.explain.anomaly.detector import detect_anomaly

__all__ = ["detect_anomaly"]
