"""Other libraries' arrays. The modules that import PyTorch are loaded only once it is in use."""

from .door import takes_tensors

__all__ = ["takes_tensors"]
