//! An array that can be made longer once, while other threads read it.

use std::sync::OnceLock;

/// Reading one of the first items costs no more than in a slice.
pub(crate) struct Extensible<T> {
    first: Box<[T]>,
    further: OnceLock<Box<[T]>>,
}

impl<T> Extensible<T> {
    pub fn new(len: usize, item: impl FnMut() -> T) -> Self {
        Self { first: std::iter::repeat_with(item).take(len).collect(), further: OnceLock::new() }
    }

    /// Only the first call has an effect.
    pub fn extend_to(&self, len: usize, item: impl FnMut() -> T) {
        let more = len.saturating_sub(self.first.len());
        self.further.get_or_init(|| std::iter::repeat_with(item).take(more).collect());
    }

    fn further(&self) -> &[T] {
        self.further.get().map_or(&[], Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.further().len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.first.get(index).or_else(|| self.get_further(index))
    }

    #[cold]
    fn get_further(&self, index: usize) -> Option<&T> {
        self.further().get(index - self.first.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.further())
    }
}

impl<T> std::ops::Index<usize> for Extensible<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the index is within the array")
    }
}
