//! What a handler in Python is given, and how it answers.

use std::sync::Mutex;

use bytemuck::Pod;
use pslite_rs::{Key, Operation, Origin, Pairs, Received, Responder};
use pyo3::buffer::Element;
use pyo3::prelude::*;

use crate::errors::{OrRaise, UsageError};
use crate::memory::{HostArray, Memory};

const HAS_EXITED: &str = "its Python is exiting";

fn take_once<T>(slot: &Mutex<Option<T>>) -> PyResult<T> {
    slot.lock()
        .expect("nothing panics under it")
        .take()
        .ok_or_else(|| UsageError::new_err("it has been answered already"))
}

/// A responder for values of any type.
trait Answer: Send + Sync {
    fn respond(&self, to: &Origin, keys: &[Key], values: &Bound<'_, PyAny>, lens: &[i32]) -> PyResult<()>;
    fn reject(&self, to: &Origin, reason: &str) -> pslite_rs::Result<()>;
}

impl<T: Element + Pod + Sync> Answer for Responder<T> {
    fn respond(&self, to: &Origin, keys: &[Key], values: &Bound<'_, PyAny>, lens: &[i32]) -> PyResult<()> {
        let vals = HostArray::<T>::new(values)?;
        values.py().detach(|| self.respond(to, Pairs { keys, vals: vals.as_slice(), lens })).or_raise()
    }

    fn reject(&self, to: &Origin, reason: &str) -> pslite_rs::Result<()> {
        self.reject(to, reason)
    }
}

/// A push or pull that has arrived. The package sees to it that it is answered once.
#[pyclass(frozen)]
pub struct Incoming {
    origin: Origin,
    responder: Box<dyn Answer>,
}

impl Incoming {
    /// Calls `handler` with the request and its arrays.
    pub fn deliver<T: Element + Pod + Sync>(
        request: Received<T>,
        responder: &Responder<T>,
        handler: &Py<PyAny>,
    ) {
        let origin = request.origin();
        let (incoming, [keys, values, lens]) =
            (Self { origin, responder: Box::new(responder.clone()) }, Memory::of_request(request));
        let call = |py: Python<'_>| {
            handler.call1(py, (incoming, keys, values, lens)).map(drop).map_err(|error| error.to_string())
        };
        if let Err(reason) = Python::try_attach(call).unwrap_or_else(|| Err(HAS_EXITED.into())) {
            responder.reject(&origin, &reason).expect("no handler runs in a forked child");
        }
    }
}

#[pymethods]
impl Incoming {
    /// The worker's rank, whether it pushes, whether it pulls, and its `cmd`.
    fn describe(&self) -> (u32, bool, bool, i32) {
        let (origin, operation) = (&self.origin, self.origin.operation());
        (
            origin.sender().rank(),
            operation != Operation::Pull,
            operation != Operation::Push,
            origin.options().cmd,
        )
    }

    fn respond(
        &self,
        keys: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
        lens: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.responder.respond(
            &self.origin,
            HostArray::new(keys)?.as_slice(),
            values,
            HostArray::new(lens)?.as_slice(),
        )
    }

    fn reject(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        py.detach(|| self.responder.reject(&self.origin, reason)).or_raise()
    }
}

/// A command that has arrived.
#[pyclass(frozen)]
pub struct Command(Mutex<Option<pslite_rs::Command>>);

impl Command {
    /// Calls `handler` with the command, its sender's role and rank, its head and its body.
    pub fn deliver(command: pslite_rs::Command, handler: &Py<PyAny>) {
        let mut unanswered = Some(command);
        let call = |py: Python<'_>| {
            let command = unanswered.take().expect("it was just set");
            let (sender, head, body) = (command.sender(), command.head(), command.body().to_vec());
            let command = Py::new(py, Self(Mutex::new(Some(command))))?;
            let called = handler.call1(py, (&command, sender.role().to_string(), sender.rank(), head, body));
            called.map(drop).inspect_err(|_| unanswered = take_once(&command.get().0).ok())
        };
        let failure = Python::try_attach(call)
            .map_or(Some(HAS_EXITED.into()), |called| Some(called.err()?.to_string()));
        if let Some((command, reason)) = unanswered.zip(failure) {
            command.reject(&reason).expect("it is a request");
        }
    }
}

#[pymethods]
impl Command {
    fn respond(&self, py: Python<'_>, body: &[u8]) -> PyResult<()> {
        let command = take_once(&self.0)?;
        py.detach(|| command.respond(body)).or_raise()
    }

    fn reject(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        let command = take_once(&self.0)?;
        py.detach(|| command.reject(reason)).or_raise()
    }
}
