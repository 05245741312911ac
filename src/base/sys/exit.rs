//! Seeing the process's exit, and causing it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

/// How long a process that fails waits for standard output to take what is buffered.
const FLUSHING: Duration = Duration::from_secs(1);

type Hook = extern "C" fn(c_int, *mut c_void);

/// The library's hooks, the oldest first. A forked child could not take a lock.
static HOOKS: [OnceLock<Hook>; 4] = [const { OnceLock::new() }; 4];
static LAST: OnceLock<fn()> = OnceLock::new();
static SKIPS_FOREIGN_HOOKS: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(hook: Hook, argument: *mut c_void) -> c_int;
    static stdout: *mut libc::FILE;
}

/// Has `exit` call the hook with its status.
pub(crate) fn hook(hook: Hook) {
    assert!(HOOKS.iter().any(|slot| slot.set(hook).is_ok()), "each hook is registered once");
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

extern "C" fn call_last() {
    if let Some(last) = LAST.get() {
        last();
    }
}

/// From a hook: has this exit call `last` once the program's exit hooks and destructors have run.
pub(crate) fn run_last(last: fn()) {
    /// The C library runs these entries after all exit hooks, and those with the lowest number last.
    #[used]
    #[unsafe(link_section = ".fini_array.00101")]
    static DESTRUCTOR: extern "C" fn() = call_last;

    LAST.get_or_init(|| last);
    // A linker takes from an archive only the objects that something refers to.
    std::hint::black_box(&DESTRUCTOR);
}

/// From a hook: goes on with the exit, but with status 1.
pub(crate) fn change_to_failure() -> ! {
    if SKIPS_FOREIGN_HOOKS.load(Relaxed) {
        flush_and_end(1);
    }
    // SAFETY: glibc lets a hook call `exit`, runs the remaining hooks, and uses the later status.
    unsafe { libc::exit(1) }
}

/// From a hook: runs the library's hooks, skips all others that remain, and ends the process. It returns only to a hook
/// that it has called itself.
pub(crate) fn skip_foreign_hooks(status: c_int) {
    if !SKIPS_FOREIGN_HOOKS.swap(true, Relaxed) {
        HOOKS.iter().rev().filter_map(OnceLock::get).for_each(|hook| hook(status, std::ptr::null_mut()));
        call_last();
        flush_and_end(status);
    }
}

fn flush_and_end(status: c_int) -> ! {
    // SAFETY: null stands for all streams.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

/// Exits with status 1. Destructors cannot run safely while the program's threads do, so none is run.
pub(crate) fn fail_now() -> ! {
    // On another thread, since standard output may be a pipe that is full or has no reader.
    let (flushed, has_flushed) = mpsc::channel();
    let flush = move || {
        super::decline_signals();
        // SAFETY: `stdout` is the C library's stream.
        let _ = flushed.send(unsafe { libc::fflush(stdout) });
    };
    if crate::base::sync::spawn("ps-ending", flush).is_ok() {
        let _ = has_flushed.recv_timeout(FLUSHING);
    }
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(1) }
}
