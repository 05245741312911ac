//! Waiting for a request without a thread that sleeps on it, as a future does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::customer::Customer;

/// While it lives, the program counts as waiting for a request: the I/O thread polls the links for it, and the stall rule
/// applies.
pub(crate) struct Watch {
    customer: Arc<Customer>,
    timestamp: i32,
}

impl Watch {
    /// The request has been issued, in this process.
    pub fn new(customer: Arc<Customer>, timestamp: i32) -> Self {
        customer.endpoint.waiters.fetch_add(1, Relaxed);
        if let Some(backend) = customer.router.backend() {
            backend.expect_more_now();
        }
        Self { customer, timestamp }
    }

    /// Has the request's end wake this waker, in place of an earlier one. Returns false if it has ended already.
    pub fn register(&self, waker: &Waker) -> bool {
        self.customer.endpoint.wake_on_retirement(self.timestamp, waker.clone())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Customer { router, endpoint, .. } = &*self.customer;
        if router.birth.is_inherited() {
            return;
        }
        let _unused = endpoint.table.lock().wakers.remove(&self.timestamp);
        endpoint.waiters.fetch_sub(1, Relaxed);
        if let Some(backend) = router.backend() {
            backend.expect_less();
        }
    }
}
