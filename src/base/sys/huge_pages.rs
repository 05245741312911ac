//! Transparent huge pages for memory that is in use already.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::cast_slice_mut;

use super::kernel_text;
use super::locked::page_bytes;

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
const SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";
/// Of Linux 6.1 and later. Earlier ones refuse it.
const MADV_COLLAPSE: libc::c_int = 25;

/// Whether the host has them in this size, and its administrator has not turned them off. `MADV_COLLAPSE` itself
/// disregards that.
pub(crate) fn are_allowed() -> bool {
    let setting = |name| kernel_text(format!("{SETTINGS}/{name}")).unwrap_or_default();
    setting("hpage_pmd_size").parse() == Ok(HUGE_PAGE_BYTES)
        && ["enabled", "hugepages-2048kB/enabled"].into_iter().all(|name| !setting(name).contains("[never]"))
}

/// How many of the bytes that the huge page with this number would hold have anonymous pages of this process alone.
/// `mincore` would also count the kernel's page of zeros, and pages that are shared since a fork.
pub(crate) fn private_bytes(number: usize) -> usize {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let mut entries = [0u64; HUGE_PAGE_BYTES / 4096];
    let entries = &mut entries[..HUGE_PAGE_BYTES / page_bytes()];
    let offset = (number * size_of_val(entries)) as u64;
    let read =
        File::open("/proc/self/pagemap").and_then(|map| map.read_exact_at(cast_slice_mut(entries), offset));
    let is_private = |&&entry: &&u64| entry & (PRESENT | FILE_OR_SHARED | EXCLUSIVE) == PRESENT | EXCLUSIVE;
    read.map_or(0, |()| entries.iter().filter(is_private).count() * page_bytes())
}

/// Has the kernel move those bytes to one huge page, if it can. It refuses pages that are
/// pinned, and mappings or processes that have declined huge pages.
pub(crate) fn collapse(number: usize) {
    let start = std::ptr::without_provenance_mut(number * HUGE_PAGE_BYTES);
    // SAFETY: it changes no contents, and the kernel checks the addresses.
    unsafe { libc::madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE) };
}
