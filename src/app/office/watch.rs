//! The control thread: control messages, heartbeats, stall reports, and the end of a failed job.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::reception::{TURN, loss_of};
use super::{Chore, NEWS_GRACE, Office, State, UPLINK};
use crate::customer::{Event, Waits};
use crate::error::{Error, ErrorKind};
use crate::id::NodeId;
use crate::log::{list, seconds};
use crate::postoffice::{Pacing, has_passed};
use crate::sys::wait_readable;
use crate::van::{End, wait_until};

/// The longest message of the scheduler: the roster of the largest job.
const SCHEDULER_MESSAGE_BYTES: usize = 1 << 30;

impl Office {
    pub(super) fn watch(self: &Arc<Self>) {
        let mut last_tick = Instant::now();
        loop {
            let mut state = self.state.lock();
            for ready in self.poller.ready() {
                if ready.token == UPLINK {
                    self.hear_scheduler(&mut state);
                } else {
                    self.receive_visitors(&mut state, ready);
                }
                self.pump(&mut state);
            }
            if last_tick.elapsed() >= state.member.heartbeat() {
                last_tick = Instant::now();
                self.tick(&mut state, last_tick);
                self.pump(&mut state);
            }
            if let Some((_, cause)) = state.suspicion.take_if(|(since, _)| since.elapsed() >= NEWS_GRACE) {
                state.member.fail(cause);
                self.pump(&mut state);
            }
            let next_tick = state.member.heartbeat().saturating_sub(last_tick.elapsed());
            let suspense =
                state.suspicion.as_ref().map(|(since, _)| NEWS_GRACE.saturating_sub(since.elapsed()));
            let (rest, is_stopping) = (next_tick.min(suspense.unwrap_or(next_tick)), state.is_stopping);
            drop(state);

            while let Some(chore) = { self.chores.queue.lock().pop_front() } {
                self.do_chore(chore);
            }
            if is_stopping {
                return;
            }
            let descriptors = [self.chores.doorbell.as_fd(), self.poller.as_fd()];
            if let [true, _] = wait_readable(descriptors, Some(rest)) {
                self.chores.doorbell.silence();
            }
        }
    }

    fn hear_scheduler(self: &Arc<Self>, state: &mut State) {
        for _ in 0..TURN {
            let Some(uplink) = &mut state.uplink else { return };
            match uplink.receive(SCHEDULER_MESSAGE_BYTES) {
                Ok(Some(message)) => state.member.receive(message, self.now()),
                Ok(None) => return,
                Err(cause) => state.member.lose(&loss_of(&cause)),
            }
            self.pump(state);
        }
    }

    fn tick(&self, state: &mut State, instant: Instant) {
        let now = self.now();
        let (activity, waits) = self.exchange.scan(instant);
        state.member.tick(activity, now);
        if let Some(scheduler) = &mut state.scheduler {
            scheduler.tick(now);
        }
        state.reception.tick(&self.poller, now, &self.exchange.log);
        if self.check().is_ok() {
            self.report_stalls(state, waits, instant);
        }
    }

    fn report_stalls(&self, state: &mut State, waits: Waits, instant: Instant) {
        let (exchange, first) = (&self.exchange, self.config.stall_warning);
        let waited = waits.request.unwrap_or_default();
        let fails = has_passed(self.config.stall_timeout, waited);
        if (state.request_reports.is_due(first, waited) || fails)
            && let Some(text) = exchange.describe_oldest_request(instant)
        {
            if fails {
                state.member.fail(format!("PS_STALL_TIMEOUT has passed on {}: {text}", self.own_name()));
            } else {
                exchange.log.warn(text);
            }
        }
        if state.program_reports.is_due(first, waits.program.unwrap_or_default()) {
            for text in exchange.describe_program_stalls(instant, first.unwrap_or_default()) {
                exchange.log.warn(text);
            }
        }
    }

    fn do_chore(self: &Arc<Self>, chore: Chore) {
        let cause = match chore {
            Chore::Fail(cause) => return self.conclude_failure(&cause),
            Chore::Forget(peer) => {
                return self.exchange.van().into_iter().for_each(|van| van.forget(&*self.exchange, peer));
            }
            Chore::Event(Event::NeedsLink(peer)) => return self.act(|state| self.provide_link(state, peer)),
            Chore::Event(Event::LinkEnded(peer, End::Left)) => {
                return self.exchange.log.verbose(1, format_args!("{peer} has left"));
            }
            Chore::Event(Event::LinkEnded(_, End::Failed(cause))) => cause,
            Chore::Event(Event::LinkEnded(peer, End::Lost(why))) => {
                format!("{} was lost: {why}", self.name_of(peer))
            }
            Chore::Event(Event::LinkEnded(peer, End::Vanished(why))) => {
                let cause = format!("{} was lost: {why}", self.name_of(peer));
                self.state.lock().suspicion.get_or_insert((Instant::now(), cause));
                return self.chores.doorbell.ring();
            }
            Chore::Event(Event::Fail(what)) => format!("{}: {what}", self.own_name()),
        };
        self.act(|state| state.member.fail(cause));
    }

    fn name_of(&self, peer: NodeId) -> String {
        self.exchange.wiring().map_or_else(|| peer.to_string(), |wiring| wiring.roster.describe(peer))
    }

    /// Peers learn the cause before the program does. Were it to crash on the error first, they would blame it.
    pub(super) fn conclude_failure(&self, cause: &str) {
        let error = Error::new(ErrorKind::JobFailed, format_args!("the job has failed: {cause}"));
        self.exchange.log.error(&error);
        self.exchange.van().inspect(|van| van.say_goodbye(&*self.exchange, Some(cause)));
        self.close(error.clone());
        (self.on_failure)(&error);
    }

    /// Sleeps until `peers` lists nobody, the job is over, or no byte has moved for `limit`. Says meanwhile
    /// whom it waits for.
    pub(super) fn wait_for_peers(
        &self,
        what: &str,
        limit: Option<Duration>,
        mut peers: impl FnMut() -> Vec<NodeId>,
    ) {
        let movement = || self.exchange.van().map(|van| van.movement());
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
                self.exchange.log.warn(format_args!("{what} {names} since {waited} ago{outcome}"));
            }
            gives_up
        });
    }
}
