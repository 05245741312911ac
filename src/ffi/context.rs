//! The pointers that a program gives with its functions, and gets back in their calls.

use std::ffi::c_void;

/// Is called once, on any thread, when the library has no more use for a context and what belongs to it.
pub type pslite_release = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// A program's pointer, which the library only hands back.
#[derive(Clone, Copy)]
pub(super) struct Context(pub *mut c_void);

// SAFETY: the header says that a program's functions are called on any thread.
unsafe impl Send for Context {}
// SAFETY: the library never reads through the pointer.
unsafe impl Sync for Context {}

impl Context {
    /// A closure that calls this captures the whole wrapper, which is `Send`, and not just its field.
    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// A context that is released when this is dropped.
pub(super) struct Owned {
    context: Context,
    release: pslite_release,
}

impl Owned {
    /// # Safety
    /// `release` may be called once with the context.
    pub unsafe fn new(context: *mut c_void, release: pslite_release) -> Self {
        Self { context: Context(context), release }
    }

    /// The owner of arrays to send, if the program has one. Without it, the arrays must be copied.
    ///
    /// # Safety
    /// `release` may be called once with the context.
    pub unsafe fn if_released(context: *mut c_void, release: pslite_release) -> Option<Self> {
        release?;
        Some(Self { context: Context(context), release })
    }

    /// Whether dropping it calls the program.
    pub fn is_released(&self) -> bool {
        self.release.is_some()
    }

    pub fn context(&self) -> *mut c_void {
        self.context.get()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the constructor's caller has allowed one call with this context.
            unsafe { release(self.context.get()) };
        }
    }
}
