//! From nothing to a place in the job.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::neighbours::Neighbours;
use super::state::{Member, Pacing, Scheduler};
use super::usage::UsageMeter;
use super::watch::JOB_FAILED;
use super::{Chore, Chores, FailureHook, Office, State, Way};
use crate::backend::listen::fixed_address;
use crate::base::config::{Config, Role};
use crate::base::error::{Error, Result, panic_text};
use crate::base::id::NodeId;
use crate::base::sync::{Condvar, Mutex};
use crate::base::sys::{Doorbell, Poller, random};
use crate::base::{sync, sys};
use crate::customer::{JobView, Losses, Router};
use crate::diag::trace::{Trace, TraceFile};
use crate::van::bootstrap::descriptors;
use crate::wire::control::{Holder, Process, Roster};

fn process_of(config: &Config) -> Process {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Process { host, pid: std::process::id(), worker_id: config.worker_id.clone(), ..Process::default() }
}

impl<W: Way> Office<W> {
    pub fn open(router: Arc<Router>, config: Config, on_failure: FailureHook) -> Result<Arc<Self>> {
        router.log.set_label(config.role);
        router.log.set_verbosity(config.verbose);
        router.memory.gpu.configure(config.gpu);
        config.warnings.iter().for_each(|warning| router.log.warn(warning));
        let system = |cause: io::Error| Error::system("start the node", cause);
        let own_name = format!("a {} ({})", config.role, process_of(&config));
        let named = |error: Error| Error::new(error.kind(), format_args!("{own_name}: {error}"));
        descriptors::check(&config).map_err(named)?;
        let fixed_address = fixed_address(&config).map_err(named)?;
        let trace_file = config.trace.as_deref().map(TraceFile::open).transpose().map_err(named)?;
        let trace = trace_file.is_some().then(|| Arc::new(Trace::new()));
        let poller = Poller::new().map_err(system)?;
        let (way, connections) = W::open(&config, fixed_address, &router, &poller)
            .map_err(|error| if config.role == Role::Scheduler { error } else { named(error) })?;
        let job = (config.role == Role::Scheduler).then(random).transpose().map_err(system)?;
        let neighbours = Neighbours::new();
        let fingerprint = neighbours.fingerprint();
        let process = Process { fingerprint, ..process_of(&config) };
        let scheduler = job.map(|job| Scheduler::new(config.clone(), job, process, Duration::ZERO));
        let mut member = Member::new(config.clone(), Duration::ZERO);
        member.set_own_name(own_name);
        let state = State {
            member,
            scheduler,
            way: connections,
            neighbours,
            usage: UsageMeter::default(),
            sharing_customers: 0,
            tickets: 0,
            released: HashMap::new(),
            request_reports: Pacing::default(),
            program_reports: Pacing::default(),
            trace_file,
            threads: Vec::new(),
            is_stopping: false,
        };
        let office = Arc::new(Self {
            config,
            router,
            way,
            trace,
            born: Instant::now(),
            fingerprint,
            fixed_address,
            poller,
            chores: Arc::new(Chores { queue: Mutex::default(), doorbell: Doorbell::new().map_err(system)? }),
            state: Mutex::new(state),
            changed: Condvar::default(),
            has_left: Mutex::new(false),
            on_failure,
        });
        office.act(|state| office.spawn(state, "ps-control", Self::watch))?;
        office.router.log.open();
        Ok(office)
    }

    pub fn own_process(&self) -> Process {
        Process { fingerprint: self.fingerprint, ..process_of(&self.config) }
    }

    /// Starts a thread of the library's own. Its panic would be a bug, and must not become a silent hang.
    pub fn spawn(
        self: &Arc<Self>,
        state: &mut State<W>,
        name: &'static str,
        run: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let office = self.clone();
        state.threads.retain(|thread| !thread.is_finished());
        state.threads.push(sync::spawn(name, move || {
            sys::decline_signals();
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| run(&office))) {
                office.conclude_failure(
                    JOB_FAILED,
                    &format!("{}: the thread {name} panicked: {}", office.own_name(), panic_text(&*panic)),
                );
            }
        })?);
        Ok(())
    }

    pub fn spawn_or_die(
        self: &Arc<Self>,
        state: &mut State<W>,
        name: &'static str,
        run: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        if !state.is_stopping
            && let Err(error) = self.spawn(state, name, run)
        {
            state.member.die(format!("{}: {error}", self.own_name()));
        }
    }

    /// Blocks until the job is complete and this node's links have carried a frame each way.
    pub fn join(self: &Arc<Self>) -> Result<()> {
        W::apply(self)?;
        let job_view = self.router.ready()?;
        self.await_links(job_view)?;
        self.announce_start(job_view);
        Ok(())
    }

    /// Starts a further customer, and returns when the job has started. Returns whether it counts as one more worker,
    /// which it does if the job still lacked one.
    pub fn add_slot(self: &Arc<Self>) -> Result<bool> {
        // A stock scheduler that is yet to start the job would count any role's request as a node.
        let may_ask = self.config.role == Role::Worker || self.router.job_view().is_some();
        let asked = if may_ask { self.act(|state| state.member.add_slot()) } else { usize::MAX };
        let job_view = self.wait_for(self.state.lock(), |_| self.router.job_view())?;
        self.await_links(job_view)?;
        let has_slot =
            asked <= job_view.roster.workers.iter().filter(|slot| slot.owner == job_view.me).count();
        self.state.lock().sharing_customers += usize::from(!has_slot);
        Ok(has_slot)
    }

    /// Ends the part of a further customer. Returns whether it has a slot, which must then be finalized or left.
    /// Callers do not say which they are, and a slot that went too early would end barriers early. So those without go first.
    pub fn finish_customer(&self) -> bool {
        let sharing = &mut self.state.lock().sharing_customers;
        let has_slot = *sharing == 0;
        *sharing = sharing.saturating_sub(1);
        has_slot
    }

    pub(super) fn take_place(
        self: &Arc<Self>,
        state: &mut State<W>,
        me: NodeId,
        roster: Arc<Roster>,
    ) -> Result<()> {
        let system = |cause: io::Error| Error::system("set up the links", cause);
        let (config, chores) = (&self.config, self.chores.clone());
        self.router.log.set_label(me);
        let own =
            roster.holder(me).ok_or_else(|| Error::system("take its place", "the roster has it as dead"))?;
        self.start_trace(state, own, &roster)?;
        let van = W::backend(self, own, &roster)?;
        for slot in roster.all_slots() {
            van.renew(&self.router, Holder { id: slot.owner, incarnation: slot.addressee() });
        }
        let (latest_roster, losses) = (Mutex::new(roster.clone()), Losses::of(config));
        let notify = Box::new(move |event| chores.add(Chore::Event(event)));
        let (max_message_bytes, trace) = (config.max_message_bytes, self.trace.clone());
        let job_view = JobView {
            me,
            roster,
            latest_roster,
            van,
            max_message_bytes,
            send_queue_bytes: config.send_queue_bytes,
            unclaimed_bytes: config.unclaimed_bytes,
            losses,
            trace,
            notify,
        };
        W::link_up(self, state, self.router.set_job_view(job_view).map_err(system)?)
    }

    fn await_links(&self, job_view: &JobView) -> Result<()> {
        let mut missing = job_view.partners();
        self.wait_for_peers("Start is waiting for its link with", None, || {
            let roster = job_view.latest();
            let is_there = |peer| roster.holder(peer).is_some() && !self.router.has_left(peer);
            missing.retain(|&peer| !self.way.is_settled(peer) && is_there(peer));
            missing.clone()
        });
        self.check()
    }
}
