//! Host memory that passes between Python and the library without a copy, by the buffer protocol.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pslite_rs::{ForeignBatch, Key, Received};
use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

/// A contiguous array of Python's, which can be used and dropped without the GIL.
///
/// As with NumPy's own functions that release the GIL, the program must leave the array alone meanwhile.
pub struct HostArray<T> {
    values: NonNull<[T]>,
    is_writable: bool,
    /// A `memoryview`, which keeps the array from being freed or resized.
    view: Py<PyMemoryView>,
}

// SAFETY: the values are plain data, and the view may be sent.
unsafe impl<T: Pod> Send for HostArray<T> {}
// SAFETY: a shared one only reads.
unsafe impl<T: Pod> Sync for HostArray<T> {}

impl<T: Element + Pod> HostArray<T> {
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let view = PyMemoryView::from(array)?;
        let buffer = PyBuffer::<T>::get(&view)?;
        let values = match buffer.item_count() {
            0 => NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
            _ => buffer.as_slice_ptr().ok_or_else(|| PyValueError::new_err("the array is not contiguous"))?,
        };
        Ok(Self { values, is_writable: !buffer.readonly(), view: view.unbind() })
    }

    pub fn writable(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let array = Self::new(array)?;
        if array.is_writable { Ok(array) } else { Err(PyValueError::new_err("the array is read-only")) }
    }

    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the view keeps the values, and `PyBuffer` has checked their type and alignment.
        unsafe { self.values.as_ref() }
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        assert!(self.is_writable);
        // SAFETY: the view keeps the values, which are writable.
        unsafe { self.values.as_mut() }
    }

    /// A pull needs an array from [`writable`](Self::writable).
    pub fn into_batch(self, keys: Vec<Key>, lens: Vec<i32>) -> ForeignBatch<T, Py<PyMemoryView>> {
        // SAFETY: the view keeps the values, and the program leaves them alone until the request has finished.
        let mut batch = unsafe { ForeignBatch::new(keys, self.values, self.view) };
        batch.lens = lens;
        batch
    }
}

/// Bytes of the library's, for `numpy.frombuffer`.
#[pyclass(frozen)]
#[derive(Clone)]
pub struct Memory {
    bytes: NonNull<[u8]>,
    is_writable: bool,
    /// It is never locked again. The lock only makes it `Sync`.
    _owner: Arc<Mutex<dyn Send>>,
}

// SAFETY: only Python uses the bytes, and their owner may be sent.
unsafe impl Send for Memory {}
// SAFETY: a shared one only hands the address out.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn of_vector<T: Pod + Send>(mut values: Vec<T>) -> Self {
        let bytes = cast_slice_mut(&mut values).into();
        Self { bytes, is_writable: true, _owner: Arc::new(Mutex::new(values)) }
    }

    /// The keys, the values and the lengths. Only the values are writable.
    pub fn of_request<T: Pod>(request: Received<T>) -> [Self; 3] {
        let owner = Arc::new(Mutex::new(request));
        let mut request = owner.lock().expect("it is new");
        let (keys, lens) = (cast_slice(request.pairs().keys).into(), cast_slice(request.pairs().lens).into());
        let values = cast_slice_mut(request.vals_mut()).into();
        [(keys, false), (values, true), (lens, false)].map(|(bytes, is_writable)| Self {
            bytes,
            is_writable,
            _owner: owner.clone(),
        })
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let &Self { bytes, is_writable, .. } = this.get();
        let (start, len) = (bytes.as_ptr().cast(), bytes.len() as isize);
        // SAFETY: Python gives a view to fill. It then refers to this object, whose owner keeps the bytes.
        let status = unsafe {
            pyo3::ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, (!is_writable).into(), flags)
        };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}
