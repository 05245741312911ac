//! A caller's memory, lent to the library for as long as a guard lives.

use std::ptr::NonNull;
use std::sync::Arc;

use super::node_memory::NodeMemory;
use crate::base::error::Result;
use crate::base::reclaim;
use crate::gpu::{self, Path};
use crate::memory::{Content, Extent, GpuSpan, Pool, PoolBox, Sections};
use crate::wire::frame::{SECTIONS, VALS};

/// An owner that counts the holds on its memory.
pub(crate) trait Release: Send + Sync + 'static {
    fn release(self: Arc<Self>, token: i32);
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
        unsafe extern "C" fn release<T: Send + 'static>(owner: NonNull<()>, _: i32) {
            // SAFETY: the pointer is the one from `into_raw` below, and a hold is dropped once.
            let owner = unsafe { PoolBox::from_raw(owner.cast::<T>()) };
            reclaim::run(move || drop(owner));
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

/// The content of an outgoing message, readable until this is dropped.
pub(crate) struct Lent {
    host: [NonNull<[u8]>; SECTIONS],
    gpu: Option<GpuSpan>,
    hold: Hold,
    /// Whether the program keeps the values anyway, so that a queue which holds this keeps no memory alive.
    pub is_view: bool,
}

// SAFETY: the sections are only read, and the hold may be sent.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// The content stays valid until `hold` is dropped.
    pub unsafe fn new(Content { host, gpu }: Content<'_>, hold: Hold) -> Self {
        Self { host: host.map(NonNull::from), gpu, hold, is_view: false }
    }

    /// Takes an owner, and lends what `view` finds in it.
    pub fn owning<T: Send + 'static>(
        pool: &Arc<Pool>,
        owner: T,
        view: impl FnOnce(&T) -> Content<'_>,
    ) -> Result<Self> {
        let hold = Hold::owning(pool, owner)?;
        // SAFETY: the boxed owner neither moves nor is touched until the hold drops it, so the borrow lasts.
        Ok(unsafe { Self::new(view(hold.owner.cast::<T>().as_ref()), hold) })
    }

    /// Lends a copy in host memory.
    pub fn copy_of(memory: &NodeMemory, content: Content<'_>) -> Result<Self> {
        let pool = &memory.pool;
        let (mut copy, sizes) = (pool.buffer(content.total())?, content.sizes());
        let mut rest = &mut *copy;
        for (section, size) in sizes.into_iter().enumerate() {
            gpu::read(
                content.section(section),
                rest.split_off_mut(..size).expect("the copy has room for all"),
            )?;
        }
        if let Some(span) = content.gpu {
            memory.gpu.tally.count(Path::Copied, span.len);
        }
        Self::owning(pool, copy, |copy| {
            let mut rest = &**copy;
            sizes.map(|size| rest.split_off(..size).expect("the copy holds every section")).into()
        })
    }

    pub fn content(&self) -> Content<'_> {
        // SAFETY: the hold keeps them valid.
        Content { host: self.host.map(|section| unsafe { section.as_ref() }), gpu: self.gpu }
    }

    /// Makes it keep `companion` too, until it is dropped.
    pub fn with(self, pool: &Arc<Pool>, companion: impl Send + 'static) -> Result<Self> {
        let Self { host, gpu, hold, is_view } = self;
        Ok(Self { host, gpu, hold: Hold::owning(pool, (hold, companion))?, is_view })
    }

    /// Its values alone, and a copy of the rest.
    pub fn split(mut self, memory: &NodeMemory) -> Result<(Self, Self)> {
        let (mut rest, mut vals) = (self.content().host, Sections::default());
        std::mem::swap(&mut rest[VALS], &mut vals[VALS]);
        let rest = Self::copy_of(memory, rest.into())?;
        self.host = vals.map(NonNull::from);
        Ok((self, rest))
    }
}

/// A part of a caller's output, writable until this is dropped.
pub(crate) struct OutputBuffer {
    bytes: Extent,
    _hold: Hold,
}

// SAFETY: nothing else uses the bytes meanwhile, and the hold may be sent.
unsafe impl Send for OutputBuffer {}

impl OutputBuffer {
    /// # Safety
    /// The bytes stay valid, and nothing else uses them, until `hold` is dropped.
    pub unsafe fn new(bytes: Extent, hold: Hold) -> Self {
        Self { bytes, _hold: hold }
    }

    pub fn bytes(&self) -> Extent {
        self.bytes
    }
}
