"""The NumPy functions that refuse a value with a derivative, each with the reason and a way out."""

import numpy as np

from autodiff.numpy.dispatch import refuse

refuse(
    "A file cannot hold a derivative. Save ad.stop_gradient(x).",
    *(np.save, np.savez, np.savez_compressed, np.savetxt),
)
refuse(
    "Dates have no derivative. Pass datetime64 arrays and plain integers.",
    *(np.busday_count, np.busday_offset, np.is_busday, np.datetime_as_string, np.isnat),
)
refuse(
    "A matrix has its own arithmetic, which differentiation would ignore. Use np.block, np.atleast_2d and @.",
    *(np.asmatrix, np.bmat),
)
refuse(
    "It reads raw memory, which holds no derivative. Use the array as it is, or ad.stop_gradient(x).",
    *(np.frombuffer, np.from_dlpack, np.nested_iters),
)
refuse(
    "Text cannot hold a derivative. Use format(x, spec), or pass ad.stop_gradient(x).",
    *(np.format_float_positional, np.format_float_scientific),
)
