//! The library's errors as Python's exceptions.

use pslite_rs::ErrorKind;
use pyo3::prelude::*;

pyo3::import_exception!(pslite._errors, Error);
pyo3::import_exception!(pslite._errors, JobFailedError);
pyo3::import_exception!(pslite._errors, RejectedError);
pyo3::import_exception!(pslite._errors, UsageError);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for pslite_rs::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| match (error.kind(), error.to_string()) {
            (ErrorKind::Config | ErrorKind::Misuse, message) => UsageError::new_err(message),
            (ErrorKind::JobFailed, message) => JobFailedError::new_err(message),
            (ErrorKind::Rejected, message) => RejectedError::new_err(message),
            (_, message) => Error::new_err(message),
        })
    }
}
