//! From nothing to a place in the job.

use std::collections::HashMap;
use std::io;
use std::net::ToSocketAddrs;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::reception::Reception;
use super::{Chore, Chores, FailureHook, Office, State, UPLINK};
use crate::config::{Config, Role};
use crate::customer::{Exchange, Wiring};
use crate::error::{Error, Result, panic_text};
use crate::id::NodeId;
use crate::postoffice::{Member, Pacing, Scheduler};
use crate::sync::{self, Condvar, Mutex};
use crate::sys::{self, Doorbell, Poller, random};
use crate::van::Van;
use crate::van::channel::{Channel, Patience};
use crate::van::connect::Connector;
use crate::van::listen::{Listener, Listeners, Offer, fixed_address};
use crate::wire::control::{Greeting, Join, Process, Roster, ToScheduler};

/// How long one of the scheduler's addresses gets to accept a connection.
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

fn process_of(config: &Config) -> Process {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Process { host, pid: std::process::id(), worker_id: config.worker_id.clone(), ..Process::default() }
}

impl Office {
    /// Opens the node's listeners. Also returns what a worker or server offers its peers.
    pub fn open(
        exchange: Arc<Exchange>,
        config: Config,
        on_failure: FailureHook,
    ) -> Result<(Arc<Self>, Offer)> {
        exchange.log.set_label(config.role);
        exchange.log.set_verbosity(config.verbose);
        config.warnings.iter().for_each(|warning| exchange.log.warn(warning));
        let system = |cause: io::Error| Error::system("start the node", cause);
        let fixed_address = fixed_address(&config)?;
        let (listeners, scheduler) = if config.role == Role::Scheduler {
            let scheduler = Scheduler::new(
                config.clone(),
                random().map_err(system)?,
                process_of(&config),
                Duration::ZERO,
            );
            (
                Listeners { sockets: vec![Listener::for_scheduler(&config)?], offer: Offer::default() },
                Some(scheduler),
            )
        } else {
            (Listeners::open(&config, fixed_address, &exchange.log)?, None)
        };
        let poller = Poller::new().map_err(system)?;
        let state = State {
            member: Member::new(config.clone(), Duration::ZERO),
            scheduler,
            uplink: None,
            root: None,
            reception: Reception::new(&poller, listeners.sockets).map_err(system)?,
            seats: 1,
            dialled: HashMap::new(),
            tickets: 0,
            released: HashMap::new(),
            request_reports: Pacing::default(),
            program_reports: Pacing::default(),
            threads: Vec::new(),
            suspicion: None,
            is_leaving: false,
            is_stopping: false,
        };
        let office = Arc::new(Self {
            config,
            exchange,
            born: Instant::now(),
            fixed_address,
            same_host: listeners.offer.same_host,
            connector: OnceLock::new(),
            poller,
            chores: Arc::new(Chores { queue: Mutex::default(), doorbell: Doorbell::new().map_err(system)? }),
            state: Mutex::new(state),
            changed: Condvar::default(),
            has_left: Mutex::new(false),
            on_failure,
        });
        office.act(|state| office.spawn(state, "ps-control", Self::watch))?;
        Ok((office, listeners.offer))
    }

    pub(super) fn own_process(&self) -> Process {
        process_of(&self.config)
    }

    /// Starts a thread of the library's own. Its panic would be a bug, and must not become a silent hang.
    pub(super) fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        name: &'static str,
        run: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let office = self.clone();
        state.threads.push(sync::spawn(name, move || {
            sys::decline_signals();
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| run(&office))) {
                office.conclude_failure(&format!(
                    "{}: the thread {name} panicked: {}",
                    office.own_name(),
                    panic_text(&*panic)
                ));
            }
        })?);
        Ok(())
    }

    /// Blocks until the job is complete and this node's links have carried a frame each way.
    pub fn join(self: &Arc<Self>, offer: &Offer) -> Result<()> {
        let began = Instant::now();
        let has_place = || self.exchange.wiring().is_some();
        let lacks_uplink = |state: &State| state.uplink.is_none() && state.scheduler.is_none();
        let mut is_first_try = true;
        while !self
            .wait_for(self.state.lock(), |state| (has_place() || lacks_uplink(state)).then(has_place))?
        {
            self.check()?;
            if !std::mem::take(&mut is_first_try) {
                std::thread::sleep(
                    (began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(500)),
                );
            }
            let dialled = self.dial_scheduler();
            self.act(|state| {
                if let Err(cause) = dialled.and_then(|uplink| self.apply(state, uplink, offer)) {
                    state.member.cannot_connect(&cause.to_string());
                }
            });
        }
        self.link_up()
    }

    fn dial_scheduler(&self) -> io::Result<Channel> {
        let patience = Patience { limit: Some(CONNECT_LIMIT), is_cancelled: &|| self.check().is_err() };
        let mut dialled = Err(io::Error::other("the name has no address"));
        for address in (self.config.root_host.as_str(), self.config.root_port).to_socket_addrs()? {
            dialled = dialled.or_else(|_| Channel::dial(address, None, patience));
        }
        dialled
    }

    fn apply(&self, state: &mut State, mut uplink: Channel, offer: &Offer) -> io::Result<()> {
        let (local, root) = uplink.addresses().ok_or(io::ErrorKind::ConnectionReset)?;
        let Config { role, rank, num_workers: workers, num_servers: servers, group_size, .. } = self.config;
        let address = self.fixed_address.or(Some(local.ip()));
        let process = Process { address, endpoints: offer.endpoints(local.ip()), ..self.own_process() };
        self.exchange
            .log
            .verbose(1, format_args!("joining at {root}, and offering {:?}", process.endpoints.addresses));
        self.poller.add(uplink.as_fd(), UPLINK)?;
        uplink.send(&Greeting::Join(Join {
            role: NodeId::new(role, 0),
            rank,
            workers,
            servers,
            group_size,
            process,
        }));
        (1..state.seats).for_each(|_| uplink.send(&ToScheduler::AddSeat));
        (state.uplink, state.root) = (Some(uplink), Some(root));
        state.member.connected(self.now());
        Ok(())
    }

    /// Makes this worker count once more, and returns when the job has started.
    pub fn add_seat(self: &Arc<Self>) -> Result<()> {
        if self.config.role != Role::Worker {
            return self.await_links(self.wait_for(self.state.lock(), |_| self.exchange.wiring())?);
        }
        let seat = self.act(|state| {
            self.tell_scheduler(state, ToScheduler::AddSeat);
            state.seats += 1;
            state.seats as usize
        });
        let wiring = self.wait_for(self.state.lock(), |_| self.exchange.wiring())?;
        let held = wiring.roster.workers.iter().filter(|seat| seat.owner == wiring.me).count();
        if seat > held {
            self.state.lock().seats -= 1;
            return Err(Error::misuse(format_args!(
                "each started customer counts as one worker, and the job was complete with DMLC_NUM_WORKER={}, {held} \
                 of them in this process",
                self.config.num_workers
            )));
        }
        self.await_links(wiring)
    }

    pub(super) fn take_place(
        self: &Arc<Self>,
        state: &mut State,
        me: NodeId,
        roster: Arc<Roster>,
    ) -> Result<()> {
        let system = |cause: io::Error| Error::system("set up the links", cause);
        let (config, chores) = (&self.config, self.chores.clone());
        self.exchange.log.set_label(me);
        let connector = Connector::new(config.clone(), roster.job, me, self.same_host, self.fixed_address)
            .map_err(system)?;
        self.connector.get_or_init(|| connector);
        let peers = config.num_workers.max(config.num_servers);
        let van = Van::new(self.exchange.pool.clone(), peers, config.max_message_bytes).map_err(system)?;
        let notify = Box::new(move |event| chores.add(Chore::Event(event)));
        self.exchange.wire(Wiring { me, roster, van, notify }).map_err(system)?;
        self.spawn(state, "ps-io", |office| {
            office.exchange.van().into_iter().for_each(|van| van.serve(&*office.exchange))
        })?;
        self.accept_early_links(state);
        Ok(())
    }
}
