"""An array on GPU 0 that offers DLPack, as a framework's tensor does."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

DLPACK_CUDA = 2
STREAM_NON_BLOCKING = 1

cuda = ctypes.CDLL("libcuda.so")
context = c_void_p()
assert (
    cuda.cuInit(0)
    == cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    == cuda.cuCtxPushCurrent_v2(context)
    == 0
)

stream = c_void_p()
assert cuda.cuStreamCreate(byref(stream), STREAM_NON_BLOCKING) == 0

new_capsule = ctypes.pythonapi.PyCapsule_New
new_capsule.restype, new_capsule.argtypes = ctypes.py_object, [c_void_p, c_char_p, c_void_p]


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
    )


class GpuArray:
    OFFSET = 256

    def __init__(self, values, strides=None):
        self._like, start = values, c_uint64()
        assert cuda.cuMemAlloc_v2(byref(start), c_size_t(self.OFFSET + values.nbytes)) == 0
        self._address = c_uint64(start.value + self.OFFSET)
        assert cuda.cuMemcpyHtoD_v2(self._address, c_void_p(values.ctypes.data), c_size_t(values.nbytes)) == 0
        axes = c_int64 * values.ndim
        layout = axes(*values.shape), strides and axes(*strides)
        kind = "iuf".index(values.dtype.kind), 8 * values.itemsize, 1
        self._tensor = ManagedTensor(start.value, (DLPACK_CUDA, 0), values.ndim, *kind, *layout, self.OFFSET)

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, stream):
        assert stream == 1
        return new_capsule(ctypes.addressof(self._tensor), b"dltensor", None)

    def to_host(self):
        copy = np.empty_like(self._like)
        assert (
            cuda.cuMemcpyDtoHAsync_v2(
                c_void_p(copy.ctypes.data), self._address, c_size_t(copy.nbytes), stream
            )
            == 0
        )
        assert cuda.cuStreamSynchronize(stream) == 0
        return copy
