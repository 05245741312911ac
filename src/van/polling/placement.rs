//! Keeps the I/O thread off the core of the thread whose bulk copies it shares.
//!
//! While no core is idle, Linux wakes a thread where its waker runs. The two then take turns, and a core on which some
//! thread only polls does none of the work.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// A move takes tens of microseconds.
const TIME_PER_MOVE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Placement {
    /// One more than the core on which a spinner has last copied in bulk. 0 once the I/O thread has left that.
    spinners_core: AtomicUsize,
}

impl Placement {
    /// For a spinner that has copied in bulk.
    pub fn note_spinner(&self) {
        self.spinners_core.store(sched_getcpu().map_or(0, |core| core + 1), Relaxed);
    }

    /// For the I/O thread that has copied in bulk. It last moved at `moved_at`.
    pub fn avoid_spinner(&self, moved_at: &mut Option<Instant>) {
        if let Ok(core) = sched_getcpu()
            && self.spinners_core.load(Relaxed) == core + 1
            && moved_at.is_none_or(|moved_at| moved_at.elapsed() >= TIME_PER_MOVE)
        {
            self.spinners_core.store(0, Relaxed);
            // It fails for a thread that has only this core.
            let _ = leave_core(core);
            *moved_at = Some(Instant::now());
        }
    }
}

/// Moves the calling thread to another of its cores, and leaves it free to come back.
fn leave_core(core: usize) -> nix::Result<()> {
    let me = Pid::from_raw(0);
    let allowed = sched_getaffinity(me)?;
    let mut others = allowed;
    others.unset(core)?;
    sched_setaffinity(me, &others)?;
    sched_setaffinity(me, &allowed)
}

#[cfg(test)]
mod tests {
    use nix::sched::CpuSet;

    use super::*;

    #[test]
    fn a_thread_leaves_the_spinners_core_if_it_has_another_and_keeps_its_affinity() {
        let me = Pid::from_raw(0);
        let all = sched_getaffinity(me).unwrap();
        let has_another = (0..CpuSet::count()).filter(|&core| all.is_set(core).unwrap()).count() > 1;
        // The kernel may move the thread back at any time.
        let has_left = (0..100).any(|_| {
            let (placement, core) = (Placement::default(), sched_getcpu().unwrap());
            placement.note_spinner();
            let mut moved_at = None;
            placement.avoid_spinner(&mut moved_at);
            moved_at.is_some() && sched_getcpu().unwrap() != core
        });
        assert_eq!((has_left, sched_getaffinity(me).unwrap()), (has_another, all));
    }
}
