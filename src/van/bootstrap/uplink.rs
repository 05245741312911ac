//! The connection to the scheduler: making it, reading it, and making it again.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::visitors::loss_of;
use super::{Office, State};
use crate::base::config::Config;
use crate::base::error::Result;
use crate::postoffice::{TURN, back_off};
use crate::van::connect::channel::{Channel, Patience, alien_of};
use crate::van::connect::handshake::{Approach, Rebuff, reach};
use crate::wire::control::{Greeting, Join};
use crate::wire::packet::Alien;

/// The poller's token for it.
pub(super) const UPLINK: u64 = u64::MAX;
/// How long one of the scheduler's addresses gets to accept a connection, and then for each answer.
const DIAL_LIMIT: Duration = Duration::from_secs(5);
/// Covers one lost packet.
const SHORTEST_REDIAL_LIMIT: Duration = Duration::from_millis(1500);
/// The longest message of the scheduler: the roster of the largest job.
const SCHEDULER_MESSAGE_BYTES: usize = 1 << 30;

impl Office {
    fn approach<'a>(
        &'a self,
        address: SocketAddr,
        limit: Duration,
        is_cancelled: &'a dyn Fn() -> bool,
    ) -> Approach<'a> {
        let (token, patience) = (self.config.token.as_ref(), Patience { limit: Some(limit), is_cancelled });
        Approach { address, source: None, token, connect_limit: limit, patience }
    }

    /// Dials the scheduler, as often as it takes, until this node has a place in the job.
    pub(super) fn apply(self: &Arc<Self>) -> Result<()> {
        let (mut began, mut is_first_try) = (Instant::now(), true);
        let (has_place, is_over) = (|| self.router.job_view().is_some(), || self.check().is_err());
        let must_dial = |state: &State| {
            state.way.uplink.is_none() && state.scheduler.is_none() && state.member.is_joining()
        };
        while !self.wait_for(self.state.lock(), |state| (has_place() || must_dial(state)).then(has_place))? {
            // The job may have started as the connection broke, and then the scheduler does not wait long.
            if self.state.lock().member.take_was_answered() {
                began = Instant::now();
            }
            if !std::mem::take(&mut is_first_try) {
                back_off(began);
            }
            let Config { root_host, root_port, .. } = &self.config;
            let dialled = reach(root_host, *root_port, |address| {
                self.approach(address, DIAL_LIMIT, &is_over).open_tested()
            });
            if let Err(rebuff) = &dialled {
                self.router.log.verbose(1, format_args!("no connection to the scheduler yet: {rebuff}"));
            }
            self.act(|state| {
                let applied = dialled.and_then(|uplink| Ok(self.introduce_self(state, uplink)?));
                applied.unwrap_or_else(|rebuff| heed(state, rebuff));
            });
        }
        Ok(())
    }

    fn introduce_self(&self, state: &mut State, uplink: Channel) -> io::Result<()> {
        let (local, root) = uplink.addresses().ok_or(ErrorKind::ConnectionReset)?;
        let Config { role, rank, num_workers: workers, num_servers: servers, group_size, .. } = self.config;
        let process = self.addressed_process(state, local.ip(), root.ip())?;
        self.router
            .log
            .verbose(1, format_args!("joining at {root}, and offering {:?}", process.endpoints.addresses));
        state.way.root = Some(root);
        let join = Join { key: self.way.key, role, rank, workers, servers, group_size, process };
        self.greet(state, uplink, &Greeting::Join(join))
    }

    fn greet(&self, state: &mut State, mut uplink: Channel, greeting: &Greeting) -> io::Result<()> {
        self.poller.add(uplink.as_fd(), UPLINK)?;
        self.hang_up(state);
        uplink.send(greeting);
        state.way.uplink = Some(uplink);
        state.member.connected(self.now());
        Ok(())
    }

    pub(super) fn hang_up(&self, state: &mut State) {
        state.way.uplink.take().inspect(|uplink| self.poller.remove(uplink.as_fd()));
    }

    pub(super) fn redial_scheduler(self: &Arc<Self>, state: &mut State) {
        let (Some(root), Some(job)) = (state.way.root, state.member.job()) else { return };
        if std::mem::replace(&mut state.way.is_redialling, true) {
            return;
        }
        let is_wanted = |state: &State| state.member.wants_connection() && !state.is_stopping;
        self.spawn_or_die(state, "ps-redial", move |office| {
            let (began, is_moot) = (Instant::now(), || !is_wanted(&office.state.lock()));
            // The pause comes first, for whatever accepts connections only to close them.
            while office.act(|state| {
                state.way.is_redialling = is_wanted(state);
                state.way.is_redialling
            }) {
                back_off(began);
                // A try that hangs must leave time for others.
                let limit = (began.elapsed() / 2).clamp(SHORTEST_REDIAL_LIMIT, DIAL_LIMIT);
                let dialled = office.approach(root, limit, &is_moot).open();
                office.act(|state| {
                    if is_wanted(state) {
                        let greeting = Greeting::Rejoin { job, key: office.way.key };
                        let greeted = dialled.and_then(|uplink| Ok(office.greet(state, uplink, &greeting)?));
                        greeted.unwrap_or_else(|rebuff| heed(state, rebuff));
                    }
                });
            }
        });
    }

    pub(super) fn hear_scheduler(self: &Arc<Self>, state: &mut State, has_room: bool) {
        if let Some(uplink) = state.way.uplink.as_mut().filter(|_| has_room) {
            uplink.flush();
            uplink.watch_room(&self.poller, UPLINK);
        }
        for _ in 0..TURN {
            let Some(uplink) = &mut state.way.uplink else { return };
            match uplink.receive(SCHEDULER_MESSAGE_BYTES) {
                Ok(Some(answer)) => state.member.receive(answer, self.now()),
                Ok(None) => return,
                Err(cause) if matches!(alien_of(&cause), Some(Alien::Version(_))) => {
                    heed(state, cause.into())
                }
                // A proxy that has lost its way to the scheduler may say so in its own protocol.
                Err(cause) if matches!(alien_of(&cause), Some(Alien::Stranger(..))) => {
                    state.member.lose(&loss_of(&cause), self.now())
                }
                Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                    state.member.distrust(&loss_of(&cause), self.now())
                }
                Err(cause) => state.member.lose(&loss_of(&cause), self.now()),
            }
            self.pump(state);
        }
    }
}

fn heed(state: &mut State, rebuff: Rebuff) {
    match rebuff {
        Rebuff::Refused(reason) => state.member.refused(&reason),
        Rebuff::Unfit(reason) => state.member.refuse(&reason),
        Rebuff::DropsLargePackets(fault) => state.member.cannot_use_path(&fault),
        setback => state.member.cannot_connect(&setback.to_string()),
    }
}
