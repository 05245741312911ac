//! A program's own array, registered for RDMA for as long as it cannot be freed.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::base::sys::Birth;
use crate::memory::addresses_of;
use crate::transport::Registry;

/// An array that RDMA uses in place on every host, from [`Node::pin_owned`](super::Node::pin_owned). It may outlive its node.
///
/// It owns the array, since a guard that only borrowed it could be forgotten, and the array then freed.
pub struct Pinned<T> {
    values: Box<[T]>,
    registry: Arc<Registry>,
    birth: Birth,
}

impl<T> Pinned<T> {
    /// `birth` is the node's.
    pub(super) fn new(values: Box<[T]>, registry: Arc<Registry>, birth: Birth) -> Self {
        if !birth.is_inherited() {
            registry.pin(addresses_of((&*values).into()));
        }
        Self { values, registry, birth }
    }

    /// Ends the registration, and gives the array back.
    pub fn into_inner(mut self) -> Vec<T> {
        self.unpin();
        std::mem::take(&mut self.values).into()
    }

    fn unpin(&self) {
        if !self.birth.is_inherited() {
            self.registry.unpin(addresses_of((&*self.values).into()));
        }
    }
}

impl<T> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        self.unpin();
    }
}
