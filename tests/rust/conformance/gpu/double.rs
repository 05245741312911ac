//! The double catches what the other tests rely on it to catch.

use std::os::unix::process::ExitStatusExt;

use super::alone;
use crate::harness::cuda;

#[test]
fn the_host_cannot_touch_device_memory() {
    assert_eq!(alone("touches_gpu_memory").await_end().signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_copy_reads_its_source_late() {
    if cuda::has_double() {
        alone("the_double_copies_late").expect_exit(0);
    }
}

#[test]
fn a_bad_guest_is_ended() {
    if !cuda::has_double() {
        return;
    }
    for (case, deed) in [
        ("the_double_copies_late and_frees_too_early", "memory that a copy has yet to use"),
        ("uses_the_default_cuda_stream", "the default stream"),
    ] {
        let mut guest = alone(case);
        guest.expect_exit(72);
        guest.await_line(deed);
    }
}
