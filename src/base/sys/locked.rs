//! Locked memory: its pages and its limit.

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

pub(crate) const HOW_TO_RAISE: &str = "`ulimit -l unlimited`, memlock in /etc/security/limits.conf, \
    LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 in Docker";

pub(crate) fn page_bytes() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The pages that hold any of these addresses.
pub(crate) fn pages_around(addresses: &Range<usize>) -> Range<usize> {
    addresses.start / page_bytes() * page_bytes()
        ..addresses.end.saturating_add(page_bytes() - 1) / page_bytes() * page_bytes()
}

/// The pages that hold nothing but these addresses.
pub(crate) fn pages_within(addresses: &Range<usize>) -> Range<usize> {
    addresses.start.next_multiple_of(page_bytes())..addresses.end / page_bytes() * page_bytes()
}

/// Maps memory, in huge pages where the kernel has them: they are pinned sooner, and take less of an adapter's tables.
pub(crate) fn map_for_pinning(len: usize) -> io::Result<MmapRaw> {
    let memory = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

fn status_field(name: &str) -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().into())
}

/// The bytes that devices have pinned for this process.
pub(crate) fn pinned_bytes() -> u64 {
    status_field("VmPin:").and_then(|text| text.strip_suffix(" kB")?.parse().ok()).unwrap_or(0u64) << 10
}

/// `RLIMIT_MEMLOCK`, if it binds this process.
pub(crate) fn limit() -> Option<u64> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let capabilities =
        status_field("CapEff:").and_then(|text| u64::from_str_radix(&text, 16).ok()).unwrap_or(0);
    // The capability counts only outside user namespaces, where every id maps to itself.
    let is_contained =
        std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let is_exempt = capabilities & CAP_IPC_LOCK != 0 && !is_contained;
    if limit == RLIM_INFINITY || is_exempt { None } else { Some(limit) }
}

/// Why so many more bytes could not be pinned, and what to do.
pub(crate) fn explain_refusal(wanted: u64, cause: &io::Error) -> String {
    let pinned = pinned_bytes();
    // A registration takes whole pages.
    match limit().filter(|&limit| pinned + wanted + 2 * page_bytes() as u64 > limit) {
        Some(limit) => format!(
            "{wanted} bytes are wanted, and the limit of locked memory is {limit} bytes, of which {pinned} are in use \
             ({cause}). Raise it: {HOW_TO_RAISE}"
        ),
        None => format!(
            "the adapter refuses {wanted} bytes ({cause}), and the limit of locked memory is not the cause. Its \
             translation table may be full: for mlx4_core, raise log_num_mtt. Read dmesg"
        ),
    }
}
