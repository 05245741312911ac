//! The steps by which a node's links end in order.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Van;
use super::link::Link;
use crate::backend::{Sink, Urgency};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::Payload;
use crate::transport::pipe::Pipe;
use crate::wire::frame::{Frame, Meta};

impl Van {
    fn live_peers(&self, matches: impl Fn(&Link) -> bool) -> Vec<NodeId> {
        self.all_links()
            .filter(|link| !link.has_ended.load(SeqCst) && matches(link))
            .map(|link| link.peer.id)
            .collect()
    }

    /// Asks each peer that owes a reply to say when it has handled every request sent so far.
    pub fn send_fences(&self, sink: &impl Sink) -> Result<()> {
        for link in self.all_links().filter(|link| link.unanswered.load(Relaxed) != 0) {
            for stream in link.sender.with_outbox(|outbox| outbox.requested_streams()).unwrap_or_default() {
                let meta = Meta { stream, request: true, fence: true, priority: i32::MIN, ..Meta::default() };
                link.fences.fetch_add(1, SeqCst);
                self.send(sink, link.peer.id, meta, Payload::EMPTY, Urgency::Now)?;
            }
        }
        Ok(())
    }

    /// A link that has ended with requests unanswered counts too, since its peer may yet be replaced.
    pub fn peers_owing_fences(&self) -> Vec<NodeId> {
        let owes = |link: &&Link| {
            let owes_fence = link.sender.with_outbox(|_| link.fences.load(SeqCst) > 0);
            owes_fence.unwrap_or_else(|| link.unanswered.load(Relaxed) > 0)
        };
        self.all_links().filter(owes).map(|link| link.peer.id).collect()
    }

    /// The peers for which something is not yet written, fetched or confirmed, or to which a goodbye could not be sent.
    pub fn peers_with_backlog(&self) -> Vec<NodeId> {
        self.live_peers(|link| {
            link.sender.with_outbox(|outbox| outbox.backlog() > 0) == Some(true)
                || link.sender.has_output()
                || link.sender.with_journal(|journal| journal.awaits_receipt()) == Some(true)
                || link.is_broken.load(SeqCst)
                || link.pipe().and_then(Pipe::as_rdma).is_some_and(|pipe| pipe.awaits_confirmation())
        })
    }

    /// How many requests to this peer were never sent, because its link ended first.
    pub fn dropped_requests(&self, peer: NodeId) -> usize {
        self.link(peer.index()).map_or(0, |link| link.sender.dropped_requests())
    }

    /// Whether a thread is in the middle of reading or writing a link.
    pub fn is_link_in_use(&self) -> bool {
        self.all_links().any(Link::is_in_use)
    }

    pub fn connected_peers(&self) -> Vec<NodeId> {
        self.live_peers(|link| link.pipe().is_some())
    }

    /// Makes a goodbye the last frame of every link. Each lets go of the program's memory as soon as no
    /// thread is copying it, and ends when the peer has closed its side.
    pub fn say_goodbye(&self, sink: &impl Sink, failure: Option<&str>) {
        *self.is_closing.lock() = true;
        for link in self.all_links() {
            // In this order, or the peer's answer to the goodbye could be taken for its death.
            link.end(self, sink, None);
            link.sender.close(link.pipe(), Some(Frame::Goodbye { failure: failure.map(Into::into) }));
            self.dispatch(sink, link, Urgency::Now);
        }
    }

    /// Has the I/O thread poll whoever spins. A signal handler may call `exit` on top of a spinner.
    pub fn rely_on_io_thread(&self) {
        self.driver.ignore_spinners();
    }

    /// Ends the I/O threads.
    pub fn stop(&self) {
        self.driver.stop();
        self.crew.dismiss();
    }
}
