//! Which of an app's threads is calling, since handlers and callbacks are paced and batched differently.

use std::cell::Cell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadKind {
    Program,
    Handler,
    Callback,
}

thread_local! {
    static CURRENT: Cell<ThreadKind> = const { Cell::new(ThreadKind::Program) };
}

impl ThreadKind {
    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn make_current(self) {
        CURRENT.set(self);
    }
}
