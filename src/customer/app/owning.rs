//! The caller of a request that runs in the background: it owns the arrays, and hands them to the callback.

use super::submit::Caller;
use crate::base::error::Result;
use crate::customer::request::join::{Join, Output};

pub(crate) struct Owning<B, F> {
    pulled: Option<usize>,
    rest: Option<(B, F)>,
}

impl<B, F: FnOnce(Result<Option<usize>>, B)> Owning<B, F> {
    /// `done` learns how many values have been written to the batch, if any replies were joined.
    pub fn new(batch: B, done: F) -> Self {
        Self { pulled: None, rest: Some((batch, done)) }
    }
}

impl<B: Output + Send + 'static, F: FnOnce(Result<Option<usize>>, B) + Send + 'static> Caller
    for Owning<B, F>
{
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let (batch, _) = self.rest.as_mut().expect("the callback comes last");
        self.pulled = Some(replies.write_to(batch)?);
        Ok(())
    }

    fn call_back(&mut self, result: Result<()>) {
        let (batch, done) = self.rest.take().expect("the callback runs once");
        done(result.map(|()| self.pulled), batch);
    }
}
