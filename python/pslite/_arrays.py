"""From whatever arrays a program has to those that the extension module takes. What fits is not copied."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from _pslite.native import CudaArray, Node

from ._errors import UsageError

# A list, or anything with the buffer protocol, `__array__` or DLPack, such as a tensor on any device.
Array: TypeAlias = Any

_DLPACK_CUDA = 2
# The producer has this stream wait for the array, and the library waits for the stream.
_LEGACY_DEFAULT_STREAM = 1


def _unwrap(array: Array, is_output: bool) -> NDArray[Any] | CudaArray:
    if type(array) is np.ndarray:
        return array
    if getattr(array, "requires_grad", False):
        array = array.detach()
    # NumPy has no such type.
    if str(getattr(array, "dtype", "")) == "torch.bfloat16":
        if is_output:
            raise TypeError("out cannot hold bfloat16")
        array = array.float()
    if hasattr(array, "__dlpack_device__"):
        if array.__dlpack_device__()[0] == _DLPACK_CUDA:
            if hasattr(array, "contiguous") and not is_output:
                array = array.contiguous()
            return CudaArray(array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM))
        if not hasattr(array, "__array__"):
            return np.from_dlpack(array)
    if isinstance(array, bytes) or (is_output and not hasattr(array, "__array__")):
        try:
            array = memoryview(array)
        except TypeError:
            raise TypeError(f"out must be an array, and not a {type(array).__name__}") from None
    return np.asarray(array)


def _integers_in(given: Array, array: NDArray[Any]) -> NDArray[Any] | None:
    """The bits of Python's integers, where NumPy has found no type for them.

    It makes floats of a list that has some below 2**63 and some above, and objects of some columns of pandas.
    """
    if array.dtype.kind != "O" and not (array.dtype.kind == "f" and isinstance(given, list | tuple | range)):
        return None
    exact = np.array(given, object)
    if not all(isinstance(each, int | np.integer) and -(2**63) <= int(each) < 2**64 for each in exact.flat):
        return None
    return np.array([int(each) % 2**64 for each in exact.flat], np.uint64).reshape(exact.shape)


def _on_host(array: NDArray[Any] | CudaArray) -> NDArray[Any]:
    if not isinstance(array, CudaArray):
        return array
    copy = np.empty(array.shape, array.dtype)
    if copy.size:
        array.copy_to_host(copy.reshape(-1).view(np.uint8))
    return copy


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def ids_of(name: str, ids: Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Integers of 64 bits. Signed and unsigned ones with the same bits are the same."""
    array = _on_host(_unwrap(ids, False))
    if (exact := _integers_in(ids, array)) is not None:
        array = exact
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(
            f"{name} must be integers that fit in 64 bits, and not {array.dtype}. Hash any others to integers"
        )
    if array.dtype != dtype and array.dtype in (np.int64, np.uint64):
        array = array.view(dtype)
    return _converted(array, dtype)


def _cast(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype != dtype and array.size:
        if array.dtype.kind not in ("fiu" if dtype.kind == "f" else "iu"):
            raise TypeError(f"{name} must be numbers that convert to {dtype}, and not {array.dtype}")
        if (
            dtype.kind != "f"
            and not np.iinfo(dtype).min <= int(array.min()) <= int(array.max()) <= np.iinfo(dtype).max
        ):
            raise UsageError(f"{name} go from {array.min()} to {array.max()}, which {dtype} cannot hold")
    return _converted(array, dtype)


def host_values(name: str, values: Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Values of this type in host memory."""
    if values is None:
        raise TypeError(f"{name} must be an array, and not None")
    return _cast(name, _on_host(_unwrap(values, False)), dtype)


def any_values(name: str, values: Array, dtype: np.dtype[Any]) -> NDArray[Any] | CudaArray:
    """Values of this type, which stay on a GPU unless they have to be converted."""
    array = _unwrap(values, False)
    if isinstance(array, CudaArray) and array.dtype == dtype.name and 0 not in array.shape:
        return array
    return _cast(name, _on_host(array), dtype)


class Output:
    """A program's `out`.

    Where the library cannot write to it in place, `target` is a copy that `finish` writes back.
    """

    def __init__(self, node: Node, out: Array, dtype: np.dtype[Any], *, takes_gpu: bool = False) -> None:
        self._node = node
        self._array = array = _unwrap(out, True)
        self.shape = tuple(array.shape)
        if np.dtype(array.dtype) != dtype:
            raise TypeError(f"out must hold {dtype}, and not {array.dtype}")
        self.target: NDArray[Any] | CudaArray
        if isinstance(array, CudaArray):
            self.target = array if takes_gpu and 0 not in self.shape else np.empty(self.shape, dtype)
        elif not array.flags.writeable:
            raise UsageError("out is read-only")
        else:
            self.target = _converted(array, dtype)

    def finish(self) -> None:
        if self.target is self._array or isinstance(self.target, CudaArray) or not self.target.size:
            return
        if isinstance(self._array, CudaArray):
            self._array.copy_from_host(self._node, self.target.reshape(-1).view(np.uint8))
        else:
            self._array[...] = self.target
