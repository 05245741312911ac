//! A node's way out of the job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::{Scheduler, has_passed};
use super::{Office, Way};
use crate::backend::Backend;
use crate::base::config::Role;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{Group, NodeId};
use crate::base::sync::wait_until;
use crate::base::{reclaim, sync};
use crate::customer::{JobView, Router};
use crate::diag::log::list;
use crate::wire::control::ToScheduler;

/// For steps that take no time unless a peer or the program is stuck, and that can be done without.
pub(super) const BRIEFLY: Duration = Duration::from_secs(1);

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

    fn look(&mut self, van: &dyn Backend<Router>) -> Duration {
        let (movement, now) = (van.movement(), Instant::now());
        if movement == self.movement && van.is_link_in_use() {
            // A longer step means that the whole process was stopped.
            self.stuck_for += (now - self.looked).min(BRIEFLY / 10);
        } else {
            self.stuck_for = Duration::ZERO;
        }
        (self.movement, self.looked) = (movement, now);
        self.stuck_for
    }
}

impl<W: Way> Office<W> {
    /// Waits until this node's requests have been handled, and then for every other node to get as far.
    pub fn final_barrier(self: &Arc<Self>) -> Result<()> {
        let van = &self.router.ready()?.van;
        let _finalizing = self.router.finalizations.enter();
        self.router.stop_expecting_handlers();
        // A fence ends with its link, so a replacement needs its own, behind the requests that it is sent.
        loop {
            let renewals = self.router.renewals();
            self.wait_for_peers("Finalize is waiting for the CUDA events of its requests to", None, || {
                self.router.stalls().deferred_peers(false)
            });
            van.send_fences(&self.router)?;
            self.wait_for_peers("Finalize is waiting for its requests to be handled by", None, || {
                van.peers_owing_fences().into_iter().filter(|&peer| !self.router.has_left(peer)).collect()
            });
            if self.router.renewals() == renewals {
                break;
            }
        }
        self.barrier(Group::ALL, true)?;
        if self.config.role == Role::Server && self.state.lock().member.is_orphaned() {
            // Nobody is left to run the barrier, and a server serves the job from inside it.
            let workers =
                || van.connected_peers().into_iter().filter(|peer| peer.role() == Role::Worker).collect();
            self.wait_for_peers("Finalize has no scheduler, and is waiting for the leave of", None, workers);
        }
        Ok(())
    }

    /// A further customer takes part in no more barriers.
    pub fn leave_slot(self: &Arc<Self>) {
        self.act(|state| state.member.send(ToScheduler::LeaveSlot));
    }

    /// Sends what is queued, says goodbye and ends the node's threads. Returns the job's failure, if any.
    pub fn leave(self: &Arc<Self>, haste: Haste) -> Result<()> {
        let router = &*self.router;
        let _finalizing = router.finalizations.enter();
        router.stop_expecting_handlers();
        let awaited = router.van().map(Backend::peers_with_backlog).unwrap_or_default();
        wait_until((haste == Haste::Prompt).then_some(BRIEFLY), || {
            router.stalls().is_drained() || self.check().is_err()
        });
        // A thread that is leaving already may be waiting for this one to end.
        if let Some(mut has_left) = self.has_left.try_lock()
            && !std::mem::replace(&mut *has_left, true)
        {
            self.say_goodbye(awaited);
            self.report_unhandled();
            self.stop();
        }
        wait_until(Some(BRIEFLY), || self.check().is_err());
        self.check().or_else(|error| if error.kind() == ErrorKind::Abandoned { Ok(()) } else { Err(error) })
    }

    /// `awaited` has the peers for which something was queued when the leave began.
    fn say_goodbye(self: &Arc<Self>, awaited: Vec<NodeId>) {
        let (router, limit) = (&*self.router, self.config.peer_timeout);
        if let Ok(JobView { van, .. }) = router.ready() {
            van.rely_on_io_thread();
            self.send_backlog(&**van, awaited.into_iter().collect());
            W::stop_linking(self);
            if self.check().is_ok() {
                van.say_goodbye(router, None);
                // Over ZeroMQ, only the goodbye shows that the small messages before it have been written.
                self.wait_for_peers("leaving, and still sending to", None, || {
                    let connected = van.connected_peers();
                    van.peers_with_backlog().into_iter().filter(|peer| connected.contains(peer)).collect()
                });
                // The scheduler hears last: that may release a peer's final barrier, by when it must have all.
                self.wait_for_peers("leaving, and waiting for its goodbye to reach", limit, || {
                    van.connected_peers()
                });
            }
        }
        if self.act(|state| state.member.leave()) {
            self.close(Error::new(ErrorKind::Abandoned, "the node was finalized before the answer came"));
            self.await_confirmation(limit);
        } else {
            wait_until(Some(BRIEFLY), || {
                router.van().is_none_or(|van| van.connected_peers().is_empty())
                    && self.unconfirmed().is_empty()
            });
        }
    }

    /// Waits until all that is queued has been sent, for as long as the peers live. One that dies or falls silent fails
    /// the job, which ends the wait. One that leaves without taking this node's requests fails the job too.
    fn send_backlog(self: &Arc<Self>, van: &dyn Backend<Router>, mut awaited: BTreeSet<NodeId>) {
        let (router, mut watchdog) = (&*self.router, Watchdog::new());
        self.wait_for_peers("leaving, and waiting for the CUDA events of messages to", None, || {
            router.stalls().deferred_peers(true)
        });
        self.wait_for_peers("leaving, and still sending to", None, || {
            if has_passed(self.config.peer_timeout, watchdog.look(van)) {
                self.fail(
                    "it cannot send what it has queued, since one of its threads has stayed in the middle of a transfer \
                     for PS_PEER_TIMEOUT. A signal handler may have called exit there",
                );
            }
            van.ask_for_receipts(router);
            let peers = van.peers_with_backlog();
            awaited.extend(&peers);
            peers
        });
        let lost =
            awaited.into_iter().map(|peer| (peer, van.dropped_requests(peer))).find(|&(_, count)| count > 0);
        if let Some((peer, count)) = lost.filter(|_| self.check().is_ok()) {
            let name = self.name_of(peer);
            self.fail(&format!(
                "it was leaving with {count} requests still to send to {name}, whose link has ended"
            ));
        }
    }

    /// Their senders may never wait for them, and then only this line shows that they were not carried out.
    fn report_unhandled(&self) {
        let count = self.router.stalls().statistics().requests_queued;
        if count > 0 && self.check().is_err_and(|error| error.kind() == ErrorKind::Abandoned) {
            self.router.log.warn(format_args!("it leaves with {count} requests that no handler has seen"));
        }
    }

    /// Who may have missed this node's last word on the control connections.
    fn unconfirmed(&self) -> Vec<NodeId> {
        let state = self.state.lock();
        let scheduler = state.member.is_parting().then_some(NodeId::SCHEDULER);
        state.scheduler.iter().flat_map(Scheduler::unconfirmed).chain(scheduler).collect()
    }

    /// A goodbye that is lost with its connection would look like a death, so it may have to be said again.
    fn await_confirmation(&self, limit: Option<Duration>) {
        let is_confirmed = || self.unconfirmed().is_empty();
        if !wait_until(Some(BRIEFLY), is_confirmed) && limit.is_some() {
            let names = list(self.unconfirmed().into_iter().map(|peer| self.name_of(peer)));
            self.router.log.warn(format_args!(
                "leaving, and waiting for up to PS_PEER_TIMEOUT until that is confirmed by {names}"
            ));
            wait_until(limit, is_confirmed);
        }
    }

    fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopping = true;
        let threads = std::mem::take(&mut state.threads);
        state.trace_file = None;
        drop(state);
        self.chores.doorbell.ring();
        self.router.stop_deferred_sends();
        self.router.van().inspect(|van| van.stop());
        self.way.stop();
        self.trace.iter().for_each(|trace| trace.close());
        threads.into_iter().for_each(sync::join);

        W::close(self);
        wait_until(Some(BRIEFLY), reclaim::is_idle);
        self.report_copies();
        self.router.memory.release();
        self.router.log.close();
    }
}
