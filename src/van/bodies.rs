//! How each large message travels: in frames, or as an offer whose values the peer gets by itself.

use std::sync::Arc;

use super::Van;
use super::link::Link;
use super::outbox::{Body, Offered};
use crate::backend::{Sink, Urgency};
use crate::base::error::Result;
use crate::gpu::Path;
use crate::memory::{GpuSpan, IN_PLACE_FROM, PoolBox, Values};
use crate::message::Lent;
use crate::transport::pipe::Pipe;
use crate::transport::rdma::Registration;
use crate::wire::frame::{Envelope, VALS, Way};

/// With the registration that it needs, if any.
type Choice = (Way, Option<Arc<Registration>>);

impl Van {
    pub(super) fn body_of(&self, link: &Link, envelope: Envelope, lent: Lent) -> Result<Body> {
        let choice = match lent.content().section(VALS) {
            Values::Gpu(vals) => {
                self.way_from_gpu(link, vals).map_err(|why| self.memory.gpu.tally.count(why, vals.len)).ok()
            }
            host => self.way_from_host(link, host),
        };
        let Some((way, registration)) = choice else { return Ok(Body::Large(lent)) };
        let (vals, rest) = lent.split(&self.memory)?;
        let (vals, rest) = (Some(vals.with(&self.memory.pool, registration)?), Some(rest));
        Ok(Body::Offered(PoolBox::new(&self.memory.pool, Offered { envelope, way, vals, rest })?))
    }

    fn way_from_host(&self, link: &Link, vals: Values<'_>) -> Option<Choice> {
        if let Some(way) = link.way_from_shared_heap(self, vals) {
            return Some((way, None));
        }
        let pipe = link.pipe().and_then(Pipe::as_rdma).filter(|_| vals.len() >= IN_PLACE_FROM)?;
        let registration = self.memory.registry.find(vals.addresses())?;
        Some((Way::Rdma(pipe.grant(vals.addresses().start, &registration)), Some(registration)))
    }

    /// The error says why they are staged.
    fn way_from_gpu(&self, link: &Link, vals: GpuSpan) -> std::result::Result<Choice, Path> {
        link.lacks_direct_path(vals.len).map_or(Ok(()), Err)?;
        let Some(pipe) = link.pipe().ok_or(Path::NoPlace)?.as_rdma() else {
            return Ok((link.share(self, vals)?, None));
        };
        let registration = self.memory.registry.find_gpu(&self.memory.gpu, vals)?;
        self.memory.gpu.tally.count(Path::Rdma, vals.len);
        Ok((Way::Rdma(pipe.grant(vals.start, &registration)), Some(registration)))
    }

    /// Has adapters and peers let go of the GPU memory that the program has freed.
    pub fn forget_freed_gpu_memory(&self, sink: &impl Sink) {
        self.memory.registry.forget_freed_gpu_memory();
        for link in self.all_links().filter(|link| link.is_on_this_host() && link.live_pipe().is_some()) {
            link.revoke_freed();
            self.dispatch(sink, link, Urgency::Locked);
        }
    }
}
