//! Each thread's last error message. It is kept under a POSIX key, since that outlasts thread-locals, whose destructors
//! may still call the library.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: every value comes from `strdup`. The destructor is libc's, so it survives a `dlclose` of this code.
    let status = unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) };
    if status == 0 { Some(key) } else { None }
});

pub(super) fn set(message: &CStr) {
    let Some(key) = *KEY else { return };
    // SAFETY: the key exists, and the thread owns its value.
    unsafe {
        libc::free(libc::pthread_getspecific(key));
        libc::pthread_setspecific(key, libc::strdup(message.as_ptr()).cast());
    }
}

pub(super) fn get() -> *const c_char {
    let Some(key) = *KEY else {
        return c"the process has no thread-specific key left for the message".as_ptr();
    };
    // SAFETY: the key exists.
    let message = unsafe { libc::pthread_getspecific(key) };
    if message.is_null() { c"".as_ptr() } else { message.cast() }
}
