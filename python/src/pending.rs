//! A request that is under way, of whichever kind.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use pslite_rs::{OwnedBatch, Request, table};
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::memory::Memory;
use crate::notifier::{Listeners, Notifier};

/// How long a wait goes without a look at Python's signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(25);

/// What a pull of keys gives. All other requests give nothing.
#[derive(Clone, IntoPyObject)]
pub struct Pulled {
    pub count: usize,
    /// Unless they have gone to the program's own array.
    pub values: Option<Memory>,
    pub lens: Memory,
}

pub trait Waitable: Send + Sync + 'static {
    type Output;

    fn wait_timeout(&self, limit: Duration) -> bool;
    fn poll_finished(&self, waker: &Waker) -> bool;
    fn wait(self) -> pslite_rs::Result<Self::Output>;
}

macro_rules! waitable {
    ($request:ty, $parameter:ident: $bound:tt) => {
        impl<$parameter: $bound + 'static> Waitable for $request {
            type Output = $parameter;

            fn wait_timeout(&self, limit: Duration) -> bool {
                self.wait_timeout(limit)
            }

            fn poll_finished(&self, waker: &Waker) -> bool {
                self.poll_finished(waker)
            }

            fn wait(self) -> pslite_rs::Result<$parameter> {
                self.wait()
            }
        }
    };
}

waitable!(Request<B>, B: OwnedBatch);
waitable!(table::Pending<T>, T: Sized);

type Outcome = pslite_rs::Result<Option<Pulled>>;

/// A request of any type, with what turns its output into an outcome.
trait Erased: Send + Sync {
    fn wait_timeout(&self, limit: Duration) -> bool;
    fn poll_finished(&self, waker: &Waker) -> bool;
    fn finish(self: Box<Self>) -> Outcome;
}

impl<W: Waitable, F: FnOnce(W::Output) -> Outcome + Send + Sync> Erased for (W, F) {
    fn wait_timeout(&self, limit: Duration) -> bool {
        self.0.wait_timeout(limit)
    }

    fn poll_finished(&self, waker: &Waker) -> bool {
        self.0.poll_finished(waker)
    }

    fn finish(self: Box<Self>) -> Outcome {
        self.0.wait().and_then(self.1)
    }
}

#[pyclass(frozen)]
pub struct Pending {
    /// `None` once it has been finished.
    request: RwLock<Option<Box<dyn Erased>>>,
    outcome: OnceLock<Outcome>,
    listeners: Arc<Listeners>,
}

impl Pending {
    pub fn new<W: Waitable>(
        request: W,
        finish: impl FnOnce(W::Output) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        Self {
            request: RwLock::new(Some(Box::new((request, finish)))),
            outcome: OnceLock::new(),
            listeners: Arc::default(),
        }
    }

    fn is_finished(&self, ask: impl FnOnce(&dyn Erased) -> bool) -> bool {
        self.request.read().unwrap_or_else(PoisonError::into_inner).as_deref().is_none_or(ask)
    }
}

#[pymethods]
impl Pending {
    /// Returns whether the request has finished within this time.
    fn wait(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        if seconds <= 0.0 {
            return Ok(self.is_finished(|request| request.wait_timeout(Duration::ZERO)));
        }
        let (start, limit) = (Instant::now(), Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        while let Some(left) = limit.checked_sub(start.elapsed()) {
            if py.detach(|| self.is_finished(|request| request.wait_timeout(left.min(SIGNAL_INTERVAL)))) {
                return Ok(true);
            }
            py.check_signals()?;
        }
        self.wait(py, 0.0)
    }

    /// Has the notifier give this token once the request has finished.
    fn notify(&self, notifier: &Notifier, token: u64) {
        self.listeners.add(notifier, token);
        if self.is_finished(|request| request.poll_finished(&self.listeners.clone().into())) {
            self.listeners.wake_by_ref();
        }
    }

    /// Gives the outcome of a request that has finished. It may be asked again, as after an interrupt.
    fn finish(&self, py: Python<'_>) -> PyResult<Option<Pulled>> {
        let finish = || {
            let request = self.request.write().unwrap_or_else(PoisonError::into_inner).take();
            // Dropping the request may take its waker away before the library has woken it.
            self.listeners.wake_by_ref();
            request.expect("it is finished once").finish()
        };
        py.detach(|| self.outcome.get_or_init(finish).clone()).or_raise()
    }
}
