"""The shim with arrays that refuse whatever CuPy would have to compile a kernel for."""

from types import SimpleNamespace

import numpy as np

from . import SimtBackend


class Compiles(AssertionError):
    pass


def refuse(what):
    def method(*arguments, **options):
        raise Compiles(f"CuPy would compile a kernel for {what}; see sellgpu/_primitives.py")

    return method


class DeviceArray(np.ndarray):
    """It can be sliced, viewed and sorted in place, and kernels can use it."""

    __array_ufunc__ = refuse("arithmetic, a comparison or a reduction")
    __array_function__ = refuse("a function of NumPy's")
    __setitem__ = refuse("an assignment")

    def __getitem__(self, key):
        part = super().__getitem__(key)
        return self._unless_copied(part, key) if isinstance(part, np.ndarray) else part

    def reshape(self, *shape):
        return self._unless_copied(super().reshape(*shape), "reshape")

    def ravel(self):
        return self.reshape(-1)

    def _unless_copied(self, result, how):
        if result.size and not np.may_share_memory(plain(result), plain(self)):
            refuse(f"the copy that {how!r} makes")()
        return result


METHODS = "argmax argmin argsort astype copy cumsum fill flatten nonzero repeat searchsorted take"
for name in METHODS.split():
    setattr(DeviceArray, name, refuse(name))


def plain(array):
    return np.ndarray.view(array, np.ndarray)


class StrictBackend(SimtBackend):
    """Like a GPU's, its memory is not the host's: arrays are copied in and out."""

    name = "strict"
    xp = SimpleNamespace(
        ndarray=DeviceArray,
        empty=lambda *arguments: np.empty(*arguments).view(DeviceArray),
        zeros=lambda *arguments: np.zeros(*arguments).view(DeviceArray),
        broadcast_to=lambda array, shape: np.broadcast_to(plain(array), shape).view(DeviceArray),
    )

    def accumulate(self, numbers):
        super().accumulate(plain(numbers))

    def copy_in(self, array):
        if self.is_addressable(array):
            return self.copy(array)
        return super().copy_in(array).view(DeviceArray)

    def copy_out(self, array, destination):
        super().copy_out(plain(array), destination)

    def to_host(self, array):
        return plain(self.asarray(array)).copy()
