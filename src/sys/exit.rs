//! Seeing the process's exit, and causing it.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    static stdout: *mut libc::FILE;
}

/// Has `exit` call the hook with its status.
pub(crate) fn hook(hook: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: `dladdr` fills the structure, and `dlopen` only changes the flags of a module that is loaded.
    // The module is pinned first, since nothing takes an `on_exit` hook back when its code is unloaded.
    unsafe {
        let mut module: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(hook as *const c_void, &raw mut module) != 0 {
            libc::dlopen(module.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            // It may fail for the main program, which needs no pinning and must not see that error.
            libc::dlerror();
        }
        on_exit(hook, std::ptr::null_mut());
    }
}

/// From a hook: goes on with the exit, but with status 1.
pub(crate) fn change_to_failure() -> ! {
    // SAFETY: glibc lets a hook call `exit`, runs the remaining hooks, and uses the later status.
    unsafe { libc::exit(1) }
}

/// Exits with status 1. Destructors cannot run safely while the program's threads do, so none is run.
pub(crate) fn fail_now() -> ! {
    // SAFETY: `stdout` is the C library's stream, and `_exit` has no conditions.
    unsafe {
        libc::fflush(stdout);
        libc::_exit(1)
    }
}
