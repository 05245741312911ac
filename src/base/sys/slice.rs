//! The calling thread's time slice.

/// The least that the kernel takes, in nanoseconds.
const SHORTEST_SLICE: u64 = 100_000;

/// From Linux 6.12 on, a thread that wakes takes the core at once from one with a longer slice. Its share of the core
/// stays the same. Earlier kernels ignore the request, and a refusal costs only speed.
pub(crate) fn ask_for_short_slices() {
    // SAFETY: the structure holds only numbers, and the first call writes no more than its size. The second changes
    // nothing but this thread's slice.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SHORTEST_SLICE;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw mut attributes, 0);
        }
    }
}
