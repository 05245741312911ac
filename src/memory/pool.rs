//! Reusable blocks in size classes, mapped straight from the kernel.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::Registry;
use super::arenas::Arenas;
use super::gpu::GpuMemory;
use super::tensor::Tensors;
use crate::error::{Error, Result};
use crate::sync::Mutex;
use crate::sys::{Birth, LINE_BYTES, prefetch_to_write};

/// Every buffer starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 64;
/// The bytes just before a buffer that its owner may use, as C++ does for a `shared_ptr`'s counts.
pub(crate) const SCRATCH_BYTES: usize = 48;

/// Smaller values are quicker copied than read in place, be that by RDMA, by CUDA IPC or from a shelf.
pub(crate) const IN_PLACE_FROM: usize = 32 << 10;

const SMALLEST: usize = 256;
const PREFETCHED_BYTES: usize = 1 << 10;
const LARGEST: usize = 1 << 47;
const CLASSES: usize = class_of(LARGEST) + 1;
/// Smaller blocks are cut from slabs that stay. Larger ones are mapped singly and can be given back.
const SINGLE_FROM: usize = 256 << 10;
/// Idle single blocks are given back when a new one is needed and they exceed both this and the peak use.
const IDLE_ALLOWANCE: usize = 256 << 20;

/// Four classes for each doubling, so that a block wastes at most a fifth of itself.
const fn class_of(len: usize) -> usize {
    let last = if len < SMALLEST { SMALLEST } else { len } - 1;
    let shift = last.ilog2() as usize - 2;
    (shift - 5) * 4 + (last >> shift) - 7
}

const fn capacity_of(class: usize) -> usize {
    (5 + (class + 3) % 4) << (5 + class.div_ceil(4))
}

/// Precedes every block, and starts every slab.
#[repr(C, align(64))]
struct Header {
    /// The pool while the block is out, and the next header while it is in a list.
    link: *mut (),
    /// The class of a block, and the length of a slab.
    size: usize,
    scratch: MaybeUninit<[u8; SCRATCH_BYTES]>,
}

static_assertions::const_assert_eq!(size_of::<Header>(), ALIGNMENT);

/// A stack of headers, so that the block reused next is the one most likely to be cached.
struct List {
    top: *mut Header,
    len: usize,
}

// SAFETY: a list owns the headers on it, which are plain memory.
unsafe impl Send for List {}

impl List {
    const EMPTY: Self = Self { top: ptr::null_mut(), len: 0 };

    /// # Safety
    /// The header is mapped, and the caller gives it up.
    unsafe fn push(&mut self, header: NonNull<Header>) {
        // SAFETY: as the caller promises.
        unsafe { (*header.as_ptr()).link = self.top.cast() };
        (self.top, self.len) = (header.as_ptr(), self.len + 1);
    }

    /// Small blocks are taken in bursts, and the lock after the first write to one would wait for its lines.
    fn prefetch(&self, len: usize) {
        if !self.top.is_null() && len <= PREFETCHED_BYTES {
            let lines = (0..ALIGNMENT + len).step_by(LINE_BYTES);
            lines.for_each(|offset| prefetch_to_write(self.top.wrapping_byte_add(offset).cast()));
        }
    }

    fn pop(&mut self) -> Option<NonNull<Header>> {
        let header = NonNull::new(self.top)?;
        // SAFETY: the list owns the header.
        self.top = unsafe { header.as_ref().link.cast() };
        self.len -= 1;
        Some(header)
    }
}

/// The blocks of one size.
struct Class {
    free: List,
    /// How many are out. While any is, the class has one count of the pool, which spares each block its own.
    out: usize,
}

/// A node's pool. It lives until the node and the last of its buffers are gone.
pub(crate) struct Pool {
    classes: [Mutex<Class>; CLASSES],
    slabs: Mutex<List>,
    pub registry: Registry,
    pub gpu: GpuMemory,
    pub tensors: Tensors,
    arenas: Mutex<Arenas>,
    mapped: AtomicUsize,
    singles_idle: AtomicUsize,
    singles_in_use: AtomicUsize,
    singles_peak: AtomicUsize,
    growths: AtomicU64,
    birth: Birth,
}

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            classes: std::array::from_fn(|_| Mutex::new(Class { free: List::EMPTY, out: 0 })),
            slabs: Mutex::new(List::EMPTY),
            registry: Registry::default(),
            gpu: GpuMemory::default(),
            tensors: Tensors::default(),
            arenas: Mutex::default(),
            mapped: AtomicUsize::new(0),
            singles_idle: AtomicUsize::new(0),
            singles_in_use: AtomicUsize::new(0),
            singles_peak: AtomicUsize::new(0),
            growths: AtomicU64::new(0),
            birth: Birth::now(),
        })
    }

    /// A buffer of `len` bytes, which hold whatever its last user left.
    pub fn buffer(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        if len > LARGEST {
            return Err(Error::system(
                format_args!("allocate {len} bytes"),
                "no address space is that large",
            ));
        }
        let class = class_of(len);
        let mut blocks = self.classes[class].lock();
        let reused = blocks.free.pop();
        let header = match reused {
            Some(header) => header,
            None => {
                drop(blocks);
                let header = self.grow(class)?;
                blocks = self.classes[class].lock();
                header
            }
        };
        blocks.free.prefetch(len);
        blocks.out += 1;
        if blocks.out == 1 {
            std::mem::forget(self.clone());
        }
        drop(blocks);
        if capacity_of(class) >= SINGLE_FROM {
            let in_use = self.singles_in_use.fetch_add(capacity_of(class), Relaxed) + capacity_of(class);
            self.singles_peak.fetch_max(in_use, Relaxed);
            self.singles_idle.fetch_sub(reused.map_or(0, |_| capacity_of(class)), Relaxed);
        }
        // SAFETY: the block is mapped and on no list, and its data follows its header.
        unsafe {
            (*header.as_ptr()).link = Arc::as_ptr(self).cast_mut().cast();
            (*header.as_ptr()).size = class;
            Ok(Buffer { data: header.add(1).cast(), len })
        }
    }

    /// A buffer that holds the parts one after another.
    pub fn concatenate(self: &Arc<Self>, parts: &[&[u8]]) -> Result<Buffer> {
        let mut buffer = self.buffer(parts.iter().map(|part| part.len()).sum())?;
        let mut rest = &mut *buffer;
        for part in parts {
            rest.split_off_mut(..part.len()).expect("the buffer has room for all").copy_from_slice(part);
        }
        Ok(buffer)
    }

    /// From now on, new blocks for large values are registered, up to `limit` bytes of them.
    pub fn register_blocks(&self, limit: usize) {
        if self.registry.takes_blocks() {
            self.arenas.lock().open(&self.registry, limit);
        }
    }

    #[cold]
    fn grow(&self, class: usize) -> Result<NonNull<Header>> {
        self.count_growth(true);
        let block = ALIGNMENT + capacity_of(class);
        let is_large = capacity_of(class) >= IN_PLACE_FROM;
        if let Some(registered) = is_large.then(|| self.arenas.lock().cut(&self.registry, block)).flatten() {
            self.mapped.fetch_add(block, Relaxed);
            return Ok(registered.cast());
        }
        if capacity_of(class) >= SINGLE_FROM {
            if self.singles_idle.load(Relaxed) > IDLE_ALLOWANCE.max(self.singles_peak.load(Relaxed)) {
                self.trim();
            }
            return self.map(block);
        }
        let blocks = (SINGLE_FROM / block).max(8);
        let slab = self.map(ALIGNMENT + blocks * block)?;
        // SAFETY: the slab is new, and holds its own header followed by `blocks` blocks.
        unsafe {
            (*slab.as_ptr()).size = ALIGNMENT + blocks * block;
            self.slabs.lock().push(slab);
            let free = &mut self.classes[class].lock().free;
            (1..blocks).rev().for_each(|index| free.push(slab.add(1).byte_add(index * block)));
            Ok(slab.add(1))
        }
    }

    fn map(&self, len: usize) -> Result<NonNull<Header>> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        let start =
            start.ok_or_else(|| Error::system(format_args!("allocate {len} bytes"), nix::Error::last()))?;
        self.mapped.fetch_add(len, Relaxed);
        Ok(start.cast())
    }

    /// # Safety
    /// The range came from `map`, and nothing uses it.
    unsafe fn unmap(&self, start: NonNull<Header>, len: usize) {
        self.registry.forget(start.addr().get()..start.addr().get() + len);
        // SAFETY: as the caller promises.
        unsafe { libc::munmap(start.as_ptr().cast(), len) };
        self.mapped.fetch_sub(len, Relaxed);
    }

    /// Gives idle single blocks back to the kernel, except those of the arenas.
    pub fn trim(&self) {
        for class in class_of(SINGLE_FROM)..CLASSES {
            let mut idle = std::mem::replace(&mut self.classes[class].lock().free, List::EMPTY);
            while let Some(header) = idle.pop() {
                if self.arenas.lock().hold(header.as_ptr().cast()) {
                    // SAFETY: it was free.
                    unsafe { self.classes[class].lock().free.push(header) };
                    continue;
                }
                self.singles_idle.fetch_sub(capacity_of(class), Relaxed);
                // SAFETY: such a block is a mapping of its own, and it was free.
                unsafe { self.unmap(header, ALIGNMENT + capacity_of(class)) };
            }
        }
    }

    /// Counts the growth of a pool, queue or table, so that statistics show whether a node is warm.
    pub fn count_growth(&self, grew: bool) {
        if grew {
            self.growths.fetch_add(1, Relaxed);
        }
    }

    pub fn growths(&self) -> u64 {
        self.growths.load(Relaxed)
    }

    pub fn mapped_bytes(&self) -> usize {
        self.mapped.load(Relaxed)
    }

    /// The bytes of the blocks that are out, with their headers. Only roughly so while threads use the pool.
    pub fn used_bytes(&self) -> usize {
        let free =
            (0..CLASSES).map(|class| self.classes[class].lock().free.len * (ALIGNMENT + capacity_of(class)));
        self.mapped_bytes().saturating_sub(free.sum::<usize>() + self.slabs.lock().len * ALIGNMENT)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        self.trim();
        while let Some(slab) = self.slabs.lock().pop() {
            // SAFETY: every buffer keeps its pool alive, so none is left in this slab.
            unsafe { self.unmap(slab, slab.as_ref().size) };
        }
    }
}

/// Bytes from a pool, to which they return when dropped.
pub(crate) struct Buffer {
    data: NonNull<u8>,
    len: usize,
}

// SAFETY: a buffer is the only owner of its bytes, and the pool is shared safely.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer is only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The start of the bytes, without borrowing them.
    pub fn as_raw(&self) -> NonNull<u8> {
        self.data
    }

    pub fn into_raw(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).data
    }

    /// # Safety
    /// `data` came from `into_raw`, and is not used again.
    pub unsafe fn free_raw(data: NonNull<u8>) {
        drop(Self { data, len: 0 });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer owns `len` mapped bytes.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer owns `len` mapped bytes, and is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `Pool::buffer` wrote the header before the data, and the class keeps the pool alive.
        let (header, class, pool) = unsafe {
            let header = self.data.cast::<Header>().sub(1);
            (header, (*header.as_ptr()).size, (*header.as_ptr()).link.cast::<Pool>())
        };
        // SAFETY: it lives until this block is counted as back, and the lock is released before it can go.
        let (raw, pool) = (pool, unsafe { &*pool });
        if pool.birth.is_inherited() {
            return;
        }
        if capacity_of(class) >= SINGLE_FROM {
            pool.singles_in_use.fetch_sub(capacity_of(class), Relaxed);
            pool.singles_idle.fetch_add(capacity_of(class), Relaxed);
        }
        let mut blocks = pool.classes[class].lock();
        // SAFETY: the block is not used after this.
        unsafe { blocks.free.push(header) };
        blocks.out -= 1;
        let was_last = blocks.out == 0;
        drop(blocks);
        if was_last {
            // SAFETY: this is the count that the class took for its first block.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_length_gets_the_smallest_class_that_fits(bits in 0..48u32, fraction: usize) {
            let len = (1usize << bits) - fraction % (1 << bits);
            let class = class_of(len);
            prop_assert!(capacity_of(class) >= len && capacity_of(class).is_multiple_of(ALIGNMENT));
            prop_assert!(class == 0 || capacity_of(class - 1) < len);
        }
    }

    #[test]
    fn buffers_are_apart_aligned_and_outlive_their_pool() {
        let pool = Pool::new();
        let sizes = [0, 1, 256, 257, 70_000, SINGLE_FROM - 1, 3 << 20].into_iter().cycle().take(100);
        let mut buffers: Vec<_> = sizes.map(|len| pool.buffer(len).unwrap()).collect();
        drop(pool);
        for (index, buffer) in buffers.iter_mut().enumerate() {
            buffer.fill(index as u8);
        }
        for (index, buffer) in buffers.iter().enumerate() {
            assert_eq!(buffer.as_ptr() as usize % ALIGNMENT, 0);
            assert!(buffer.iter().all(|&byte| byte == index as u8));
        }
    }

    #[test]
    fn a_pool_goes_with_the_last_buffer_of_any_class() {
        let pool = Pool::new();
        let (alive, mut buffers) = (Arc::downgrade(&pool), vec![]);
        drop(pool.buffer(1));
        buffers.extend([1, 1, 5000, 1 << 20].map(|len| pool.buffer(len).unwrap()));
        drop(pool);
        while let Some(_buffer) = buffers.pop() {
            assert!(alive.strong_count() > 0);
        }
        assert_eq!(alive.strong_count(), 0);
    }

    #[test]
    fn a_returned_block_is_reused_without_growth() {
        let pool = Pool::new();
        let first = pool.buffer(1 << 20).unwrap().as_ptr();
        assert_eq!((pool.buffer(1 << 20).unwrap().as_ptr(), pool.growths()), (first, 1));
    }

    #[test]
    fn ever_changing_sizes_do_not_pile_up() {
        let pool = Pool::new();
        for step in 1..200 {
            pool.buffer(step * (4 << 20)).unwrap();
        }
        assert!(pool.mapped_bytes() <= 2 * capacity_of(class_of(800 << 20)) + IDLE_ALLOWANCE);
    }

    #[test]
    fn many_small_blocks_do_not_make_large_ones_look_idle() {
        let pool = Pool::new();
        let _small: Vec<_> = (0..3000).map(|_| pool.buffer(128 << 10).unwrap()).collect();
        let growths = pool.growths();
        for len in [1 << 20, 2 << 20].repeat(5) {
            pool.buffer(len).unwrap();
        }
        assert_eq!(pool.growths(), growths + 2);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(
            Pool::new().buffer(usize::MAX).is_err_and(|error| error.message().contains("cannot allocate"))
        );
    }
}
