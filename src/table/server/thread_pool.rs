//! Threads that help a handler with one large request.
//!
//! Rayon would do, but its queue allocates now and then.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::table::support::lock;
use crate::{Error, ErrorKind, Result};

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct State {
    /// Its lifetime is a lie: it is valid only while `ThreadPool::share` runs.
    task: Option<Task<'static>>,
    /// How many more threads may take the task up.
    wanted: usize,
    running: usize,
    has_panicked: bool,
    is_stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_task: Condvar,
    has_finished: Condvar,
}

impl Shared {
    fn help(&self) {
        let mut state = lock(&self.state);
        while !state.is_stopped {
            let Some(task) = state.task.filter(|_| state.wanted > 0) else {
                state = self.has_task.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            (state.wanted, state.running) = (state.wanted - 1, state.running + 1);
            drop(state);
            let has_panicked = catch_unwind(AssertUnwindSafe(task)).is_err();
            state = lock(&self.state);
            (state.running, state.has_panicked) = (state.running - 1, state.has_panicked | has_panicked);
            self.has_finished.notify_one();
        }
    }
}

pub(super) struct ThreadPool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl ThreadPool {
    pub fn new(threads: usize) -> Result<Self> {
        let mut pool = Self { shared: Arc::default(), threads: Vec::new(), process: std::process::id() };
        for _ in 0..threads {
            let shared = pool.shared.clone();
            let thread = thread::Builder::new().name("ps-table".into()).spawn(move || shared.help());
            pool.threads.push(thread.map_err(|cause| {
                Error::new(ErrorKind::System, format_args!("cannot start the thread ps-table: {cause}"))
            })?);
        }
        Ok(pool)
    }

    /// Calls `work` for each item, on the calling thread and on up to `helpers` others. While the pool helps another caller,
    /// this one works alone.
    pub fn for_each<T>(
        &self,
        helpers: usize,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) {
        let items = Mutex::new(items);
        let task = || std::iter::from_fn(|| lock(&items).next()).for_each(&work);
        match helpers.min(self.threads.len()) {
            0 => task(),
            helpers => self.share(helpers, &task),
        }
    }

    fn share(&self, helpers: usize, task: Task<'_>) {
        let Shared { state, has_task, has_finished } = &*self.shared;
        let mut locked = lock(state);
        if locked.task.is_some() {
            drop(locked);
            return task();
        }
        // SAFETY: a thread takes the task up only under the lock and while `wanted` is above 0, and counts as running until
        // it is done with it. This call, also in a panic, clears `wanted` and waits until none runs.
        locked.task = Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(task) });
        locked.wanted = helpers;
        drop(locked);
        (0..helpers).for_each(|_| has_task.notify_one());
        let outcome = catch_unwind(AssertUnwindSafe(task));

        let mut locked = lock(state);
        locked.wanted = 0;
        locked = has_finished
            .wait_while(locked, |state| state.running > 0)
            .unwrap_or_else(PoisonError::into_inner);
        locked.task = None;
        let has_helper_panicked = std::mem::take(&mut locked.has_panicked);
        drop(locked);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!has_helper_panicked, "a thread ps-table has panicked");
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // A forked child has none of the threads.
        if std::process::id() != self.process {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        lock(&self.shared.state).is_stopped = true;
        self.shared.has_task.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn items_are_worked_on_side_by_side() {
        let (pool, meeting, mut items) = (ThreadPool::new(3).unwrap(), Barrier::new(4), [0; 8]);
        for _ in 0..100 {
            pool.for_each(3, items.iter_mut(), |item| {
                meeting.wait();
                *item += 1;
            });
        }
        assert_eq!(items, [100; 8]);
    }

    #[test]
    fn a_helper_s_panic_reaches_the_caller() {
        let (pool, meeting, caller) = (ThreadPool::new(1).unwrap(), Barrier::new(2), thread::current().id());
        let work = |_| {
            meeting.wait();
            assert_eq!(thread::current().id(), caller);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(1, 0..2, work))).is_err());
    }
}
