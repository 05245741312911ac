//! A `Box` whose memory comes from a pool.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{ALIGNMENT, Buffer, Pool};
use crate::base::error::Result;

pub(crate) struct PoolBox<T: ?Sized>(NonNull<T>);

// SAFETY: the box owns its value, as `Box` does.
unsafe impl<T: ?Sized + Send> Send for PoolBox<T> {}

/// The memory for a box, taken before its value is made. The compiler can then build that in its place.
pub(crate) struct Place<T>(Buffer, PhantomData<T>);

impl<T> Place<T> {
    #[inline(always)]
    pub fn new(pool: &Arc<Pool>) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        Ok(Self(pool.buffer(size_of::<T>())?, PhantomData))
    }

    #[inline(always)]
    pub fn fill(self, value: T) -> PoolBox<T> {
        let place = self.0.into_raw().cast::<T>();
        // SAFETY: the buffer is ours, large enough and aligned.
        unsafe { place.write(value) };
        PoolBox(place)
    }
}

impl<T> PoolBox<T> {
    #[inline(always)]
    pub fn new(pool: &Arc<Pool>, value: T) -> Result<Self> {
        Ok(Place::new(pool)?.fill(value))
    }

    pub fn into_inner(self) -> T {
        let place = self.into_raw();
        // SAFETY: the value is ours, and its buffer is freed without dropping it.
        unsafe {
            let value = place.read();
            Buffer::free_raw(place.cast());
            value
        }
    }
}

impl<T> PoolBox<[T]> {
    /// A box of the first `len` items, or of all if there are fewer.
    pub fn collect(pool: &Arc<Pool>, len: usize, items: impl Iterator<Item = T>) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let first = pool.buffer(size_of::<T>().saturating_mul(len))?.into_raw().cast::<T>();
        let mut written = 0;
        for item in items.take(len) {
            // SAFETY: the buffer has room for `len` items.
            unsafe { first.add(written).write(item) };
            written += 1;
        }
        Ok(Self(NonNull::slice_from_raw_parts(first, written)))
    }
}

impl<T: ?Sized> PoolBox<T> {
    /// Turns the box into one of a trait object. Pass `|value| value`.
    #[inline]
    pub fn unsize<U: ?Sized>(self, coerce: impl FnOnce(&mut T) -> &mut U) -> PoolBox<U> {
        let mut raw = self.into_raw();
        // SAFETY: the value is ours, and is reached only through the result from now on.
        let wide = NonNull::from(coerce(unsafe { raw.as_mut() }));
        assert_eq!(wide.cast::<()>(), raw.cast(), "a coercion keeps the address");
        PoolBox(wide)
    }

    pub fn into_raw(self) -> NonNull<T> {
        std::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `raw` came from `into_raw`, and is not used again.
    pub unsafe fn from_raw(raw: NonNull<T>) -> Self {
        Self(raw)
    }
}

impl<T: ?Sized> Deref for PoolBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the box owns an initialised value.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for PoolBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the box owns an initialised value, and is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }
}

impl<T: ?Sized> Drop for PoolBox<T> {
    fn drop(&mut self) {
        // SAFETY: the value is ours, and starts a buffer that `into_raw` gave up.
        unsafe {
            self.0.drop_in_place();
            Buffer::free_raw(self.0.cast());
        }
    }
}
