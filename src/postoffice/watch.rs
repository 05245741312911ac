//! The control thread: control messages, heartbeats, chores, and the end of a failed job.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::{Pacing, has_passed};
use super::{Chore, News, Office, State, TURN, Way};
use crate::base::error::{Error, ErrorKind};
use crate::base::id::NodeId;
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::wait_until;
use crate::base::sys::wait_readable;
use crate::customer::Event;
use crate::diag::log::{list, seconds};

pub(super) const JOB_FAILED: &str = "the job has failed";
/// For a node that is refused, gives up its start, or can be replaced.
const NODE_FAILED: &str = "this node cannot go on";

impl<W: Way> State<W> {
    /// Asks the kernel about the peers whose connections are down.
    fn check_suspects(&mut self, now: Duration) {
        if let Some(scheduler) = &mut self.scheduler {
            for peer in scheduler.suspects(now) {
                if let Some(is_running) = self.neighbours.is_running(peer) {
                    scheduler.see_process(peer, is_running, now);
                }
            }
        }
        for peer in self.member.suspects(now) {
            if let Some(is_running) = self.neighbours.is_running(peer) {
                self.member.see_process(peer, is_running, now);
            }
        }
    }

    fn due(&self) -> Duration {
        let others = self.scheduler.iter().map(|scheduler| scheduler.due()).chain(W::due(&self.way));
        others.fold(self.member.due(), Duration::min)
    }
}

impl<W: Way> Office<W> {
    pub(super) fn watch(self: &Arc<Self>) {
        let _control = NoProgramCode::begin();
        loop {
            let mut state = self.state.lock();
            // What has arrived is read before any limit is judged.
            let is_due = self.now() >= state.due();
            for _ in 0..if is_due { TURN } else { 1 } {
                if !self.hear_some(&mut state) {
                    break;
                }
            }
            if is_due {
                self.tick(&mut state);
                self.pump(&mut state);
            }
            drop(state);

            while let Some(chore) = { self.chores.queue.lock().pop_front() } {
                self.do_chore(chore);
            }
            let held = self.router.deliver_held(Some(Instant::now()));
            let state = self.state.lock();
            if state.is_stopping && self.chores.queue.lock().is_empty() {
                return;
            }
            let due = held.map_or(state.due(), |held| state.due().min(held - self.born));
            drop(state);
            let descriptors = [self.chores.doorbell.as_fd(), self.poller.as_fd()];
            if let [true, _] = wait_readable(descriptors, Some(due.saturating_sub(self.now()))) {
                self.chores.doorbell.silence();
            }
        }
    }

    /// Returns whether any connection was ready.
    fn hear_some(self: &Arc<Self>, state: &mut State<W>) -> bool {
        let mut has_heard = false;
        for ready in self.poller.ready() {
            W::hear(self, state, ready);
            self.pump(state);
            has_heard = true;
        }
        has_heard
    }

    fn tick(&self, state: &mut State<W>) {
        let (instant, now) = (Instant::now(), self.now());
        let (mut activity, waits) = self.router.stalls().scan(instant);
        if state.member.wants_usage() {
            activity.usage = state.usage.measure(
                self.router.stalls().is_sending(),
                self.router.stalls().is_listening(),
                now,
            );
        } else {
            state.usage.reset();
        }
        state.check_suspects(now);
        state.member.tick(activity, now);
        if let Some(scheduler) = &mut state.scheduler {
            scheduler.tick(now);
        }
        W::tick(self, state);
        self.router.memory.pool.tick(instant);
        if let Some(job_view) = self.router.job_view().filter(|_| self.check().is_ok()) {
            job_view.van.ask_for_receipts(&self.router);
            self.report_stalls(state, waits, instant);
            self.report_copies();
            if self.router.memory.gpu.is_used() {
                self.router.need_gpu_thread();
            }
        }
    }

    pub(super) fn report_copies(&self) {
        for warning in self.router.memory.take_warnings() {
            self.router.log.warn(warning);
        }
    }

    fn do_chore(self: &Arc<Self>, chore: Chore) {
        match (chore, self.router.job_view()) {
            (Chore::Fail(cause), _) => self.conclude_failure(JOB_FAILED, &cause),
            (Chore::Quit(cause), _) => self.conclude_failure(NODE_FAILED, &cause),
            (_, None) | (Chore::Event(Event::HeldBack), _) => {}
            (Chore::News(news), Some(job_view)) => W::heed(self, job_view, news),
            (Chore::Event(Event::NeedsLink(peer)), Some(job_view)) => {
                W::heed(self, job_view, News::NeedsLink(peer))
            }
            (Chore::Event(Event::NeedsGpuThread), Some(_)) => self
                .act(|state| self.spawn_or_die(state, "ps-gpu", |office| office.router.run_deferred_sends())),
            (Chore::Event(Event::LinkBroke(peer, broken)), Some(job_view)) => {
                W::heed(self, job_view, News::LinkBroke(peer, broken))
            }
            (Chore::Event(Event::LinkEnded(peer, end)), Some(job_view)) => {
                W::heed(self, job_view, News::LinkEnded(peer, end))
            }
            (Chore::Event(Event::Fail(what)), _) => {
                self.act(|state| state.member.die(format!("{}: {what}", self.own_name())))
            }
        }
    }

    pub fn name_of(&self, peer: NodeId) -> String {
        self.router.job_view().map_or_else(|| peer.to_string(), |job_view| job_view.describe(peer))
    }

    /// Peers learn the cause before the program does. Were it to crash on the error first, they would blame it.
    pub(super) fn conclude_failure(&self, headline: &str, cause: &str) {
        let error = Error::new(ErrorKind::JobFailed, format_args!("{headline}: {cause}"));
        self.router.log.error(&error);
        self.router.van().inspect(|van| van.say_goodbye(&self.router, Some(cause)));
        self.flush_trace();
        self.close(error.clone());
        (self.on_failure)(&error);
    }

    /// Sleeps until `peers` lists nobody, the job is over, or no byte has moved for `limit`. Says meanwhile
    /// whom it waits for.
    pub fn wait_for_peers(
        &self,
        what: &str,
        limit: Option<Duration>,
        mut peers: impl FnMut() -> Vec<NodeId>,
    ) {
        let movement = || self.router.van().map(|van| van.movement());
        let (began, mut reports) = (Instant::now(), Pacing::default());
        let (mut moved, mut last_moved) = (movement(), began);
        wait_until(None, || {
            let peers = peers();
            if peers.is_empty() || self.check().is_err() {
                return true;
            }
            if std::mem::replace(&mut moved, movement()) != moved {
                last_moved = Instant::now();
            }
            let gives_up = has_passed(limit, last_moved.elapsed());
            if gives_up || reports.is_due(self.config.stall_warning, began.elapsed()) {
                let (names, waited) =
                    (list(peers.into_iter().map(|peer| self.name_of(peer))), seconds(began.elapsed()));
                let outcome = if gives_up { ", and gives up (PS_PEER_TIMEOUT)" } else { "" };
                self.router.log.warn(format_args!("{what} {names} since {waited} ago{outcome}"));
            }
            gives_up
        });
    }
}
