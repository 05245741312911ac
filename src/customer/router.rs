//! Where a node's links meet its apps: their endpoints, and whether and to whom they can still send.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use super::endpoint::{Endpoint, Finished};
use super::endpoints::Endpoints;
use super::gate::Gate;
use super::grace::Calls;
use super::job_view::{Event, JobView};
use super::request::Request;
use crate::backend::{Backend, Sink};
use crate::base::config::Role;
use crate::base::error::{Error, ErrorKind, Result, panic_text};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::Birth;
use crate::diag::log::{Log, Throttle};
use crate::diag::trace::Trace;
use crate::message::{Message, NodeMemory, OutputBuffer, SMALL_BYTES};
use crate::transport::{Break, End};
use crate::wire::control::Holder;
use crate::wire::frame::{Envelope, Stream, VALS};

pub(crate) struct Router {
    pub memory: NodeMemory,
    pub log: Log,
    pub birth: Birth,
    pub gate: Gate,
    pub barriers: Calls,
    pub finalizations: Calls,
    /// Shared with each queued message whose arrays a C program has lent.
    pub foreign_loans: Arc<()>,
    pub(super) apps: Endpoints,
    /// The cost of the requests that wait for an app or a handler, and whose credit has been given back.
    pub(super) unclaimed_bytes: AtomicU64,
    pub(super) full_queue_warning: Once,
    made: Instant,
    frequent_warnings: Mutex<Throttle>,
    job_view: OnceLock<JobView>,
    /// Why nothing more can be requested.
    closed: OnceLock<Error>,
    left: Mutex<BTreeSet<Holder>>,
    has_any_left: AtomicBool,
    /// How often a peer has been exchanged for its replacement. Locked meanwhile.
    pub(super) renewals: Mutex<u64>,
}

impl Router {
    pub fn new() -> Arc<Self> {
        let memory = NodeMemory::new();
        Arc::new(Self {
            apps: Endpoints::new(memory.clone()),
            memory,
            log: Log::default(),
            birth: Birth::now(),
            gate: Gate::default(),
            foreign_loans: Arc::default(),
            barriers: Calls::default(),
            finalizations: Calls::default(),
            unclaimed_bytes: 0.into(),
            full_queue_warning: Once::new(),
            made: Instant::now(),
            frequent_warnings: Mutex::default(),
            job_view: OnceLock::new(),
            closed: OnceLock::new(),
            left: Mutex::default(),
            has_any_left: false.into(),
            renewals: Mutex::default(),
        })
    }

    pub fn wire(&self, job_view: JobView) -> io::Result<&JobView> {
        self.job_view.set(job_view).map_err(|_| io::Error::other("the scheduler sent a second roster"))?;
        Ok(self.job_view.wait())
    }

    pub fn job_view(&self) -> Option<&JobView> {
        self.job_view.get()
    }

    pub fn van(&self) -> Option<&dyn Backend<Router>> {
        self.job_view().map(|job_view| &*job_view.van)
    }

    #[inline]
    pub fn trace(&self) -> Option<&Trace> {
        self.job_view()?.trace.as_deref()
    }

    /// The job view, if the node can send.
    #[inline]
    pub fn ready(&self) -> Result<&JobView> {
        self.birth.check()?;
        match (self.closed(), self.job_view()) {
            (Some(error), _) if error.kind() == ErrorKind::Abandoned => {
                Err(Error::misuse("the node has been finalized"))
            }
            (Some(error), _) => Err(error.clone()),
            (None, job_view) => job_view.ok_or_else(|| Error::misuse("the node has not been started")),
        }
    }

    pub fn closed(&self) -> Option<&Error> {
        self.closed.get()
    }

    /// Fails every request, now and in future, and stops handlers. The first reason stays.
    pub fn close(&self, reason: Error) {
        let reason = self.closed.get_or_init(|| reason);
        self.deliver_held(None);
        for endpoint in self.endpoints() {
            endpoint.fail(|_| Some(reason.clone()));
        }
        self.gate.close();
    }

    /// Logs a warning that every request may give rise to.
    pub(super) fn warn_often(&self, text: impl Display) {
        self.frequent_warnings.lock().warn(&self.log, self.made.elapsed(), text);
    }

    pub fn notify(&self, event: Event) {
        self.job_view().inspect(|job_view| (job_view.notify)(event));
    }

    /// Polls the links until `is_done`, or for as long as that pays. A panic there fails the job and does not reach the
    /// caller, whose arrays may still be in use.
    pub(super) fn spin(&self, is_done: impl Fn() -> bool) {
        let Some(van) = self.van() else { return };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| van.spin(self, &is_done))) {
            self.notify(Event::Fail(format!("polling its links panicked: {}", panic_text(&*panic))));
        }
    }

    /// Has the I/O thread poll the links while the caller sleeps.
    pub(super) fn while_expecting<R>(&self, sleep: impl FnOnce() -> R) -> R {
        let Some(van) = self.van() else { return sleep() };
        van.expect_more_now();
        let result = sleep();
        van.expect_less();
        result
    }

    pub(super) fn endpoints(&self) -> impl Iterator<Item = Arc<Endpoint>> {
        self.apps.iter()
    }

    /// The app that handles a stream's requests here. Only workers tell customers apart, and the scheduler has
    /// one instance.
    pub(super) fn recipient(&self, stream: Stream) -> Stream {
        match self.job_view().map(|job_view| job_view.me.role()) {
            Some(Role::Worker) => stream,
            Some(Role::Scheduler) => Stream { customer: stream.app, instance: 0, ..stream },
            _ => Stream { customer: stream.app, ..stream },
        }
    }

    fn peer_left(&self, request: &Request, peer: NodeId) -> Error {
        let name = self.job_view().map(|job_view| job_view.describe(peer)).unwrap_or_default();
        Error::new(
            ErrorKind::PeerLeft,
            format_args!("{} needs {name}, which has left the job", request.purpose),
        )
    }

    /// Why a request cannot be made. Ask under the table's lock, so that no later failure misses it.
    pub(super) fn refusal(&self, request: &Request) -> Option<Error> {
        if let Err(error) = self.ready() {
            return Some(error);
        }
        let unanswered = self.has_any_left.load(SeqCst).then(|| request.unanswered());
        unanswered?.find(|&peer| self.has_left(peer)).map(|peer| self.peer_left(request, peer))
    }

    /// Whether the process of this rank has left, and no other has taken its place.
    pub fn has_left(&self, id: NodeId) -> bool {
        let is_gone = |van: &dyn Backend<Router>| {
            self.left.lock().contains(&Holder { id, incarnation: van.incarnation(id) })
        };
        self.has_any_left.load(SeqCst) && self.van().is_some_and(is_gone)
    }
}

impl Sink for Router {
    type Spent = Finished;

    fn place(&self, from: NodeId, Envelope { meta, sizes }: &Envelope) -> Option<OutputBuffer> {
        let len =
            Some(sizes[VALS] as usize).filter(|&len| len > SMALL_BYTES && !meta.request && !meta.command)?;
        self.apps.get(meta.stream)?.place(meta.timestamp, from, len)
    }

    fn prepare(&self, message: &mut Message, may_move: bool) {
        if message.meta.request {
            let endpoint = self.apps.get_or_new(self.recipient(message.meta.stream));
            endpoint.receive_buffers.claim(&self.memory, message, || {
                may_move && endpoint.requests.lock().handlers.unclaimed == 0
            });
        }
    }

    #[inline(always)]
    fn deliver(&self, message: Message) -> Option<Self::Spent> {
        if self.log.shows(2) {
            self.log.info(format_args!(
                "received {} bytes from {}: {:?}",
                message.total(),
                message.sender,
                message.meta
            ));
        }
        match self.job_view().and_then(|job_view| job_view.losses.as_ref()) {
            Some(losses) => self.expose_to(losses, message).and_then(|message| self.hand_over(message)),
            None => self.hand_over(message),
        }
    }

    fn link_ended(&self, holder: Holder, end: End) {
        let peer = holder.id;
        if end == End::Left {
            if self.has_left(peer) {
                return;
            }
            self.deliver_held(None);
            self.left.lock().insert(holder);
            self.has_any_left.store(true, SeqCst);
            for endpoint in self.endpoints() {
                let needs_peer = |request: &Request| {
                    request.unanswered().any(|owing| owing == peer) && self.has_left(peer)
                };
                if let Some(error) =
                    endpoint.fail(|request| needs_peer(request).then(|| self.peer_left(request, peer)))
                {
                    self.log.warn(error);
                }
            }
        }
        self.notify(Event::LinkEnded(holder, end));
    }

    fn link_broke(&self, peer: Holder, broken: Break) {
        self.notify(Event::LinkBroke(peer, broken));
    }

    fn stopped_lending(&self, peer: NodeId) {
        let name = self.job_view().map(|job_view| job_view.describe(peer)).unwrap_or_default();
        self.log.info(format_args!(
            "{name} can no longer read this process's memory, so large values now go to it through the ring"
        ));
    }

    fn needs_link(&self, peer: NodeId) {
        self.notify(Event::NeedsLink(peer));
    }
}
