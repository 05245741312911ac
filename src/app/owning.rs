//! The task of a request that runs in the background: it owns the arrays, and hands them to the callback.

use std::sync::Arc;

use super::join::{Output, Shape, join};
use crate::customer::{Part, Task};
use crate::error::Result;
use crate::memory::Pool;

pub(super) struct Owning<B, F> {
    shape: Shape,
    pulled: Option<usize>,
    rest: Option<(B, F)>,
}

impl<B, F: FnOnce(Result<Option<usize>>, B)> Owning<B, F> {
    /// `done` learns how many values have been written to the batch, if any replies were joined.
    pub fn new(shape: Shape, batch: B, done: F) -> Self {
        Self { shape, pulled: None, rest: Some((batch, done)) }
    }
}

impl<B: Output + Send + 'static, F: FnOnce(Result<Option<usize>>, B) + Send + 'static> Task for Owning<B, F> {
    fn join(&mut self, pool: &Arc<Pool>, parts: &mut [Part]) -> Result<()> {
        let (batch, _) = self.rest.as_mut().expect("the callback comes last");
        self.pulled = Some(join(pool, parts, self.shape, batch)? / self.shape.value_bytes);
        Ok(())
    }

    fn call_back(&mut self, result: Result<()>) {
        let (batch, done) = self.rest.take().expect("the callback runs once");
        done(result.map(|()| self.pulled), batch);
    }
}

/// The lengths of a Rust caller, who wants none if the slice is empty.
pub(super) fn wanted(lens: &mut [i32]) -> Result<Option<&mut [i32]>> {
    Ok(Some(lens).filter(|lens| !lens.is_empty()))
}
