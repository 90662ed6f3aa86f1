"""What ``is_batched=True`` promises: a first axis that all arrays share, of items that never meet."""

import numpy as np

from autodiff.core.node import primal
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.many_vectors import Spaces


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
    """If items never meet, then scaling the cotangent of each scales its gradient alike.

    A custom rule need not be linear. So if that fails, pull back from half of the items and from the rest:
    neither may reach the other. Halving them by each bit of their numbers in turn parts every pair.
    """
    items, generator = matrix.items, np.random.default_rng(0)
    if items < 2:
        return

    def pull(weights: np.ndarray) -> np.ndarray:
        gradients = primal(matrix.pull(cotangents * weights[:, :, None]))
        return np.where(np.isfinite(gradients), gradients, 0)

    cotangents, scales = generator.uniform(1, 2, (items, matrix.outputs.size)), generator.uniform(1, 2, items)
    plain, scaled = pull(np.stack([np.ones(items), scales]))
    noise = 1000 * np.finfo(matrix.dtype).eps * np.abs(plain).max(initial=0)
    if np.abs(scaled - scales[:, None] * plain).max(initial=0) <= noise:
        return
    halves = [(np.arange(items) >> bit) % 2 == 1 for bit in range((items - 1).bit_length())]
    if any(
        np.abs(pull(seeded)[~seeded]).max(initial=0) > noise for seeded in (np.stack([h, ~h]) for h in halves)
    ):
        raise ValueError(
            f"With is_batched=True, each item's output must depend on that item's input alone, "
            f"but {name} mixes the items.\nLeave is_batched out for the derivatives between them."
        )
