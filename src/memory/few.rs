//! A short list that needs no block for a single item.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Pool, PoolBox};
use crate::base::error::Result;

pub(crate) enum Few<T> {
    One(Option<T>),
    Many(PoolBox<[T]>),
}

impl<T> Few<T> {
    /// Takes up to `limit` items.
    #[inline(always)]
    pub fn collect(pool: &Arc<Pool>, limit: usize, items: impl Iterator<Item = T>) -> Result<Self> {
        Ok(if limit <= 1 {
            Self::One(items.take(limit).next())
        } else {
            Self::Many(PoolBox::collect(pool, limit, items)?)
        })
    }
}

impl<T> Deref for Few<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(item) => item.as_slice(),
            Self::Many(items) => items,
        }
    }
}

impl<T> DerefMut for Few<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(item) => item.as_mut_slice(),
            Self::Many(items) => items,
        }
    }
}
