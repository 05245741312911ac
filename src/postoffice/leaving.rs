//! A node's way out of the job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::coordinator::{BRIEFLY, Coordinator};
use super::machines::Machines;
use super::reports::report_copies;
use super::state::Member;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::base::pacing::has_passed;
use crate::base::reclaim;
use crate::base::sync::{Mutex, wait_until};
use crate::base::text::list;

/// How long leaving waits for the program's handlers and callbacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    /// Until all that has arrived is handled.
    Thorough,
    /// Briefly: a handler may be waiting for the very thread that leaves.
    Prompt,
}

/// Measures for how long a thread of this node has kept a link without moving a byte. Reads and writes never wait for
/// the peer, so a slow one does not show here.
struct Watchdog {
    movement: u64,
    looked: Instant,
    stuck_for: Duration,
}

impl Watchdog {
    fn new() -> Self {
        Self { movement: 0, looked: Instant::now(), stuck_for: Duration::ZERO }
    }

    fn look(&mut self, movement: u64, is_link_in_use: bool) -> Duration {
        let now = Instant::now();
        if movement == self.movement && is_link_in_use {
            // A longer step means that the whole process was stopped.
            self.stuck_for += (now - self.looked).min(BRIEFLY / 10);
        } else {
            self.stuck_for = Duration::ZERO;
        }
        (self.movement, self.looked) = (movement, now);
        self.stuck_for
    }
}

/// Takes the node out of the job, once.
pub(super) struct Departure {
    coordinator: Arc<Coordinator>,
    /// Held while leaving, and true afterwards.
    has_left: Mutex<bool>,
}

impl Departure {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, has_left: Mutex::new(false) }
    }

    /// Returns the job's failure, if any.
    pub fn leave(&self, haste: Haste) -> Result<()> {
        let coordinator = &*self.coordinator;
        let router = &coordinator.router;
        let _finalizing = router.finalizations.enter();
        router.stop_expecting_handlers();
        let awaited = self.backlogged_peers();
        let limit = match haste {
            Haste::Thorough => None,
            Haste::Prompt => Some(BRIEFLY),
        };
        wait_until(limit, || router.stalls().is_drained() || coordinator.check().is_err());
        // A thread that is leaving already may be waiting for this one to end.
        if let Some(mut has_left) = self.has_left.try_lock()
            && !std::mem::replace(&mut *has_left, true)
        {
            if router.ready().is_ok() {
                self.leave_peers(awaited);
            }
            self.leave_scheduler();
            self.report_unhandled();
            self.release_everything();
        }
        wait_until(Some(BRIEFLY), || coordinator.check().is_err());
        match coordinator.check() {
            Err(error) if error.kind() == ErrorKind::Abandoned => Ok(()),
            outcome => outcome,
        }
    }

    /// The first step of a leave alone. The node stays in the job.
    pub fn drain(&self) {
        if self.coordinator.router.ready().is_ok() {
            self.send_backlog(self.backlogged_peers());
        }
    }

    fn backlogged_peers(&self) -> BTreeSet<NodeId> {
        self.coordinator.peers_where(|link| link.has_backlog).into_iter().collect()
    }

    /// `awaited` has the peers for which something was queued when the leave began.
    fn leave_peers(&self, awaited: BTreeSet<NodeId>) {
        let coordinator = &*self.coordinator;
        let Coordinator { node, router, backend, .. } = coordinator;
        self.send_backlog(awaited);
        // The lock keeps this from falling between the node's start and its first dials.
        coordinator.wait_for_peers("leaving, and still linking to", None, || {
            coordinator.read(|_| backend.stop_linking())
        });
        if coordinator.check().is_err() {
            return;
        }
        backend.say_goodbye(router, None);
        // Over ZeroMQ, only the goodbye shows that the small messages before it have been written.
        coordinator.wait_for_peers("leaving, and still sending to", None, || {
            coordinator.peers_where(|link| link.is_connected && link.has_backlog)
        });
        let limit = node.config.peer_timeout;
        coordinator.wait_for_peers("leaving, and waiting for its goodbye to reach", limit, || {
            coordinator.peers_where(|link| link.is_connected)
        });
    }

    /// Waits until all that is queued has been sent, for as long as the peers live. One that dies or falls silent fails
    /// the job, which ends the wait. One that leaves without taking this node's requests fails the job too.
    fn send_backlog(&self, mut awaited: BTreeSet<NodeId>) {
        let (coordinator, mut watchdog) = (&*self.coordinator, Watchdog::new());
        let Coordinator { node, router, backend, .. } = coordinator;
        backend.rely_on_io_thread();
        coordinator.wait_for_peers("leaving, and waiting for the CUDA events of messages to", None, || {
            router.stalls().deferred_peers(true)
        });
        coordinator.wait_for_peers("leaving, and still sending to", None, || {
            let links = backend.link_statuses();
            let stuck_for = watchdog.look(backend.movement(), links.iter().any(|link| link.is_in_use));
            if has_passed(node.config.peer_timeout, stuck_for) {
                coordinator.end_with(
                    Member::fail,
                    "it cannot send what it has queued, since one of its threads has stayed in the middle of a transfer \
                     for PS_PEER_TIMEOUT. A signal handler may have called exit there",
                );
            }
            backend.ask_for_acknowledgements(router);
            let peers: Vec<_> = links.iter().filter(|link| link.has_backlog).map(|link| link.peer).collect();
            awaited.extend(&peers);
            peers
        });
        let links = backend.link_statuses();
        let lost = links.iter().filter(|link| link.dropped_requests > 0 && awaited.contains(&link.peer));
        if let Some(link) = lost.min_by_key(|link| link.peer)
            && coordinator.check().is_ok()
        {
            let (count, name) = (link.dropped_requests, node.name_of(link.peer));
            let what =
                format!("it was leaving with {count} requests still to send to {name}, whose link has ended");
            coordinator.end_with(Member::fail, &what);
        }
    }

    /// The scheduler hears last: that may release a peer's final barrier, by when the peer must have everything.
    fn leave_scheduler(&self) {
        let coordinator = &*self.coordinator;
        let node = &coordinator.node;
        let is_confirmed = || coordinator.read(Machines::unconfirmed).is_empty();
        if !coordinator.act(|machines| machines.member.leave()) {
            // The job has failed, and the news of that gets a moment to go out.
            wait_until(Some(BRIEFLY), || {
                coordinator.peers_where(|link| link.is_connected).is_empty() && is_confirmed()
            });
            return;
        }
        coordinator.close(Error::new(ErrorKind::Abandoned, "the node was finalized before the answer came"));
        // A goodbye that is lost with its connection would look like a death, so it may have to be said again.
        let limit = node.config.peer_timeout;
        if !wait_until(Some(BRIEFLY), is_confirmed) && limit.is_some() {
            let names =
                list(coordinator.read(Machines::unconfirmed).into_iter().map(|peer| node.name_of(peer)));
            node.log.warn(format_args!(
                "leaving, and waiting for up to PS_PEER_TIMEOUT until that is confirmed by {names}"
            ));
            wait_until(limit, is_confirmed);
        }
    }

    /// The senders of unhandled requests may never wait for them, and then only this line shows that they were not
    /// carried out.
    fn report_unhandled(&self) {
        let coordinator = &*self.coordinator;
        let count = coordinator.router.stalls().statistics().requests_queued;
        if count > 0 && coordinator.check().is_err_and(|error| error.kind() == ErrorKind::Abandoned) {
            coordinator
                .node
                .log
                .warn(format_args!("it leaves with {count} requests that no handler has seen"));
        }
    }

    fn release_everything(&self) {
        let node = &self.coordinator.node;
        self.coordinator.stop();
        wait_until(Some(BRIEFLY), reclaim::is_idle);
        report_copies(node);
        node.memory.release();
        node.log.close();
    }
}
