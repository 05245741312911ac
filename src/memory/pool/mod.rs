//! Reusable blocks in size classes.
//!
//! Taking and freeing a block only use the free list of its class. Behind those lists is a heap, through which memory
//! passes from one size to another, and back to the kernel: when the pool would otherwise grow, and when it has lain
//! unused for some time.

mod arenas;
mod backing;
mod bitmap;
mod cache;
mod class;
mod decay;
mod heap;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use self::backing::{Backing, SLACK};
use self::cache::Freed;
use self::class::{CLASSES, Header, LARGEST, List, block_bytes, capacity_of, class_of};
use self::heap::Part;
use super::Registrar;
use super::shared_heap::Tensors;
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, MutexGuard};
use crate::base::sys::{Birth, CachePadded};

pub(crate) use class::{ALIGNMENT, IN_PLACE_FROM, SCRATCH_BYTES};

/// One tick gives back about this much at most, so that it takes a small part of a second.
const TICK_BYTES: usize = 512 << 20;
/// A tick takes so many blocks from a class at a time, so that the hot path never waits long for the lock.
const TICK_STEP: usize = 256;
/// The free bytes that a class may keep once the node has left, and so has no ticks.
const FREE_BYTES_AFTER_LEAVING: usize = 1 << 20;

/// The blocks of one size.
struct Class {
    free: List,
    /// With more free blocks than this, the pool gives back all that it can.
    most_free: usize,
    /// How many are out. While any is, the class has one count of the pool, which spares each block its own.
    out: usize,
}

impl Class {
    #[inline(always)]
    fn take(&mut self, pool: &Arc<Pool>) -> Option<NonNull<Header>> {
        let header = self.free.pop()?;
        self.free.prefetch();
        self.out += 1;
        if self.out == 1 {
            std::mem::forget(pool.clone());
        }
        Some(header)
    }
}

/// A node's pool. It lives until the node and the last of its buffers are gone.
pub(crate) struct Pool {
    classes: [CachePadded<Mutex<Class>>; CLASSES],
    pub(super) registrar: Arc<dyn Registrar>,
    pub tensors: Tensors,
    /// Locked before any class. A forked child does not drop it, since it may lack parts that were registered.
    backing: ManuallyDrop<Mutex<Backing>>,
    growths: AtomicU64,
    birth: Birth,
}

impl Pool {
    #[cfg(test)]
    pub fn new() -> Arc<Self> {
        Self::with_registrar(Arc::new(super::registrar::NoAdapters))
    }

    pub fn with_registrar(registrar: Arc<dyn Registrar>) -> Arc<Self> {
        let class = |_| CachePadded(Mutex::new(Class { free: List::EMPTY, most_free: usize::MAX, out: 0 }));
        Arc::new(Self {
            classes: std::array::from_fn(class),
            tensors: Tensors::default(),
            backing: ManuallyDrop::new(Mutex::new(Backing::new(registrar.clone()))),
            registrar,
            growths: AtomicU64::new(0),
            birth: Birth::now(),
        })
    }

    /// A buffer of `len` bytes, which hold whatever its last user left.
    #[inline(always)]
    pub fn buffer(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let (pool, class) = (Arc::as_ptr(self).cast(), class_of(len));
        let header = match cache::take(pool, class) {
            Some(header) => header,
            None => self.take_block(class).map_or_else(|| self.take_new_block(len), Ok)?,
        };
        // SAFETY: the block is mapped and on no list, and its data follows its header.
        unsafe {
            (*header.as_ptr()).link = pool.cast_mut();
            (*header.as_ptr()).class = class;
            Ok(Buffer { data: header.add(1).cast(), len })
        }
    }

    /// `None` if there is no such class, or it has no free block.
    #[inline(never)]
    fn take_block(self: &Arc<Self>, class: usize) -> Option<NonNull<Header>> {
        self.classes.get(class)?.lock().take(self)
    }

    #[cold]
    fn take_new_block(self: &Arc<Self>, len: usize) -> Result<NonNull<Header>> {
        if len > LARGEST {
            return Err(too_large(len));
        }
        loop {
            if let Some(header) = self.refill(class_of(len))?.take(self) {
                return Ok(header);
            }
        }
    }

    /// Puts blocks that are out back on the list of their class.
    ///
    /// # Safety
    /// They are this pool's, and the caller has no other reference to it that the last of them would end.
    unsafe fn put_back(raw: *const Self, Freed { class, blocks: freed, bottom }: Freed) {
        // SAFETY: it lives until these blocks are counted as back, and the lock is released before it can go.
        let (pool, count) = (unsafe { &*raw }, freed.len());
        let mut blocks = pool.classes[class].lock();
        // SAFETY: the two belong together.
        unsafe { blocks.free.splice(freed, bottom) };
        if blocks.free.len() > blocks.most_free {
            // These blocks still count as out, which keeps the pool alive.
            drop(blocks);
            pool.give_back_all();
            blocks = pool.classes[class].lock();
        }
        blocks.out -= count;
        let were_last = blocks.out == 0;
        drop(blocks);
        if were_last {
            // SAFETY: this is the count that the class took for its first block.
            drop(unsafe { Arc::from_raw(raw) });
        }
    }

    /// Frees a block that the calling thread does not keep, along with those of its class that the thread has kept.
    ///
    /// # Safety
    /// The block is of this pool and class, and is not used again.
    #[inline(never)]
    unsafe fn free(raw: *const Self, class: usize, header: NonNull<Header>) {
        // SAFETY: the block keeps the pool alive.
        if unsafe { (*raw).birth.is_inherited() } {
            return;
        }
        let alone = Freed { class, blocks: List::EMPTY, bottom: header };
        let mut freed = cache::take_all(raw.cast(), class).unwrap_or(alone);
        // SAFETY: as the caller promises.
        unsafe {
            freed.blocks.push(header);
            Self::put_back(raw, freed);
        }
    }

    /// While the result lives, the calling thread reuses the small blocks that it frees, without a lock.
    #[inline]
    pub fn cache_on_this_thread(self: &Arc<Self>) -> ThreadCache<'_> {
        let pool = if cache::open(Arc::as_ptr(self).cast()) { Some(self) } else { None };
        ThreadCache { pool, stays_on_its_thread: PhantomData }
    }

    /// From now on, new blocks for large values are registered, up to `limit` bytes of them.
    pub fn register_blocks(&self, limit: usize) {
        self.backing.lock().arenas.open(limit);
    }

    /// Gives a class more free blocks, and returns it locked. What other classes keep is used before the pool grows.
    #[cold]
    fn refill(&self, class: usize) -> Result<MutexGuard<'_, Class>> {
        let mut backing = self.backing.lock();
        let mut new = backing.reuse(class);
        if new.len() == 0 && self.listed_bytes(List::len) > SLACK {
            self.empty_lists(&mut backing);
            new = backing.reuse(class);
        }
        if new.len() == 0 {
            self.count_growth(true);
            let grown = backing.grow(class).or_else(|_| {
                self.empty_lists(&mut backing);
                backing.give_back_idle();
                backing.grow(class)
            });
            new = grown.map_err(|cause| {
                Error::system(format_args!("allocate {} bytes", capacity_of(class)), cause)
            })?;
        }
        drop(backing);
        let mut blocks = self.classes[class].lock();
        blocks.free.take_from(&mut new, usize::MAX);
        Ok(blocks)
    }

    /// The bytes of as many blocks of each free list as `count` says.
    fn listed_bytes(&self, count: fn(&List) -> usize) -> usize {
        (0..CLASSES).map(|class| count(&self.classes[class].lock().free) * block_bytes(class)).sum()
    }

    fn empty_lists(&self, backing: &mut Backing) {
        for class in 0..CLASSES {
            let free = std::mem::replace(&mut self.classes[class].lock().free, List::EMPTY);
            // SAFETY: a class has only blocks that were cut for it.
            unsafe { backing.release(free, class, Part::Idle) };
        }
    }

    /// Gives back the memory that the load has stopped using. Call it about once a second. It makes no heap
    /// allocation without RDMA, and no system call unless it gives something back.
    pub fn tick(&self, now: Instant) {
        // Whoever has either lock may be registering memory, which takes long.
        let Some(mut backing) = self.backing.try_lock().filter(|_| !self.registrar.is_busy()) else { return };
        if !backing.decay.has_period_ended(now) {
            return;
        }
        if self.listed_bytes(List::unused) + backing.unused_bytes() > SLACK {
            let released = self.release_unused(&mut backing);
            let returned = backing.give_back_unused(TICK_BYTES);
            backing.decay.note_returned(returned, now);
            if released.max(returned) >= TICK_BYTES {
                // The next tick goes on with what is left.
                return;
            }
        }
        self.classes.iter().for_each(|class| class.lock().free.mark_unused());
        backing.begin_period(now);
    }

    /// Moves a tick's share of the unused blocks from the free lists to the heap, and returns their bytes.
    fn release_unused(&self, backing: &mut Backing) -> usize {
        let mut bytes = 0;
        for class in (0..CLASSES).rev() {
            while bytes < TICK_BYTES {
                let unused = self.classes[class].lock().free.take_unused(TICK_STEP);
                if unused.len() == 0 {
                    break;
                }
                bytes += unused.len() * block_bytes(class);
                // SAFETY: a class has only blocks that were cut for it.
                unsafe { backing.release(unused, class, Part::Unused) };
            }
        }
        bytes
    }

    #[cold]
    fn give_back_all(&self) {
        let mut backing = self.backing.lock();
        self.empty_lists(&mut backing);
        backing.give_back_idle();
    }

    /// For a node that has left: gives back all free memory, and from now on that of the blocks that are freed.
    pub fn trim(&self) {
        self.backing.lock().close_arenas();
        for (class, blocks) in self.classes.iter().enumerate() {
            blocks.lock().most_free = FREE_BYTES_AFTER_LEAVING / block_bytes(class);
        }
        self.give_back_all();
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

    /// The bytes that have their pages, in use or not.
    pub fn resident_bytes(&self) -> usize {
        self.backing.lock().resident_bytes()
    }

    /// The bytes of the blocks that are out, with their headers. Only roughly so while threads use the pool.
    pub fn used_bytes(&self) -> usize {
        let backing = self.backing.lock();
        backing.taken_bytes().saturating_sub(self.listed_bytes(List::len))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        self.trim();
        // SAFETY: it is not used again. Every buffer keeps its pool alive, so none is left in that memory.
        unsafe { ManuallyDrop::drop(&mut self.backing) };
    }
}

#[cold]
fn too_large(len: usize) -> Error {
    Error::system(format_args!("allocate {len} bytes"), "no address space is that large")
}

/// A stretch of work during which a thread keeps the small blocks that it frees.
pub(crate) struct ThreadCache<'a> {
    /// `None` inside another such stretch.
    pool: Option<&'a Arc<Pool>>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl ThreadCache<'_> {
    /// Gives the blocks back, as a thread does before it sleeps.
    #[inline(always)]
    pub fn flush(&self) {
        if !cache::is_empty() {
            self.put_back_all();
        }
    }

    #[inline(never)]
    fn put_back_all(&self) {
        let Some(pool) = self.pool.filter(|pool| !pool.birth.is_inherited()) else { return };
        while let Some(freed) = cache::drain(Arc::as_ptr(pool).cast()) {
            // SAFETY: the blocks are this pool's, and the borrowed count outlasts them.
            unsafe { Pool::put_back(Arc::as_ptr(pool), freed) };
        }
    }
}

impl Drop for ThreadCache<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flush();
        if self.pool.is_some_and(|pool| !pool.birth.is_inherited()) {
            cache::close();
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

    /// The bytes just before it, which hold whatever its last user left.
    #[inline(always)]
    pub fn scratch(&self) -> &[u8; SCRATCH_BYTES] {
        // SAFETY: they are mapped, and the buffer owns them.
        unsafe { self.data.sub(SCRATCH_BYTES).cast().as_ref() }
    }

    #[inline(always)]
    pub fn scratch_mut(&mut self) -> &mut [u8; SCRATCH_BYTES] {
        // SAFETY: they are mapped, and the buffer owns them and is borrowed exclusively.
        unsafe { self.data.sub(SCRATCH_BYTES).cast().as_mut() }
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
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `Pool::buffer` wrote the header before the data, and the block is not used after this.
        unsafe {
            let header = self.data.cast::<Header>().sub(1);
            let (pool, class) = ((*header.as_ptr()).link, (*header.as_ptr()).class);
            if !cache::keep(pool, class, header) {
                Pool::free(pool.cast(), class, header);
            }
        }
    }
}
