//! The control plane as a node's program sees it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::changes::{self, Change, Changes, MemberState};
use super::control_thread::ControlThread;
use super::coordinator::{Coordinator, FailureHook};
use super::descriptors;
use super::leaving::{Departure, Haste};
use super::machines::Machines;
use super::neighbours::Neighbours;
use super::reports::announce_start;
use super::state::Member;
use super::uplink::dial_until_placed;
use crate::backend::listen::fixed_address;
use crate::backend::{Backend, NodeContext, Placement};
use crate::base::config::{Config, Role, TransportChoice};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{Group, NodeId};
use crate::base::sync::Mutex;
use crate::base::sys::random;
use crate::customer::Router;
use crate::diag::trace::TraceFile;
use crate::van::Van;
use crate::wire::control::{BarrierKind, Process, ToScheduler};

type OpenBackend = fn(Arc<NodeContext>) -> Result<Arc<dyn Backend<Router>>>;

/// How to open the backend that the settings choose.
fn backend_for(transport: TransportChoice) -> Result<OpenBackend> {
    match transport {
        #[cfg(feature = "zmq")]
        TransportChoice::Zmq => Ok(|node| Ok(Arc::new(crate::zmq::Zmq::open(node)?))),
        #[cfg(not(feature = "zmq"))]
        TransportChoice::Zmq => Err(Error::new(
            ErrorKind::Config,
            "the settings choose ZeroMQ, and this library was built without it (USE_ZMQ=0). Build it again without that, \
             or choose another PS_TRANSPORT",
        )),
        _ => Ok(|node| Ok(Arc::new(Van::open(node)?))),
    }
}

fn own_process(config: &Config) -> Process {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Process { host, pid: std::process::id(), worker_id: config.worker_id.clone(), ..Process::default() }
}

pub(crate) struct ControlPlane {
    coordinator: Arc<Coordinator>,
    departure: Departure,
    /// The further customers that have no slot of their own, and have not finished.
    sharing_customers: Mutex<usize>,
}

impl ControlPlane {
    /// Opens the node's listeners, and starts its control thread.
    pub fn open(router: Arc<Router>, config: Config, on_failure: FailureHook) -> Result<Self> {
        let open_backend = backend_for(config.transport)?;
        router.log.set_label(config.role);
        router.log.set_format(config.log_format);
        router.log.set_verbosity(config.verbose);
        router.memory.gpu.configure(config.gpu);
        config.warnings.iter().for_each(|warning| router.log.warn(warning));

        let (is_scheduler, mut process) = (config.role == Role::Scheduler, own_process(&config));
        let own_name = format!("a {} ({process})", config.role);
        let named = |error: Error| Error::new(error.kind(), format_args!("{own_name}: {error}"));
        let system = |cause: io::Error| Error::system("start the node", cause);
        descriptors::check(&config).map_err(named)?;
        let fixed_address = fixed_address(&config).map_err(named)?;
        let trace_file = config.trace.as_deref().map(TraceFile::open).transpose().map_err(named)?;
        let job = is_scheduler.then(random).transpose().map_err(system)?;
        let neighbours = Neighbours::new();
        process.fingerprint = neighbours.fingerprint();

        let node =
            NodeContext::new(config, process, fixed_address, router.log.clone(), router.memory.clone());
        let node = Arc::new(node.map_err(system)?);
        let backend =
            open_backend(node.clone()).map_err(|error| if is_scheduler { error } else { named(error) })?;
        let machines = Machines::new(node.clone(), job, neighbours);
        let coordinator = Arc::new(Coordinator::new(node, router, backend, machines, trace_file, on_failure));
        ControlThread::start(&coordinator)?;
        coordinator.node.log.open();
        let departure = Departure::new(coordinator.clone());
        Ok(Self { coordinator, departure, sharing_customers: Mutex::new(0) })
    }

    pub fn config(&self) -> &Config {
        &self.coordinator.node.config
    }

    /// Blocks until the job is complete and this node's links have carried a frame each way.
    pub fn join(&self) -> Result<()> {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        backend.start(router)?;
        dial_until_placed(&self.coordinator)?;
        router.ready()?;
        let placement = self.coordinator.wait_for_placement()?;
        self.await_links(placement)?;
        announce_start(node, placement, &**backend);
        Ok(())
    }

    fn await_links(&self, placement: &Placement) -> Result<()> {
        let (coordinator, mut missing) = (&self.coordinator, placement.partners());
        coordinator.wait_for_peers("Start is waiting for its link with", None, || {
            let (roster, mut settled) = (placement.latest(), coordinator.peers_where(|link| link.is_settled));
            settled.sort_unstable();
            let is_there = |peer| roster.holder(peer).is_some() && !coordinator.node.peers.has_left(peer);
            missing.retain(|&peer| settled.binary_search(&peer).is_err() && is_there(peer));
            missing.clone()
        });
        coordinator.check()
    }

    /// Starts a further customer, and returns when the job has started. Returns whether it counts as one more worker,
    /// which it does if the job still lacked one.
    pub fn add_slot(&self) -> Result<bool> {
        let coordinator = &self.coordinator;
        // A stock scheduler that is yet to start the job would count any role's request as a node.
        let may_ask = self.config().role == Role::Worker || coordinator.node.placement().is_some();
        let asked = if may_ask { coordinator.act(|machines| machines.member.add_slot()) } else { usize::MAX };
        let placement = coordinator.wait_for_placement()?;
        self.await_links(placement)?;
        let has_slot = asked <= placement.roster.slots_held_by(placement.me.id);
        if !has_slot {
            *self.sharing_customers.lock() += 1;
        }
        Ok(has_slot)
    }

    /// Ends the part of a further customer. Returns whether it has a slot, which must then be finalized or left.
    /// Callers do not say which they are, and a slot that went too early would end barriers early. So those without go first.
    pub fn finish_customer(&self) -> bool {
        let mut sharing = self.sharing_customers.lock();
        let has_slot = *sharing == 0;
        *sharing = sharing.saturating_sub(1);
        has_slot
    }

    /// A further customer takes part in no more barriers.
    pub fn leave_slot(&self) {
        self.coordinator.act(|machines| machines.member.leave_slot());
    }

    pub fn barrier(&self, group: Group, kind: BarrierKind) -> Result<()> {
        let (router, role) = (&self.coordinator.router, self.config().role);
        router.ready()?;
        if !group.contains(role) {
            return Err(Error::misuse(format_args!("a {role} cannot take part in a barrier of {group}")));
        }
        let _inside = router.barriers.enter();
        let failure = self.coordinator.await_release(|member, ticket| {
            if router.stalls().has_sent_request() {
                member.note_request();
            }
            member.enter_barrier(ticket, group, kind, self.coordinator.node.now());
        })?;
        failure.map_or(Ok(()), |reason| Err(Error::new(ErrorKind::PeerLeft, reason)))
    }

    /// The coordinator, unless this is a forked child, in which its lock may be held for ever.
    fn coordinator(&self) -> Result<&Coordinator> {
        self.coordinator.router.birth.check().map(|()| &*self.coordinator)
    }

    pub fn membership(&self) -> Result<Vec<changes::Member>> {
        let coordinator = self.coordinator()?;
        let roster = coordinator.node.placement().map(|placement| placement.latest());
        let mut members = roster.map(|roster| changes::Member::all_of(&roster)).unwrap_or_default();
        // While there is no scheduler, nobody else would say so.
        coordinator.read(|machines| {
            let seen = members
                .iter_mut()
                .filter(|own| own.state == MemberState::Present && machines.member.has_seen_end(own.id));
            seen.for_each(|member| member.state = MemberState::Lost);
        });
        Ok(members)
    }

    pub fn changes(&self) -> Result<Changes> {
        Ok(self.coordinator()?.subscribers.add())
    }

    pub fn on_change(&self, hear: impl FnMut(Change) + Send + 'static) -> Result<()> {
        let (changes, node) = (self.changes()?, self.coordinator.node.clone());
        self.coordinator.node.spawn("ps-members", move || changes.call_back(|| node.is_over(), hear))
    }

    /// Sends the scheduler a message with a ticket, and waits for its answer.
    fn ask(&self, what: &str, question: impl FnOnce(u64) -> ToScheduler) -> Result<()> {
        self.coordinator.router.ready()?;
        if self.config().transport == TransportChoice::Zmq {
            return Err(Error::misuse(format_args!("over ZeroMQ, a node cannot {what}")));
        }
        let failure =
            self.coordinator.await_release(|member, ticket| member.ask(ticket, question(ticket)))?;
        failure.map_or(Ok(()), |reason| {
            Err(Error::new(ErrorKind::Rejected, format_args!("cannot {what}: {reason}")))
        })
    }

    pub fn barriers_passed(&self, group: Group) -> Result<u64> {
        self.ask("count the job's barriers", |ticket| ToScheduler::CountRounds { ticket, group })?;
        Ok(self.coordinator.read(|machines| machines.member.record().rounds(group).plain))
    }

    pub fn store(&self, name: &str, bytes: &[u8]) -> Result<()> {
        // Checked here too, so that nothing large is sent.
        self.coordinator()?
            .read(|machines| machines.member.record().check_room(name, bytes))
            .map_err(Error::misuse)?;
        self.ask("store a value with the job", |ticket| ToScheduler::Store {
            ticket,
            name: name.into(),
            bytes: bytes.into(),
        })
    }

    pub fn stored(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .coordinator()?
            .read(|machines| Some(machines.member.record().values.get(name)?.bytes.clone())))
    }

    pub fn is_job_over(&self) -> bool {
        self.coordinator().is_ok_and(|coordinator| coordinator.read(|machines| machines.member.is_job_over()))
    }

    pub fn warn_all(&self, text: &str) {
        if let Ok(coordinator) = self.coordinator() {
            coordinator.act(|machines| machines.member.warn_all(text.into()));
        }
    }

    /// Waits until this node's requests have been handled, and then for every other node to get as far.
    pub fn final_barrier(&self) -> Result<()> {
        let coordinator = &*self.coordinator;
        let Coordinator { node, router, backend, .. } = coordinator;
        router.ready()?;
        let _finalizing = router.finalizations.enter();
        router.stop_expecting_handlers();
        // A fence ends with its link, so a replacement needs its own, behind the requests that it is sent.
        loop {
            let renewals = router.renewals();
            coordinator.wait_for_peers(
                "Finalize is waiting for the CUDA events of its requests to",
                None,
                || router.stalls().deferred_peers(false),
            );
            backend.send_fences(router)?;
            coordinator.wait_for_peers("Finalize is waiting for its requests to be handled by", None, || {
                coordinator.peers_where(|link| link.owes_fence && !node.peers.has_left(link.peer))
            });
            if router.renewals() == renewals {
                break;
            }
        }
        self.barrier(Group::ALL, BarrierKind::Final)?;
        if node.config.role == Role::Server && coordinator.read(|machines| machines.member.is_orphaned()) {
            // Nobody is left to run the barrier, and a server serves the job from inside it.
            coordinator.wait_for_peers(
                "Finalize has no scheduler, and is waiting for the leave of",
                None,
                || coordinator.peers_where(|link| link.is_connected && link.peer.role() == Role::Worker),
            );
        }
        Ok(())
    }

    /// Waits until all that is queued has been sent, or the job has failed.
    pub fn drain(&self) {
        self.departure.drain();
    }

    /// Sends what is queued, says goodbye and ends the node's threads. Returns the job's failure, if any.
    pub fn leave(&self, haste: Haste) -> Result<()> {
        self.departure.leave(haste)
    }

    /// Ends this node's part against its will: by a death if the job would replace it, and else by leaving.
    pub fn step_down(&self, reason: &str) -> Result<()> {
        if !self.coordinator.act(|machines| machines.member.step_down()) {
            return self.leave(Haste::Prompt);
        }
        self.die(reason);
        // Its error is that reason.
        let _ = self.leave(Haste::Prompt);
        Ok(())
    }

    /// Fails the job for something that this node did or saw, and returns once its peers have been told.
    pub fn fail(&self, what: &str) {
        self.coordinator.end_with(Member::fail, what);
    }

    /// Ends this node's part for something that it did or saw. That fails the job, unless the job can replace the node.
    pub fn die(&self, what: &str) {
        self.coordinator.end_with(Member::die, what);
    }

    /// The nodes that this one watches and has not heard from for `limit`.
    pub fn silent_nodes(&self, limit: Duration) -> Vec<NodeId> {
        let mut silent = self.coordinator.read(|machines| machines.silent_nodes(limit));
        silent.extend(self.coordinator.backend.silent_nodes(limit));
        silent.sort();
        silent.dedup();
        silent
    }
}
