//! The descendants of this process, wherever they have moved their group or session.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use nix::unistd::Pid;

/// Between rounds of SIGKILL: a process may fork while the list is being read.
pub const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// A process that outlasts this is stuck in the kernel, or belongs to another user.
pub const KILL_PATIENCE: Duration = Duration::from_secs(10);

pub struct Descendant {
    pub pid: Pid,
    pub group: Pid,
}

/// This process's descendants, without the `spared` and theirs.
pub fn descendants(spared: &[Pid]) -> Vec<Descendant> {
    let mut children = children_by_parent().unwrap_or_default();
    let (mut found, mut parents) = (Vec::new(), vec![Pid::this()]);
    while let Some(parent) = parents.pop() {
        for child in
            children.remove(&parent).into_iter().flatten().filter(|child| !spared.contains(&child.pid))
        {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

fn children_by_parent() -> Option<HashMap<Pid, Vec<Descendant>>> {
    // In the /proc of another pid namespace, our numbers are those of strangers.
    if pid(fs::read_link("/proc/self").ok()?.to_str()?)? != Pid::this() {
        return None;
    }
    let mut children = HashMap::<_, Vec<_>>::new();
    let pids = fs::read_dir("/proc").ok()?.filter_map(|entry| pid(entry.ok()?.file_name().to_str()?));
    for (parent, child) in pids.filter_map(with_parent) {
        children.entry(parent).or_default().push(child);
    }
    Some(children)
}

fn with_parent(process: Pid) -> Option<(Pid, Descendant)> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name in parentheses may hold any byte. The state, the parent and the group follow it.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace().skip(1).map(pid);
    Some((fields.next()??, Descendant { pid: process, group: fields.next()?? }))
}

fn pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}
