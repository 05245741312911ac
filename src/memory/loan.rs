//! A caller's memory, lent to the library for as long as a guard lives.

use std::ptr::NonNull;
use std::sync::Arc;

use super::{Pool, PoolBox};
use crate::error::Result;

/// A message has keys, values, lengths and a body.
pub(crate) const SECTIONS: usize = 4;
pub(crate) type Sections<'a> = [&'a [u8]; SECTIONS];

/// An owner that counts the holds on its memory.
pub(crate) trait Release: Send + Sync + 'static {
    fn release(&self, token: i32);
}

/// Keeps memory valid until dropped. Dropping may run a program's deleter, so never do it under a lock.
pub(crate) struct Hold {
    owner: NonNull<()>,
    token: i32,
    /// `extern "C"`, so that a panic aborts: unwinding from here would leave memory lent and links unpolled.
    release: unsafe extern "C" fn(NonNull<()>, i32),
}

// SAFETY: both constructors ask for an owner that may be sent.
unsafe impl Send for Hold {}

impl Hold {
    /// A hold that the owner has already counted.
    pub fn counted<T: Release>(owner: Arc<T>, token: i32) -> Self {
        unsafe extern "C" fn release<T: Release>(owner: NonNull<()>, token: i32) {
            // SAFETY: the pointer is the one from `into_raw` below, and a hold is dropped once.
            unsafe { Arc::from_raw(owner.cast::<T>().as_ptr()) }.release(token);
        }
        let owner = NonNull::new(Arc::into_raw(owner).cast_mut()).expect("an Arc is not null");
        Self { owner: owner.cast(), token, release: release::<T> }
    }

    /// A hold that drops its owner.
    pub fn owning<T: Send + 'static>(pool: &Arc<Pool>, owner: T) -> Result<Self> {
        unsafe extern "C" fn release<T>(owner: NonNull<()>, _: i32) {
            // SAFETY: the pointer is the one from `into_raw` below, and a hold is dropped once.
            drop(unsafe { PoolBox::from_raw(owner.cast::<T>()) });
        }
        Ok(Self { owner: PoolBox::new(pool, owner)?.into_raw().cast(), token: 0, release: release::<T> })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // SAFETY: the constructor paired the function with its owner.
        unsafe { (self.release)(self.owner, self.token) };
    }
}

/// The sections of an outgoing message, readable until this is dropped.
pub(crate) struct Lent {
    sections: [NonNull<[u8]>; SECTIONS],
    hold: Hold,
}

// SAFETY: the sections are only read, and the hold may be sent.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// The sections stay valid until `hold` is dropped.
    pub unsafe fn new(sections: Sections<'_>, hold: Hold) -> Self {
        Self { sections: sections.map(NonNull::from), hold }
    }

    /// Takes an owner, and lends what `view` finds in it.
    pub fn owning<T: Send + 'static>(
        pool: &Arc<Pool>,
        owner: T,
        view: impl FnOnce(&T) -> Sections<'_>,
    ) -> Result<Self> {
        let hold = Hold::owning(pool, owner)?;
        // SAFETY: the boxed owner neither moves nor is touched until the hold drops it, so the borrow lasts.
        let sections = view(unsafe { hold.owner.cast::<T>().as_ref() }).map(NonNull::from);
        Ok(Self { sections, hold })
    }

    /// Lends a copy of the sections.
    pub fn copy_of(pool: &Arc<Pool>, sections: Sections<'_>) -> Result<Self> {
        Self::owning(pool, pool.concatenate(&sections)?, |copy| {
            let mut rest = &**copy;
            sections.map(|section| rest.split_off(..section.len()).expect("the copy holds every section"))
        })
    }

    pub fn sections(&self) -> Sections<'_> {
        // SAFETY: the hold keeps them valid.
        self.sections.map(|section| unsafe { section.as_ref() })
    }

    /// The same, which also keeps `companion` until it is dropped.
    pub fn with(self, pool: &Arc<Pool>, companion: impl Send + 'static) -> Result<Self> {
        Ok(Self { sections: self.sections, hold: Hold::owning(pool, (self.hold, companion))? })
    }

    pub fn into_hold(self) -> Hold {
        self.hold
    }
}

/// A part of a caller's output, writable until this is dropped.
pub(crate) struct Place {
    bytes: NonNull<[u8]>,
    _hold: Hold,
}

// SAFETY: nothing else uses the bytes meanwhile, and the hold may be sent.
unsafe impl Send for Place {}

impl Place {
    /// # Safety
    /// The bytes stay valid, and nothing else uses them, until `hold` is dropped.
    pub unsafe fn new(bytes: NonNull<[u8]>, hold: Hold) -> Self {
        Self { bytes, _hold: hold }
    }

    pub fn as_raw(&self) -> NonNull<[u8]> {
        self.bytes
    }
}
