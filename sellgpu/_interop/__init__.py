"""Other libraries' arrays. Only `tensors` imports PyTorch, and only once a tensor is seen."""

from .door import takes_tensors

__all__ = ["takes_tensors"]
