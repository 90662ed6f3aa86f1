"""What ``is_batched=True`` promises: a first axis that all arrays share, of items that never meet."""

import numpy as np

from autodiff.core.node import primal
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.many_vectors import Spaces

_FEW_ITEMS = 32


def batch_size(spaces: Spaces, what: str) -> int:
    shapes = [space.shape for space in spaces if space]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        fault = "a value with no batch axis" if () in shapes else "batch sizes that differ"
        raise ValueError(
            "With is_batched=True, the first axis of every input and output is the batch, but there "
            f"{'is' if () in shapes else 'are'} {fault}: {what} have the shapes {shapes}.\n"
            "Close over what is the same for every item, and do not sum over the batch."
        )
    return shapes[0][0]


def check_items_apart(matrix: Flattened, name: str) -> None:
    """Pull back from a random half of the items, and from the rest: neither may reach the other.

    Items that meet could all fall in one half if they are few. So those are halved by each bit of their
    numbers in turn, which parts every pair.
    """
    items, generator = matrix.items, np.random.default_rng(0)
    if items < 2:
        return
    bits = np.arange((items - 1).bit_length() if items <= _FEW_ITEMS else 1)
    halves = (generator.permutation(items) >> bits[:, None]) % 2 == 1
    seeded = np.concatenate([halves, ~halves])
    stack = generator.uniform(1, 2, (*seeded.shape, matrix.outputs.size)) * seeded[:, :, None]
    sizes = np.abs(primal(matrix.pull(stack)))
    sizes[~np.isfinite(sizes)] = 0
    if sizes[~seeded].max(initial=0) > 1000 * np.finfo(matrix.dtype).eps * sizes.max(initial=0):
        raise ValueError(
            f"With is_batched=True, each item's output must depend on that item's input alone, "
            f"but {name} mixes the items.\nLeave is_batched out for the derivatives between them."
        )
