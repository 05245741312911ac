//! Keeps a program's deleters off the control thread, and out from under a link's lock. A deleter may block for long,
//! or call the library. Where one falls due in such a place, the thread `ps-reclaim` runs it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;

use super::sync::{self, Mutex};
use super::sys::Birth;

/// Why a thread may run none of the program's code.
#[derive(Clone, Copy, PartialEq)]
enum Ban {
    UnderLock,
    ControlThread,
}

thread_local! {
    static BAN: Cell<Option<Ban>> = const { Cell::new(None) };
}

/// While it lives, the thread that made it runs none of the program's code.
pub(crate) struct NoProgramCode {
    outer: Option<Ban>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl NoProgramCode {
    #[inline]
    pub fn under_lock() -> Self {
        Self { outer: BAN.replace(Some(Ban::UnderLock)), stays_on_its_thread: PhantomData }
    }

    pub fn on_control_thread() -> Self {
        Self { outer: BAN.replace(Some(Ban::ControlThread)), stays_on_its_thread: PhantomData }
    }
}

impl Drop for NoProgramCode {
    #[inline]
    fn drop(&mut self) {
        BAN.set(self.outer);
    }
}

pub(crate) fn is_under_lock() -> bool {
    BAN.get() == Some(Ban::UnderLock)
}

type Job = Box<dyn FnOnce() + Send>;

struct Deferred {
    jobs: VecDeque<Job>,
    /// The process in which a thread is running the jobs.
    runner: Option<Birth>,
}

static DEFERRED: Mutex<Deferred> = Mutex::new(Deferred { jobs: VecDeque::new(), runner: None });

/// Runs a job that may call the program's code: at once, unless the calling thread may not.
#[inline]
pub(crate) fn run(job: impl FnOnce() + Send + 'static) {
    if BAN.get().is_some() { defer(Box::new(job)) } else { job() }
}

/// Has `ps-reclaim` run a job that may take long.
#[cold]
pub(crate) fn defer(job: Job) {
    let mut deferred = DEFERRED.lock();
    if deferred.runner.take_if(|runner| runner.is_inherited()).is_some() {
        // A forked child has neither the thread nor a right to its parent's arrays.
        std::mem::forget(std::mem::take(&mut deferred.jobs));
    }
    deferred.jobs.push_back(job);
    if deferred.runner.replace(Birth::now()).is_none() {
        drop(deferred);
        if sync::spawn("ps-reclaim", run_deferred).is_err() {
            // A request may be waiting for the job, so here is better than nowhere.
            run_deferred();
        }
    }
}

fn run_deferred() {
    loop {
        let mut deferred = DEFERRED.lock();
        let Some(job) = deferred.jobs.pop_front() else {
            deferred.runner = None;
            return;
        };
        drop(deferred);
        job();
    }
}

/// Whether every job that this process has deferred has run.
pub(crate) fn is_idle() -> bool {
    DEFERRED.lock().runner.is_none_or(Birth::is_inherited)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn a_job_changes_threads_only_where_it_is_forbidden() {
        let thread_of_job = || {
            let (tell, told) = mpsc::channel();
            run(move || tell.send(thread::current().id()).unwrap());
            told.recv().unwrap()
        };
        let outer = NoProgramCode::under_lock();
        drop(NoProgramCode::under_lock());
        assert_ne!(thread_of_job(), thread::current().id());
        drop(outer);
        assert_eq!(thread_of_job(), thread::current().id());
    }
}
