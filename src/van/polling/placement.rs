//! Keeps the I/O thread off the core of the thread whose bulk copies it shares.
//!
//! While no core is idle, Linux wakes a thread where its waker runs. The two then take turns, and a core on which some
//! thread only polls does none of the work. Where a node and its peers on the host outnumber the cores, every core
//! has work, and a move would only leave the thread's cache behind.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

/// A move takes tens of microseconds.
const TIME_PER_MOVE: Duration = Duration::from_millis(2);

pub(crate) struct Placement {
    /// Those of the host, since its other nodes may be allowed other ones than this process.
    cores: usize,
    /// One more than the core on which a spinner has last copied in bulk. 0 once the I/O thread has left that.
    spinners_core: AtomicUsize,
}

impl Default for Placement {
    fn default() -> Self {
        let cores = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
        Self { cores: cores.map_or(usize::MAX, |cores| cores as usize), spinners_core: 0.into() }
    }
}

impl Placement {
    /// For a spinner that has copied in bulk.
    pub fn note_spinner(&self) {
        self.spinners_core.store(sched_getcpu().map_or(0, |core| core + 1), Relaxed);
    }

    /// For the I/O thread that has copied in bulk. A move was last due at `due_at`. `known_nodes` counts this one and its
    /// peers on the host.
    pub fn avoid_spinner(&self, due_at: &mut Option<Instant>, known_nodes: impl FnOnce() -> usize) {
        if let Ok(core) = sched_getcpu()
            && self.spinners_core.load(Relaxed) == core + 1
            && due_at.is_none_or(|due_at| due_at.elapsed() >= TIME_PER_MOVE)
        {
            self.spinners_core.store(0, Relaxed);
            if known_nodes() <= self.cores {
                // It fails for a thread that has only this core.
                let _ = leave_core(core);
            }
            *due_at = Some(Instant::now());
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

    /// How many of 100 calls end on another core than they began on. The kernel too may move a thread at any time.
    fn moves(cores: usize, known_nodes: usize) -> usize {
        let has_moved = || {
            let (placement, core) = (Placement { cores, ..Placement::default() }, sched_getcpu().unwrap());
            placement.note_spinner();
            placement.avoid_spinner(&mut None, || known_nodes);
            sched_getcpu().unwrap() != core
        };
        (0..100).filter(|_| has_moved()).count()
    }

    #[test]
    fn a_thread_leaves_the_spinners_core_if_it_has_another_and_keeps_its_affinity() {
        let me = Pid::from_raw(0);
        let all = sched_getaffinity(me).unwrap();
        let has_another = (0..CpuSet::count()).filter(|&core| all.is_set(core).unwrap()).count() > 1;
        assert_eq!((moves(2, 2) > 10, sched_getaffinity(me).unwrap()), (has_another, all));
    }

    #[test]
    fn a_thread_stays_on_a_host_with_more_nodes_than_cores() {
        assert!(moves(2, 3) <= 10);
    }
}
