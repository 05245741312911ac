//! The plain workers and servers of keys and values, behind one trait for all types of value.

use bytemuck::Pod;
use pslite_rs::{Batch, GpuBatch, Key, Node, Operation, Options, Server, SimpleApp, Worker};
use pyo3::buffer::Element;
use pyo3::prelude::*;

use crate::cuda::CudaArray;
use crate::errors::{OrRaise, UsageError};
use crate::handlers::Incoming;
use crate::memory::{HostArray, Memory};
use crate::pending::{Pending, Pulled};

pub struct Outgoing<'py> {
    pub py: Python<'py>,
    pub operation: Operation,
    pub options: Options,
    pub keys: Vec<Key>,
    /// `None` for a pull whose output the library allocates.
    pub values: Option<Bound<'py, PyAny>>,
    pub lens: Vec<i32>,
}

pub trait Endpoint: Send + Sync {
    fn commands(&self) -> &SimpleApp;

    fn request(&self, _: Outgoing<'_>) -> PyResult<Pending> {
        Err(UsageError::new_err("only a worker can push or pull"))
    }
}

impl Endpoint for SimpleApp {
    fn commands(&self) -> &SimpleApp {
        self
    }
}

impl<T: Pod> Endpoint for Server<T> {
    fn commands(&self) -> &SimpleApp {
        self.commands()
    }
}

impl<T: Element + Pod + Send + Sync> Endpoint for Worker<T> {
    fn commands(&self) -> &SimpleApp {
        self.commands()
    }

    fn request(
        &self,
        Outgoing { py, operation, options, keys, values, lens }: Outgoing<'_>,
    ) -> PyResult<Pending> {
        let pulled = |count, values, lens| Ok(Some(Pulled { count, values, lens: Memory::of_vector(lens) }));
        let Some(values) = values else {
            let batch = Batch { keys, vals: Vec::new(), lens };
            let request = py.detach(|| self.request(operation, batch, options)).or_raise()?;
            return Ok(Pending::new(request, move |Batch { vals, lens, .. }| {
                pulled(vals.len(), Some(Memory::of_vector(vals)), lens)
            }));
        };
        if let Ok(array) = values.cast::<CudaArray>().map(Bound::get) {
            let request = py.detach(|| {
                self.request(operation, GpuBatch { keys, vals: array.typed()?, lens }, options).or_raise()
            })?;
            return Ok(Pending::new(request, move |batch| pulled(batch.vals.len(), None, batch.lens)));
        }
        let array = if operation == Operation::Push {
            HostArray::new(&values)
        } else {
            HostArray::writable(&values)
        }?;
        let request =
            py.detach(|| self.request(operation, array.into_batch(keys, lens), options)).or_raise()?;
        Ok(Pending::new(request, move |batch| pulled(batch.value_count(), None, batch.lens)))
    }
}

/// A server if there is a handler, and otherwise a worker.
pub fn endpoint(
    node: &Node,
    app: i32,
    dtype: &str,
    handler: Option<Py<PyAny>>,
) -> PyResult<Box<dyn Endpoint>> {
    fn typed<T: Element + Pod + Send + Sync>(
        node: &Node,
        app: i32,
        handler: Option<Py<PyAny>>,
    ) -> PyResult<Box<dyn Endpoint>> {
        let Some(handler) = handler else {
            return Ok(Box::new(Worker::<T>::new(node, app, app).or_raise()?));
        };
        let server = Server::<T>::new(node, app).or_raise()?;
        server.set_handler(move |request, responder| Incoming::deliver(request, responder, &handler));
        Ok(Box::new(server))
    }
    match dtype {
        "float32" => typed::<f32>(node, app, handler),
        "float64" => typed::<f64>(node, app, handler),
        "int32" => typed::<i32>(node, app, handler),
        "int64" => typed::<i64>(node, app, handler),
        "uint8" => typed::<u8>(node, app, handler),
        "uint32" => typed::<u32>(node, app, handler),
        "uint64" => typed::<u64>(node, app, handler),
        _ => Err(UsageError::new_err(format!(
            "dtype must be float32, float64, int32, int64, uint8, uint32 or uint64, and not {dtype}"
        ))),
    }
}
