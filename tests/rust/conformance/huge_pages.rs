//! The move of a program's busy memory to huge pages.

use std::fs;

use crate::harness::{Plan, Transport, skip};

mod busy_memory_moves_to_huge_pages {
    test_over!(busy_memory_moves_to_huge_pages: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing);
}

/// Whether the kernel makes huge pages when it is asked to, and only then. If not, says that the running test is skipped.
fn are_made_on_request() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let release = Vec::from_iter(
        read("/proc/sys/kernel/osrelease").split('.').map_while(|part| part.parse::<u32>().ok()),
    );
    let are =
        release >= vec![6, 1] && read("/sys/kernel/mm/transparent_hugepage/enabled").contains("[madvise]");
    if !are {
        skip("it needs Linux 6.1, with transparent huge pages set to `madvise`");
    }
    are
}

fn busy_memory_moves_to_huge_pages(transport: Transport) {
    if are_made_on_request() {
        Plan::new(transport, 1, 1, "busy_memory_moves_to_huge_pages").start().expect_success();
        let off = Plan::new(transport, 1, 1, "busy_memory_moves_to_huge_pages off").set("PS_HUGE_PAGES", "0");
        off.start().expect_success();
    }
}
