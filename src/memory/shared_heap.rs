//! The memory of a node's tensors that peers on its host can map, so that they copy values with a plain `memcpy`.
//!
//! It is one nameless file, mapped whole at once, of which only the parts in use exist. It holds nothing but values:
//! a forked child lacks it, and must still be able to drop a tensor.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::fstat;

use super::UnforkedMap;
use super::segment::{back, memfd_create};
use crate::base::sync::Mutex;
use crate::base::sys::Guarded;

/// A whole number of pages on every processor.
const UNIT: usize = 64 << 10;

/// Maps a shared heap's whole file, most of which does not exist.
fn view(map: impl FnOnce() -> io::Result<MmapRaw>) -> io::Result<UnforkedMap> {
    if getrlimit(Resource::RLIMIT_AS)?.0 != libc::RLIM_INFINITY {
        return Err(io::Error::other("the addresses are limited, and messages need them more"));
    }
    let map = map()?;
    // A dump would fill every hole.
    map.advise(Advice::DontDump)?;
    UnforkedMap::new(map)
}

pub(crate) struct SharedHeap {
    file: Guarded<OwnedFd>,
    view: UnforkedMap,
    /// The end of each free range, by its start. No two touch.
    free: Mutex<BTreeMap<usize, usize>>,
}

impl SharedHeap {
    pub(super) fn new(budget: u64) -> io::Result<Self> {
        // Growing a file beyond that limit would kill the process.
        let len = budget.min(getrlimit(Resource::RLIMIT_FSIZE)?.0) as usize / UNIT * UNIT;
        let file = Guarded::new(memfd_create()?);
        fcntl(&*file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))?;
        let view = view(|| MmapOptions::new().len(len).map_raw(file.as_raw_fd()))?;
        Ok(Self { file, view, free: Mutex::new([(0, len)].into()) })
    }

    pub fn len(&self) -> usize {
        self.view.len()
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where these addresses start in the file, if they are all in it.
    pub fn offset_of(&self, addresses: Range<usize>) -> Option<usize> {
        let start = self.view.as_ptr().addr();
        addresses.start.checked_sub(start).filter(|_| addresses.end - start <= self.len())
    }

    /// Zeroed bytes that stay until `put_back`, unless the budget or the host's memory is short.
    pub(super) fn take(&self, len: usize) -> Option<NonNull<[u8]>> {
        let (room, mut free) = (len.checked_next_multiple_of(UNIT)?, self.free.lock());
        let (&start, &end) = free.iter().find(|&(start, end)| end - start >= room)?;
        free.remove(&start);
        if start + room < end {
            free.insert(start + room, end);
        }
        drop(free);
        if back(&self.file, start..start + room).is_err() {
            self.release(start..start + room);
            return None;
        }
        Some(NonNull::slice_from_raw_parts(NonNull::new(self.view.as_mut_ptr().wrapping_add(start))?, len))
    }

    /// # Safety
    /// The bytes came from `take`, and are not used again.
    pub(super) unsafe fn put_back(&self, bytes: NonNull<[u8]>) {
        let start = bytes.addr().get() - self.view.as_ptr().addr();
        self.release(start..start + bytes.len().next_multiple_of(UNIT));
    }

    fn release(&self, Range { mut start, mut end }: Range<usize>) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        if fallocate(&*self.file, hole, start as i64, (end - start) as i64).is_err() {
            // They are not zeros, so they are never used again.
            return;
        }
        let mut free = self.free.lock();
        end = free.remove(&end).unwrap_or(end);
        if let Some((&earlier, _)) = free.range(..start).next_back().filter(|&(_, &end)| end == start) {
            start = earlier;
        }
        free.insert(start, end);
    }
}

/// A node's shared heap, and the counts of its tensors.
#[derive(Default)]
pub(crate) struct Tensors {
    /// Made for the first large tensor, if the system allows it.
    shared_heap: OnceLock<Option<SharedHeap>>,
    /// The bytes of the tensors that are in it.
    pub shared_bytes: AtomicU64,
    /// The bytes that peers have been given to copy from it.
    pub offered_bytes: AtomicU64,
}

impl Tensors {
    /// The shared heap, which the first call makes with this budget.
    pub(super) fn open(&self, budget: u64) -> Option<&SharedHeap> {
        self.shared_heap.get_or_init(|| SharedHeap::new(budget).ok()).as_ref()
    }

    pub fn shared_heap(&self) -> Option<&SharedHeap> {
        self.shared_heap.get()?.as_ref()
    }
}

/// A peer's shared heap, to read from.
pub(crate) struct PeerSharedHeap {
    file: Guarded<OwnedFd>,
    view: UnforkedMap,
    /// The file is at least this long. Reading beyond its end would be a SIGBUS.
    known_len: AtomicUsize,
}

impl PeerSharedHeap {
    pub fn open(file: Guarded<OwnedFd>, len: u64) -> io::Result<Self> {
        // The kernel gives out the lowest free number.
        if file.as_raw_fd() as u64 > getrlimit(Resource::RLIMIT_NOFILE)?.0 / 2 {
            return Err(io::Error::other("descriptors are short, and links need them more"));
        }
        let seals = SealFlag::from_bits_retain(fcntl(&*file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(io::Error::other("the file can shrink"));
        }
        let view = view(|| MmapOptions::new().len(len as usize).map_raw_read_only(file.as_raw_fd()))?;
        Ok(Self { file, view, known_len: 0.into() })
    }

    /// The address of these bytes, if they exist. They can be read for as long as this does.
    pub fn address_of(&self, offset: u64, len: usize) -> Option<usize> {
        let end = (offset as usize).checked_add(len)?;
        if end > self.known_len.load(Relaxed) {
            let len = self.view.len().min(fstat(&*self.file).ok()?.st_size as usize);
            self.known_len.store(len, Relaxed);
            if end > len {
                return None;
            }
        }
        Some(self.view.as_ptr().expose_provenance() + offset as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UNITS: usize = 16;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn parts_are_zeroed_and_apart_and_join_again(
            steps in prop::collection::vec((1..4 * UNIT, any::<prop::sample::Index>()), 1..12),
        ) {
            let (shared_heap, mut taken) = (SharedHeap::new((UNITS * UNIT) as u64).unwrap(), Vec::new());
            let ends = |bytes: NonNull<[u8]>| [0, bytes.len() - 1].map(|at| bytes.cast::<u8>().as_ptr().wrapping_add(at));
            // SAFETY: only the bytes that are taken are used.
            unsafe {
                for ((len, victim), mark) in steps.into_iter().zip(1u8..) {
                    let Some(bytes) = shared_heap.take(len) else {
                        let (bytes, _) = taken.swap_remove(victim.index(taken.len()));
                        shared_heap.put_back(bytes);
                        continue;
                    };
                    prop_assert_eq!(ends(bytes).map(|byte| byte.read()), [0; 2]);
                    bytes.cast::<u8>().write_bytes(mark, len);
                    taken.push((bytes, mark));
                }
                for (bytes, mark) in taken {
                    prop_assert_eq!(ends(bytes).map(|byte| byte.read()), [mark; 2]);
                    shared_heap.put_back(bytes);
                }
            }
            prop_assert_eq!(fstat(&*shared_heap.file).unwrap().st_blocks, 0);
            prop_assert!(shared_heap.take(UNITS * UNIT + 1).is_none() && shared_heap.take(UNITS * UNIT).is_some());
        }
    }

    #[test]
    fn a_peer_reads_only_what_exists() {
        let shared_heap = SharedHeap::new((UNITS * UNIT) as u64).unwrap();
        let file = Guarded::new(shared_heap.file().try_clone_to_owned().unwrap());
        let peer = PeerSharedHeap::open(file, 2 * UNIT as u64).unwrap();
        assert_eq!(peer.address_of(0, 1), None);
        shared_heap.take(UNIT).unwrap();
        assert!(peer.address_of(1, UNIT - 1).is_some() && peer.address_of(1, UNIT).is_none());
        shared_heap.take(4 * UNIT).unwrap();
        assert!(peer.address_of(0, 2 * UNIT).is_some() && peer.address_of(0, 2 * UNIT + 1).is_none());
        assert_eq!(peer.address_of(u64::MAX, 2), None);
        assert!(PeerSharedHeap::open(Guarded::new(memfd_create().unwrap()), 1).is_err());
    }
}
