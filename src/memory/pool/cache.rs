//! A thread's own free lists of small blocks, which spare it the lock of their class.
//!
//! A thread has them only during a stretch of work, so none that is idle or has ended keeps a block.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};

use super::class::{Header, List, class_of};

const CLASSES: usize = class_of(1 << 10) + 1;
/// More than one read of a link brings in, unless its messages are nearly empty.
const MOST_BLOCKS: usize = 1024;

/// Blocks of one class that a thread has freed. There is at least one.
pub(super) struct Freed {
    pub class: usize,
    pub blocks: List,
    pub bottom: NonNull<Header>,
}

struct Cache {
    /// The pool whose blocks it takes, or null.
    pool: *const (),
    lists: [List; CLASSES],
    bottoms: [NonNull<Header>; CLASSES],
    /// A bit for each list that may have blocks.
    used: u32,
}

thread_local! {
    // Without a destructor, so that no thread allocates for it.
    static CACHE: UnsafeCell<Cache> = const {
        let (lists, bottoms) = ([List::EMPTY; CLASSES], [NonNull::dangling(); CLASSES]);
        UnsafeCell::new(Cache { pool: ptr::null(), lists, bottoms, used: 0 })
    };
}

#[inline(always)]
fn with<R>(change: impl FnOnce(&mut Cache) -> R) -> R {
    // SAFETY: the cache is this thread's, and no caller's `change` comes here again.
    change(unsafe { &mut *CACHE.with(UnsafeCell::get) })
}

/// Has the calling thread keep this pool's blocks. Returns false if it keeps those of any pool already.
#[inline]
pub(super) fn open(pool: *const ()) -> bool {
    with(|cache| {
        let was_closed = cache.pool.is_null();
        if was_closed {
            cache.pool = pool;
        }
        was_closed
    })
}

/// Call it once `drain` has found nothing more.
#[inline]
pub(super) fn close() {
    with(|cache| cache.pool = ptr::null());
}

#[inline(always)]
pub(super) fn take(pool: *const (), class: usize) -> Option<NonNull<Header>> {
    with(
        #[inline(always)]
        |cache| {
            if cache.pool != pool {
                return None;
            }
            let list = cache.lists.get_mut(class)?;
            let header = list.pop()?;
            list.prefetch();
            Some(header)
        },
    )
}

/// Returns whether it has kept the block. If not, it may be full.
///
/// # Safety
/// The block is of this pool and class, and the caller gives it up if it is kept.
#[inline(always)]
pub(super) unsafe fn keep(pool: *const (), class: usize, header: NonNull<Header>) -> bool {
    with(|cache| {
        let Some(list) = cache.lists.get_mut(class) else { return false };
        if cache.pool != pool || list.len() == MOST_BLOCKS {
            return false;
        }
        if list.len() == 0 {
            cache.bottoms[class] = header;
            cache.used |= 1 << class;
        }
        // SAFETY: as the caller promises.
        unsafe { list.push(header) };
        true
    })
}

#[inline(always)]
pub(super) fn is_empty() -> bool {
    with(|cache| cache.used == 0)
}

/// Takes out all blocks of this pool and class.
pub(super) fn take_all(pool: *const (), class: usize) -> Option<Freed> {
    with(|cache| {
        let list = cache.lists.get_mut(class).filter(|list| cache.pool == pool && list.len() > 0)?;
        Some(Freed { class, blocks: std::mem::replace(list, List::EMPTY), bottom: cache.bottoms[class] })
    })
}

/// Takes out all blocks of this pool and of one more class, if there are any.
#[inline]
pub(super) fn drain(pool: *const ()) -> Option<Freed> {
    while let used @ 1.. = with(|cache| cache.used) {
        with(|cache| cache.used &= used - 1);
        if let Some(freed) = take_all(pool, used.trailing_zeros() as usize) {
            return Some(freed);
        }
    }
    None
}
