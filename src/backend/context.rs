//! What the control plane and its backend share.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::event::{Event, EventQueue};
use super::peers::PeerTable;
use super::placement::Placement;
use super::threads::{Threads, become_io_thread};
use crate::base::config::Config;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sys::{Poller, random};
use crate::diag::log::Log;
use crate::diag::trace::Trace;
use crate::message::NodeMemory;
use crate::wire::control::{Join, Process};

/// A node's settings, identity and services. None of its locks is held while another is taken.
pub(crate) struct NodeContext {
    pub config: Config,
    /// This process, without the addresses that a backend adds.
    pub process: Process,
    /// The only address that the settings allow the node, if they name one.
    pub fixed_address: Option<IpAddr>,
    pub log: Arc<Log>,
    pub memory: NodeMemory,
    pub trace: Option<Arc<Trace>>,
    pub peers: Arc<PeerTable>,
    pub events: Arc<EventQueue>,
    pub threads: Threads,
    /// The control thread waits for the descriptors that the backend adds here.
    pub poller: Poller,
    /// The moment from which the control plane's times count.
    pub born: Instant,
    /// A random number by which the scheduler knows this process when it dials again.
    pub key: u64,
    placement: OnceLock<Arc<Placement>>,
    is_over: AtomicBool,
}

impl NodeContext {
    pub fn new(
        config: Config,
        process: Process,
        fixed_address: Option<IpAddr>,
        log: Arc<Log>,
        memory: NodeMemory,
    ) -> io::Result<Self> {
        Ok(Self {
            process,
            fixed_address,
            log,
            memory,
            trace: config.trace.is_some().then(|| Arc::new(Trace::new())),
            peers: Arc::new(PeerTable::new(config.most_ranks())),
            events: Arc::new(EventQueue::new()?),
            threads: Threads::new(),
            poller: Poller::new()?,
            born: Instant::now(),
            key: random()?,
            placement: OnceLock::new(),
            is_over: false.into(),
            config,
        })
    }

    pub fn now(&self) -> Duration {
        self.born.elapsed()
    }

    /// The request for a place. `process` is this one, with its addresses.
    pub fn join_request(&self, process: Process) -> Join {
        let Config { role, rank, num_workers: workers, num_servers: servers, group_size, .. } = self.config;
        Join { key: self.key, role, rank, workers, servers, group_size, process }
    }

    /// `None` until the job has started.
    pub fn placement(&self) -> Option<&Arc<Placement>> {
        self.placement.get()
    }

    pub fn set_placement(&self, placement: Arc<Placement>) {
        self.placement.get_or_init(|| placement);
    }

    /// Whether the job has failed or the node has left, so that nothing is worth waiting for.
    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub fn set_over(&self) {
        self.is_over.store(true, SeqCst);
    }

    /// This node as messages name it.
    pub fn own_name(&self) -> String {
        match self.placement() {
            Some(placement) => placement.describe(placement.me.id),
            None => format!("a {} ({})", self.config.role, self.process),
        }
    }

    /// A peer as messages name it.
    pub fn name_of(&self, peer: NodeId) -> String {
        self.placement().map_or_else(|| peer.to_string(), |placement| placement.describe(peer))
    }

    /// Starts a thread of the node's own, whose panic fails the job.
    pub fn spawn(self: &Arc<Self>, name: &'static str, run: impl FnOnce() + Send + 'static) -> Result<()> {
        let node = self.clone();
        let on_panic = move |what| node.events.push(Event::JobFailed(format!("{}: {what}", node.own_name())));
        self.threads.spawn(name, run, on_panic)
    }

    /// Starts a thread that reads the links.
    pub fn spawn_io(self: &Arc<Self>, name: &'static str, run: impl FnOnce() + Send + 'static) -> Result<()> {
        self.spawn(name, move || {
            become_io_thread();
            run();
        })
    }

    /// Starts a thread without which the node cannot go on.
    pub fn spawn_or_fail(self: &Arc<Self>, name: &'static str, run: impl FnOnce() + Send + 'static) {
        if let Err(error) = self.spawn(name, run) {
            self.events.push(Event::Fail(error.to_string()));
        }
    }
}
