"""PyTorch tensors and JAX arrays, to NumPy and back. A library is used only if the user has imported it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _is_torch(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_jax(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("jax"), "Array", ()))


def is_tensor(leaf: Any) -> bool:
    return _is_torch(leaf) or _is_jax(leaf)


def to_numpy(leaf: Any) -> Any:
    """A tensor as an array, even if it is on a graph or on another device. Other leaves stay as they are."""
    if not is_tensor(leaf) or str(leaf.dtype).startswith("key<"):
        return leaf
    if "bfloat" in str(leaf.dtype) or "float8" in str(leaf.dtype):
        raise TypeError(f"A tensor of dtype {leaf.dtype} is too coarse to take differences of. Use float32.")
    if _is_jax(leaf):
        return np.asarray(leaf)
    if leaf.layout is sys.modules["torch"].strided:
        return leaf.numpy(force=True)
    if leaf.ndim != 2:
        return leaf.to_dense().numpy(force=True)
    from scipy.sparse import coo_array

    leaf = leaf.detach().to_sparse_coo().coalesce()
    if leaf.dense_dim():  # as is the gradient of an embedding
        return leaf.to_dense().numpy(force=True)
    return coo_array((leaf.values().numpy(force=True), tuple(leaf.indices().numpy(force=True))), leaf.shape)


def maker_like(leaf: Any, with_graph: bool = True) -> Callable[[Any], Any] | None:
    """What makes an array into a new tensor like this leaf, or None if the leaf is no tensor."""
    if _is_jax(leaf):
        return sys.modules["jax"].numpy.asarray
    if not _is_torch(leaf):
        return None
    torch, device, requires_grad = sys.modules["torch"], leaf.device, with_graph and leaf.requires_grad
    new_tensor, parameter = torch.tensor, torch.nn.Parameter
    is_parameter = with_graph and isinstance(leaf, parameter)

    def make(array: Any) -> Any:
        tensor = new_tensor(np.asarray(array), device=device, requires_grad=requires_grad)
        return parameter(tensor, requires_grad) if is_parameter else tensor

    return make


def copy_of(tensor: Any) -> Any:
    """A tensor that may be written to or differentiated, with no effect on this one."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad) if _is_torch(tensor) else tensor
