//! Arrays in GPU memory, by DLPack.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;
use pslite_rs::GpuArray;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{OrRaise, UsageError};
use crate::memory::HostArray;
use crate::node::Node;

/// `DLTensor` of dlpack.h, with which a `DLManagedTensor` begins.
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null for a contiguous array.
    strides: *const i64,
    byte_offset: u64,
}

/// A contiguous array on a GPU.
#[pyclass(frozen)]
pub struct CudaArray {
    #[pyo3(get)]
    shape: Vec<usize>,
    /// NumPy's name for the type of the elements.
    #[pyo3(get)]
    dtype: String,
    device: i32,
    address: u64,
    bytes: usize,
    /// It is left unconsumed, so that its own destructor gives the array back.
    capsule: Arc<Py<PyCapsule>>,
}

impl CudaArray {
    pub fn typed<T: Pod>(&self) -> PyResult<GpuArray<T>> {
        // SAFETY: the capsule keeps the memory allocated, and DLPack lets its consumer write to it.
        unsafe { GpuArray::new(self.device, self.address, self.bytes / size_of::<T>(), self.capsule.clone()) }
            .or_raise()
    }
}

#[pymethods]
impl CudaArray {
    #[new]
    fn new(capsule: Bound<'_, PyCapsule>) -> PyResult<Self> {
        // SAFETY: a capsule of this name holds a `DLManagedTensor`, whose shape and strides have `ndim` elements.
        let (tensor, shape, strides) = unsafe {
            let tensor = capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_ref();
            let axes = |first: *const i64| match first.is_null() {
                true => &[][..],
                false => std::slice::from_raw_parts(first, tensor.ndim as usize),
            };
            (tensor, axes(tensor.shape), axes(tensor.strides))
        };
        let mut elements = 1;
        for (axis, &length) in shape.iter().enumerate().rev() {
            if length > 1 && strides.get(axis).is_some_and(|&stride| stride != elements) {
                return Err(UsageError::new_err("an array on a GPU must be contiguous"));
            }
            elements *= length;
        }
        let kind = match (tensor.type_code, tensor.lanes) {
            (0, 1) => "int",
            (1, 1) => "uint",
            (2, 1) => "float",
            _ => {
                return Err(UsageError::new_err(
                    "an array on a GPU must hold integers, or floats that NumPy has",
                ));
            }
        };
        Ok(Self {
            shape: shape.iter().map(|&length| length as usize).collect(),
            dtype: format!("{kind}{}", tensor.bits),
            device: tensor.device_id,
            address: tensor.data.addr() as u64 + tensor.byte_offset,
            bytes: elements as usize * usize::from(tensor.bits / 8),
            capsule: Arc::new(capsule.clone().unbind()),
        })
    }

    fn copy_to_host(&self, bytes: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut host = HostArray::<u8>::writable(bytes)?;
        bytes.py().detach(|| self.typed()?.copy_to_host(host.as_mut_slice()).or_raise())
    }

    fn copy_from_host(&self, node: &Node, bytes: &Bound<'_, PyAny>) -> PyResult<()> {
        let host = HostArray::<u8>::new(bytes)?;
        bytes.py().detach(|| self.typed()?.copy_from_host(&node.0, host.as_slice()).or_raise())
    }
}
