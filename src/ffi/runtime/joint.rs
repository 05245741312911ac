//! Running a call on both nodes of a joint process at once, since each node's start and final barrier wait for the other's.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::sync;
use crate::ffi::status::catch_panic;

const ABORT_INTERVAL: Duration = Duration::from_millis(10);

/// One of a runtime's two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Half {
    /// The node of any process, and the server of a joint one.
    Main,
    JointWorker,
}

impl Half {
    pub fn other(self) -> Self {
        match self {
            Self::Main => Self::JointWorker,
            Self::JointWorker => Self::Main,
        }
    }
}

/// Runs `call` for the half `here` on this thread, and for the other half on a new one. Without that thread, it runs
/// neither.
pub(super) fn on_both(here: Half, call: impl Fn(Half) + Send + Sync + 'static) -> Result<()> {
    let call = Arc::new(call);
    let beside = call.clone();
    let thread = sync::spawn("ps-joint", move || beside(here.other()))?;
    call(here);
    sync::join(thread);
    Ok(())
}

/// Starts both nodes. The first start to fail is the result, and `abort` is called for the other half until that has
/// returned.
pub(super) fn start_both(
    start: impl Fn(Half) -> Result<()> + Send + Sync + 'static,
    abort: impl Fn(Half, &Error) + Send + Sync + 'static,
) -> Result<()> {
    let starting = AtomicU8::new(2);
    let failure = Arc::new(OnceLock::new());
    let first_failure = failure.clone();
    on_both(Half::Main, move |half| {
        let started = catch_panic(|| start(half));
        starting.fetch_sub(1, SeqCst);
        let Err(error) = started else { return };
        if first_failure.set(error.clone()).is_err() {
            return;
        }
        // One call may come too early in the other start to end it.
        loop {
            abort(half.other(), &error);
            std::thread::sleep(ABORT_INTERVAL);
            if starting.load(SeqCst) == 0 {
                return;
            }
        }
    })?;
    match failure.get() {
        Some(error) => Err(error.clone()),
        None => Ok(()),
    }
}

/// Finalizes both nodes, and returns the halves for which `finalize` has returned true.
///
/// A node's finalization waits for its handlers and callbacks, apart from its caller. So `here` is the half whose handler or
/// callback this thread is in, if it is in one.
pub(super) fn finalize_both(
    here: Half,
    finalize: impl Fn(Half) -> bool + Send + Sync + 'static,
) -> Result<Vec<Half>> {
    let (sender, ended) = mpsc::channel();
    on_both(here, move |half| {
        if finalize(half) {
            sender.send(half).expect("the receiver outlives both calls");
        }
    })?;
    Ok(ended.try_iter().collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::base::sync::wait_until;

    #[test]
    fn both_starts_run_at_once() {
        let both = Barrier::new(2);
        let start = move |_| {
            both.wait();
            Ok(())
        };
        assert_eq!(start_both(start, |_, _| panic!("nothing has failed")), Ok(()));
    }

    #[test]
    fn the_first_failure_is_returned_and_aborts_the_other_start_until_it_ends() {
        for failing in [Half::Main, Half::JointWorker] {
            let aborts = Arc::new(AtomicU8::new(0));
            let seen = aborts.clone();
            let start = move |half| {
                if half == failing {
                    return Err(Error::misuse("the cause"));
                }
                wait_until(None, || seen.load(SeqCst) >= 3);
                Err(Error::misuse("aborted"))
            };
            let abort = move |half: Half, error: &Error| {
                if half == failing.other() && error.message() == "the cause" {
                    aborts.fetch_add(1, SeqCst);
                }
            };
            assert_eq!(start_both(start, abort), Err(Error::misuse("the cause")));
        }
    }

    #[test]
    fn a_half_is_finalized_on_the_thread_of_its_handler() {
        for here in [Half::Main, Half::JointWorker] {
            let caller = std::thread::current().id();
            assert_eq!(finalize_both(here, move |_| std::thread::current().id() == caller), Ok(vec![here]));
        }
    }
}
