//! Keeps a panic's message from blocking a thread of the library, or raising SIGPIPE there.
//!
//! The panic hook prints on the panicking thread, before the library can catch the panic and fail the job. The job's
//! failure repeats the message, so skipping the hook loses only the location.

use std::os::fd::AsFd;
use std::sync::Once;
use std::{io, panic, thread};

use crate::base::sys::{OutputState, state_of_output};

/// Wraps the process's panic hook, once. Nothing changes for the program's own threads.
pub(super) fn wrap_hook() {
    static WRAPPED: Once = Once::new();
    // Changing the hook during a panic would abort.
    if thread::panicking() {
        return;
    }
    WRAPPED.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let is_own = thread::current().name().is_some_and(|name| name.starts_with("ps-"));
            if !is_own || state_of_output(io::stderr().as_fd()) == OutputState::Ready {
                hook(panic);
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use nix::fcntl::{FcntlArg, fcntl};

    use super::*;

    const IS_CHILD: &str = "PSLITE_TEST_PANICS";

    /// Runs again in a process of its own, whose standard error it can choose.
    #[test]
    fn a_librarys_thread_prints_its_panic_only_if_that_cannot_block() {
        if std::env::var_os(IS_CHILD).is_some() {
            nix::unistd::alarm::set(50);
            wrap_hook();
            return assert!(crate::base::sync::spawn("ps-io", || panic!("a bug")).unwrap().join().is_err());
        }
        let run = |stderr: Stdio| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IS_CHILD, "1");
            let output = child.stderr(stderr).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stderr).unwrap()
        };
        assert!(run(Stdio::piped()).contains("a bug"));

        let (_reader, mut full) = io::pipe().unwrap();
        full.write_all(&vec![0; fcntl(&full, FcntlArg::F_GETPIPE_SZ).unwrap() as usize]).unwrap();
        run(full.into());
    }
}
