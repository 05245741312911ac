//! The few files of `/proc` from which a node learns what processes and threads are doing. See `proc(5)`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::base::sys::reserve_standard_descriptors;

/// From the file `stat` of a process or a thread. Times are in clock ticks, of 10 ms each.
pub(super) struct Stat {
    pub name: String,
    pub state: char,
    pub cpu: i64,
    /// Of the children that it has waited for, as are `childrens_faults`.
    pub childrens_cpu: i64,
    pub childrens_faults: u64,
    pub threads: u64,
    pub started: u64,
}

impl Stat {
    pub fn read(folder: &Path) -> io::Result<Self> {
        Self::parse(&read(folder, "stat")?).ok_or(ErrorKind::InvalidData.into())
    }

    fn parse(text: &str) -> Option<Self> {
        // The name may hold spaces and brackets.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        // As the manual counts them, in which the state is the third.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.into(),
            state: fields.first()?.chars().next()?,
            cpu: (field(14)? + field(15)?) as i64,
            childrens_cpu: (field(16)? + field(17)?) as i64,
            childrens_faults: field(11)?,
            threads: field(20)?,
            started: field(22)?,
        })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// A thread's name, which several files hold, need not be UTF-8.
pub(super) fn read(folder: &Path, file: &str) -> io::Result<String> {
    reserve_standard_descriptors();
    Ok(String::from_utf8_lossy(&fs::read(folder.join(file))?).into_owned())
}

/// Adds up these counters of a file whose lines are `NAME: NUMBER`.
pub(super) fn sum_of(folder: &Path, file: &str, names: &[&str]) -> Option<u64> {
    let text = read(folder, file).ok()?;
    let counter = |name: &&str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse::<u64>().ok())
    };
    names.iter().map(counter).sum()
}

/// Whether a thread of this process sleeps without a timeout, where only another of its threads can wake it: on a lock,
/// a condition or a join.
pub(super) fn sleeps_until_woken(thread: &Path) -> Option<bool> {
    let text = read(thread, "syscall").ok()?;
    let mut words = text.split_whitespace();
    if words.next()?.parse() != Ok(libc::SYS_futex) {
        return Some(false);
    }
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (address, operation, _, timeout) = (argument()?, argument()? as i32, argument()?, argument()?);
    let command = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    if !matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) || timeout != 0 {
        return Some(false);
    }
    // A join lacks the flag, and so does a semaphore that another process can post.
    Some(operation & libc::FUTEX_PRIVATE_FLAG != 0 || is_private(&read(thread, "maps").ok()?, address))
}

fn is_private(maps: &str, address: u64) -> bool {
    let holds_privately = |line: &str| {
        let mut words = line.split_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address) && words.next()?.ends_with('p'))
    };
    maps.lines().any(|line| holds_privately(line) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_more_fields() {
        let stat = Stat::parse("7 (a) R (b) S 1 7 7 0 -1 0 10 11 0 0 14 15 16 17 20 0 3 0 2200 0").unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.cpu, stat.childrens_cpu), ("a) R (b", 'S', 29, 33));
        assert_eq!((stat.childrens_faults, stat.threads, stat.started), (11, 3, 2200));
    }

    #[test]
    fn shared_memory_is_not_private() {
        let maps = "1000-2000 rw-p 00000000 00:00 0\n2000-3000 rw-s 00000000 00:01 9 /dev/shm/sem\n";
        assert_eq!([0x1fff, 0x2000, 0x3000].map(|address| is_private(maps, address)), [true, false, false]);
    }
}
