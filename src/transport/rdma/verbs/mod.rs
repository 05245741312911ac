//! libibverbs behind types that own their objects. It is loaded at run time, so one binary serves every host.
//!
//! The library's calls may be made from any thread, which is why every type here is `Send` and `Sync`.

mod abi;
mod device;
mod library;
mod memory;
mod queue_pair;
mod queues;

use std::io;
use std::ptr::NonNull;

use crate::base::sys::Birth;

pub(crate) use device::{Device, Gid, Incident, Port};
pub(crate) use library::{Forks, Library};
pub(crate) use memory::{Access, Domain, Region};
pub(crate) use queue_pair::{Depths, Path, QueuePair, Work};
pub(crate) use queues::{Completion, Completions, Slice};

/// Names the verb that has failed.
fn failure(verb: &str, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{verb}: {cause}"))
}

/// For a verb that returns 0, an error number, or -1 with `errno`.
fn check(verb: &str, status: libc::c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(failure(verb, io::Error::from_raw_os_error(status))),
        _ => Err(failure(verb, io::Error::last_os_error())),
    }
}

/// An object of the library, which is destroyed on drop. A forked child leaves it alone, since it is the parent's.
struct Object<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> libc::c_int,
    birth: Birth,
}

// SAFETY: libibverbs is thread-safe, and only fields that never change are read from here.
unsafe impl<T> Send for Object<T> {}
// SAFETY: libibverbs takes its objects on several threads at once.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `raw` is what `verb` has just returned, and `destroy` is its counterpart.
    unsafe fn new(
        verb: &str,
        raw: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> libc::c_int,
    ) -> io::Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(|| failure(verb, io::Error::last_os_error()))?;
        Ok(Self { raw, destroy, birth: Birth::now() })
    }

    fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if !self.birth.is_inherited() {
            // SAFETY: each owner keeps what its object was made from, so objects go in the reverse order.
            unsafe { (self.destroy)(self.raw()) };
        }
    }
}
