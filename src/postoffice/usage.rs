//! Whether the program in this process works, idles or sleeps for good. The scheduler asks only while it suspects that
//! the job is stuck, since each look reads several files for each thread.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::procfs::{self, Stat};
use crate::wire::control::Usage;

/// The threads that run no code of the program's. Handlers and callbacks do, and so may threads that they start, which
/// inherit their names.
const LIBRARY_THREADS: [&str; 14] = [
    "ps-control",
    "ps-io",
    "ps-crew",
    "ps-pages",
    "ps-dial",
    "ps-redial",
    "ps-accept",
    "ps-gpu",
    "ps-trace",
    "ps-log",
    "ps-skew",
    "ps-signal",
    "ps-zmq",
    "ps-libzmq",
];
/// Some builds of libzmq rename their threads.
const LIBZMQ_THREADS: &str = "ZMQbg/";

/// More than this many clock ticks within one window are work: 1% of a core. Less is what threads take that only poll,
/// and what the kernel's rounding adds.
const IDLE_TICKS: i64 = 5;
const WINDOW: Duration = Duration::from_secs(5);

/// One look at the program's threads, and at its child processes.
#[derive(Clone, Copy, Default)]
struct Sample {
    cpu_ticks: i64,
    /// Changes when a byte is read or written, and when a thread or child comes or goes.
    io: u64,
    /// Changes when a thread of this process runs.
    switches: u64,
    is_in_io: bool,
    is_runnable: bool,
    /// Whether a thread of this process runs, or can wake by itself.
    is_awake: bool,
    /// The nodes in this process.
    nodes: u32,
}

impl Sample {
    /// `None` if the kernel does not tell, or a thread has ended meanwhile.
    fn take() -> Option<Self> {
        let mut sample = Self::default();
        let mut processes = sample.add_process(Path::new("/proc/self"), true)?;
        while let Some(child) = processes.pop() {
            processes.extend(sample.add_process(&child, false)?);
        }
        Some(sample)
    }

    /// Returns its children.
    fn add_process(&mut self, folder: &Path, is_own: bool) -> Option<Vec<PathBuf>> {
        // Unlike a sum over the threads, this includes those that have ended.
        let process = Stat::read(folder).ok()?;
        self.cpu_ticks += process.cpu + process.childrens_cpu;
        self.io += process.childrens_faults;
        let mut children = Vec::new();
        for entry in fs::read_dir(folder.join("task")).ok()? {
            let folder = entry.ok()?.path();
            let thread = Stat::read(&folder).ok()?;
            if LIBRARY_THREADS.contains(&thread.name.as_str()) || thread.name.starts_with(LIBZMQ_THREADS) {
                self.cpu_ticks -= thread.cpu;
                self.nodes += u32::from(is_own && thread.name == "ps-control");
            } else if !thread.has_exited() {
                self.add_thread(&folder, &thread, is_own)?;
                let pids = procfs::read(&folder, "children").unwrap_or_default();
                children.extend(pids.split_whitespace().map(|pid| Path::new("/proc").join(pid)));
            }
        }
        Some(children)
    }

    fn add_thread(&mut self, folder: &Path, thread: &Stat, is_own: bool) -> Option<()> {
        self.io +=
            thread.started + procfs::sum_of(folder, "io", &["rchar", "wchar", "read_bytes", "write_bytes"])?;
        self.is_in_io |= thread.state == 'D';
        self.is_runnable |= thread.state == 'R';
        if is_own && !self.is_awake {
            self.is_awake = procfs::sleeps_until_woken(folder) != Some(true);
            let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
            self.switches += thread.started + procfs::sum_of(folder, "status", &switches)?;
        }
        Some(())
    }
}

/// What has been seen in an unbroken series of samples.
struct Series {
    last: Sample,
    /// When the present window began, and the CPU time by then.
    window: (Duration, i64),
    idle_since: Duration,
    asleep_since: Duration,
}

impl Series {
    fn new(first: Sample, now: Duration) -> Self {
        Self { last: first, window: (now, first.cpu_ticks), idle_since: now, asleep_since: now }
    }

    fn add(&mut self, sample: Sample, now: Duration) {
        let last = std::mem::replace(&mut self.last, sample);
        let works = sample.cpu_ticks - self.window.1 > IDLE_TICKS
            || sample.io != last.io
            || sample.is_in_io
            // A crowded host may give a thread that wants a core almost none.
            || sample.is_runnable && last.is_runnable;
        if works {
            self.idle_since = now;
        }
        if works || now - self.window.0 >= WINDOW {
            self.window = (now, sample.cpu_ticks);
        }
        // Threads are looked at in turn. They have all slept at once only if none has run between two looks.
        if sample.is_awake || last.is_awake || sample.switches != last.switches {
            self.asleep_since = now;
        }
    }
}

#[derive(Default)]
pub(super) struct UsageMeter(Option<Series>);

impl UsageMeter {
    /// Times count from the first of the calls since the last `reset`. `is_sending` says that a message of this node may
    /// be on its way, and `is_listening` that a peer's would run the program's code.
    pub fn measure(&mut self, is_sending: bool, is_listening: bool, now: Duration) -> Option<Usage> {
        let Some(mut sample) = Sample::take() else {
            self.reset();
            return None;
        };
        sample.is_awake |= is_sending;
        let series = self.0.get_or_insert_with(|| Series::new(sample, now));
        series.add(sample, now);
        Some(Usage {
            idle_ms: (now - series.idle_since).as_millis() as u64,
            asleep_ms: (now - series.asleep_since).as_millis() as u64,
            // Another node's barrier or message can wake a thread that then uses this node.
            is_wakeable: is_listening || sample.nodes > 1,
        })
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many seconds the program has idled and slept, after a sample in each of 20 seconds.
    fn times(sample_at: impl Fn(u64) -> Sample) -> [u64; 2] {
        let mut series = Series::new(sample_at(0), Duration::ZERO);
        (1..=20).for_each(|second| series.add(sample_at(second), Duration::from_secs(second)));
        [series.idle_since, series.asleep_since].map(|since| 20 - since.as_secs())
    }

    #[test]
    fn polling_is_neither_work_nor_sleep() {
        let still = Sample::default();
        assert_eq!(times(|_| still), [20, 20]);
        assert_eq!(
            times(|second| Sample { cpu_ticks: second as i64 / 2, switches: second, ..still }),
            [20, 0]
        );
        assert_eq!(times(|second| Sample { is_runnable: second % 2 == 0, is_awake: true, ..still }), [20, 0]);
    }

    #[test]
    fn light_computing_any_io_and_a_starved_thread_are_work() {
        let awake = Sample { is_awake: true, ..Sample::default() };
        assert_eq!(times(|second| Sample { cpu_ticks: 3 * second as i64, ..awake }), [0, 0]);
        assert_eq!(times(|second| Sample { io: second.min(15), ..awake }), [5, 0]);
        assert_eq!(times(|_| Sample { is_in_io: true, ..awake }), [0, 0]);
        assert_eq!(times(|_| Sample { is_runnable: true, ..awake }), [0, 0]);
    }
}
