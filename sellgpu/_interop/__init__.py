"""The arrays of libraries other than NumPy and CuPy. No module here imports such a library."""

from .arguments import takes_tensors

__all__ = ["takes_tensors"]
