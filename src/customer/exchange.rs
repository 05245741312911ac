//! Where a node's links meet its apps: every message passes through here, in either direction.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::carrier::Carrier;
use super::gate::Gate;
use super::lane::LaneState;
use super::losses::Losses;
use super::mailbox::{Incoming, Mailbox, RequestHandlers};
use super::request::Request;
use crate::config::Role;
use crate::cuda::Events;
use crate::error::{Error, ErrorKind, Result};
use crate::id::NodeId;
use crate::log::Log;
use crate::memory::{Place, Pool, PoolBox};
use crate::sync::Mutex;
use crate::sys::Birth;
use crate::trace::{Contents, Step, Trace};
use crate::van::{Break, End, Message, Payload, SMALL_BYTES, Sink, Urgency, check_size};
use crate::wire::control::{Holder, Roster};
use crate::wire::frame::{Envelope, KEYS, Meta, Stream, VALS};

/// What the control thread must hear of.
pub(crate) enum Event {
    NeedsLink(NodeId),
    LinkBroke(Holder, Break),
    LinkEnded(Holder, End),
    NeedsGpuThread,
    /// `PS_DROP_MSG` holds a message back.
    HeldBack,
    /// What went wrong on this node.
    Fail(String),
}

/// What a node has once it knows its place in the job.
pub(crate) struct Wiring {
    pub me: NodeId,
    /// As it was then. Only the processes in its seats change.
    pub roster: Arc<Roster>,
    pub latest_roster: Mutex<Arc<Roster>>,
    pub van: Arc<dyn Carrier>,
    pub max_message_bytes: u64,
    pub losses: Option<Losses>,
    pub trace: Option<Arc<Trace>>,
    pub notify: Box<dyn Fn(Event) + Send + Sync>,
}

impl Wiring {
    pub fn latest(&self) -> Arc<Roster> {
        self.latest_roster.lock().clone()
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.latest().describe(id)
    }

    /// The peers to which the node has links from the start.
    pub fn partners(&self) -> Vec<NodeId> {
        let seats = match self.me.role() {
            Role::Worker => &self.roster.servers[..],
            Role::Server => &self.roster.workers[..],
            Role::Scheduler => &[],
        };
        seats.iter().map(|seat| seat.owner).collect()
    }

    #[inline]
    fn note_queued(&self, peer: NodeId, meta: &Meta, payload: &Payload<'_>) {
        let Some(trace) = &self.trace else { return };
        let content = payload.content();
        let first_key = content.host[KEYS].first_chunk().map(|&key| u64::from_ne_bytes(key));
        if self.check_size(content.total() as u64).is_ok() {
            trace.note(Step::Queued(Contents { bytes: content.total(), first_key }), peer, meta);
        }
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        check_size(bytes, self.max_message_bytes)
    }

    /// Whether this is the process that messages for its rank go to.
    pub fn is_current(&self, peer: Holder) -> bool {
        self.van.incarnation(peer.id) == peer.incarnation
    }
}

/// A list that only grows, and so is read without a lock.
struct Entry {
    mailbox: Arc<Mailbox>,
    next: OnceLock<Box<Entry>>,
}

pub(crate) struct Exchange {
    pub pool: Arc<Pool>,
    pub log: Log,
    pub birth: Birth,
    pub gate: Gate,
    wiring: OnceLock<Wiring>,
    mailboxes: OnceLock<Box<Entry>>,
    /// Why nothing more can be requested.
    closed: OnceLock<Error>,
    left: Mutex<BTreeSet<Holder>>,
    has_any_left: AtomicBool,
    /// How often a peer has been exchanged for its replacement. Locked meanwhile.
    pub(super) renewals: Mutex<u64>,
}

impl Exchange {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new(),
            log: Log::default(),
            birth: Birth::now(),
            gate: Gate::default(),
            wiring: OnceLock::new(),
            mailboxes: OnceLock::new(),
            closed: OnceLock::new(),
            left: Mutex::default(),
            has_any_left: false.into(),
            renewals: Mutex::default(),
        })
    }

    pub fn wire(&self, wiring: Wiring) -> io::Result<&Wiring> {
        self.wiring.set(wiring).map_err(|_| io::Error::other("the scheduler sent a second roster"))?;
        Ok(self.wiring.wait())
    }

    pub fn wiring(&self) -> Option<&Wiring> {
        self.wiring.get()
    }

    pub fn van(&self) -> Option<&dyn Carrier> {
        self.wiring().map(|wiring| &*wiring.van)
    }

    #[inline]
    pub fn trace(&self) -> Option<&Trace> {
        self.wiring()?.trace.as_deref()
    }

    /// The wiring, if the node can send.
    #[inline]
    pub fn ready(&self) -> Result<&Wiring> {
        self.birth.check()?;
        match (self.closed(), self.wiring()) {
            (Some(error), _) if error.kind() == ErrorKind::Abandoned => {
                Err(Error::misuse("the node has been finalized"))
            }
            (Some(error), _) => Err(error.clone()),
            (None, wiring) => wiring.ok_or_else(|| Error::misuse("the node has not been started")),
        }
    }

    pub fn closed(&self) -> Option<&Error> {
        self.closed.get()
    }

    /// Fails every request, now and in future, and stops handlers. The first reason stays.
    pub fn close(&self, reason: Error) {
        let reason = self.closed.get_or_init(|| reason);
        self.deliver_held(None);
        for mailbox in self.mailboxes() {
            mailbox.fail(|_| Some(reason.clone()));
        }
        self.gate.close();
    }

    pub fn notify(&self, event: Event) {
        self.wiring().inspect(|wiring| (wiring.notify)(event));
    }

    pub(super) fn spin(&self, is_done: impl Fn() -> bool) -> bool {
        self.van().is_some_and(|van| van.spin(self, &is_done))
    }

    pub(super) fn mailboxes(&self) -> impl Iterator<Item = &Arc<Mailbox>> {
        std::iter::successors(self.mailboxes.get(), |entry| entry.next.get()).map(|entry| &entry.mailbox)
    }

    fn existing_mailbox(&self, stream: Stream) -> Option<&Arc<Mailbox>> {
        self.mailboxes().find(|mailbox| mailbox.stream == stream)
    }

    pub(super) fn mailbox(&self, stream: Stream) -> &Arc<Mailbox> {
        let mut slot = &self.mailboxes;
        loop {
            let new = || {
                Box::new(Entry { mailbox: Mailbox::new(stream, self.pool.clone()), next: OnceLock::new() })
            };
            let entry = slot.get_or_init(new);
            if entry.mailbox.stream == stream {
                return &entry.mailbox;
            }
            slot = &entry.next;
        }
    }

    /// The app that handles a stream's requests here. Only workers tell customers apart, and the scheduler has
    /// one instance.
    pub(super) fn recipient(&self, stream: Stream) -> Stream {
        match self.wiring().map(|wiring| wiring.me.role()) {
            Some(Role::Worker) => stream,
            Some(Role::Scheduler) => Stream { customer: stream.app, instance: 0, ..stream },
            _ => Stream { customer: stream.app, ..stream },
        }
    }

    fn peer_left(&self, request: &Request, peer: NodeId) -> Error {
        let name = self.wiring().map(|wiring| wiring.describe(peer)).unwrap_or_default();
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
        let is_gone =
            |van: &dyn Carrier| self.left.lock().contains(&Holder { id, incarnation: van.incarnation(id) });
        self.has_any_left.load(SeqCst) && self.van().is_some_and(is_gone)
    }

    /// Sends to a node of the job, which may be this one, once the events have completed. They stay valid for as long as
    /// the payload does.
    #[inline(always)]
    pub fn send(
        &self,
        wiring: &Wiring,
        peer: NodeId,
        meta: Meta,
        (payload, events): (Payload<'_>, Events),
        urgency: Urgency,
    ) -> Result<()> {
        wiring.note_queued(peer, &meta, &payload);
        if self.pool.gpu.is_used() {
            // Now, since starting it allocates, and the next tick may find the node warm.
            self.need_gpu_thread();
        }
        if events.is_empty() && self.gate.is_empty() {
            return self.send_now(wiring, peer, meta, payload, urgency);
        }
        wiring.check_size(payload.content().total() as u64)?;
        let events = match payload {
            Payload::Lent(_) => events,
            Payload::Borrowed(_) => events.wait().map(|()| Events::default())?,
        };
        if events.is_empty() && !self.gate.holds_back(peer, &meta) {
            return self.send_now(wiring, peer, meta, payload, urgency);
        }
        self.hold(peer, meta, payload, events)
    }

    #[inline]
    pub(super) fn send_now(
        &self,
        wiring: &Wiring,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        if self.log.shows(2) {
            let bytes = payload.content().total();
            self.log.info(format_args!("sending {bytes} bytes to {peer}: {meta:?}"));
        }
        if peer != wiring.me {
            return wiring.van.send(self, peer, meta, payload, urgency);
        }
        wiring.check_size(payload.content().total() as u64)?;
        self.trace().inspect(|trace| trace.note(Step::Sent, peer, &meta));
        self.deliver(Message::copy_of(&self.pool, peer, meta, payload.content())?);
        Ok(())
    }

    pub(super) fn send_empty_reply(&self, request: &Message, urgency: Urgency) -> Result<()> {
        let (meta, payload) = (request.meta.reply(), Payload::EMPTY);
        let Some(wiring) = self.wiring() else { return Ok(()) };
        wiring.note_queued(request.sender, &meta, &payload);
        self.send_now(wiring, request.sender, meta, payload, urgency)
    }

    pub(super) fn give_credit(&self, request: &Message, urgency: Urgency) {
        self.van().inspect(|van| van.count_handled(self, request, urgency));
    }

    /// Gives a message that has arrived to its app.
    #[inline(always)]
    pub(super) fn hand_over(&self, message: Message) -> Option<PoolBox<Request>> {
        if let Some(trace) = self.trace() {
            let contents = Contents { bytes: message.total(), first_key: message.first_key() };
            trace.note(Step::Arrived(contents), message.sender, &message.meta);
        }
        if message.meta.request {
            self.take_request(self.mailbox(self.recipient(message.meta.stream)), message, false);
            return None;
        }
        self.existing_mailbox(message.meta.stream)?.take_reply(message)
    }

    /// `is_credited` says that the sender is owed nothing for it.
    pub(super) fn take_request(&self, mailbox: &Mailbox, mut message: Message, is_credited: bool) {
        mailbox.landings.claim(&self.pool, &mut message, || false);
        let mut lane = mailbox.requests.lock();
        self.queue_request(&mut lane, message, is_credited);
        mailbox.requests.publish(lane);
    }

    /// Queues a lane's requests afresh, once no handler is going to get to them.
    pub(super) fn park(&self, lane: &mut LaneState<Incoming, RequestHandlers>) {
        for incoming in lane.queue.take_all() {
            lane.handlers.unclaimed -= usize::from(!incoming.message.is_claimed());
            self.queue_request(lane, incoming.message, incoming.is_credited);
        }
    }

    /// Whether the calling thread is in a handler or callback.
    pub fn is_calling(&self) -> bool {
        self.mailboxes().any(|mailbox| mailbox.requests.is_current() || mailbox.completions.is_current())
    }

    /// If the caller is a handler, peers no longer wait for it to get to their requests.
    pub fn park_calling_handler(&self) {
        for mailbox in self.mailboxes().filter(|mailbox| mailbox.requests.is_current()) {
            let mut lane = mailbox.requests.lock();
            lane.handlers.is_finalizing = true;
            self.park(&mut lane);
            mailbox.requests.publish(lane);
        }
    }

    /// Queues a request for its handler. If it has none yet, the sender is not held up: it may have to get
    /// past a barrier before the program sets one.
    #[inline(always)]
    pub(super) fn queue_request(
        &self,
        lane: &mut LaneState<Incoming, RequestHandlers>,
        message: Message,
        is_credited: bool,
    ) {
        let meta = message.meta;
        lane.handlers.lacks_data_handler |= !meta.fence && !meta.command && lane.handlers.data.is_none();
        let is_parked =
            lane.thread.is_none() || lane.handlers.lacks_data_handler || lane.handlers.is_finalizing;
        if is_parked && !is_credited {
            self.give_credit(&message, Urgency::Locked);
        }
        if is_parked && meta.fence {
            return self.acknowledge(&message, Urgency::Locked);
        }
        lane.handlers.unclaimed += usize::from(!message.is_claimed());
        let incoming = Incoming { message, is_credited: is_credited || is_parked };
        self.pool.count_growth(lane.queue.push(meta.priority, incoming));
    }
}

impl Sink for Exchange {
    type Spent = PoolBox<Request>;

    fn place(&self, from: NodeId, Envelope { meta, sizes }: &Envelope) -> Option<Place> {
        let len =
            Some(sizes[VALS] as usize).filter(|&len| len > SMALL_BYTES && !meta.request && !meta.command)?;
        self.existing_mailbox(meta.stream)?.place(meta.timestamp, from, len)
    }

    fn prepare(&self, message: &mut Message, may_move: bool) {
        if message.meta.request {
            let mailbox = self.mailbox(self.recipient(message.meta.stream));
            mailbox
                .landings
                .claim(&self.pool, message, || may_move && mailbox.requests.lock().handlers.unclaimed == 0);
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
        match self.wiring().and_then(|wiring| wiring.losses.as_ref()) {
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
            for mailbox in self.mailboxes() {
                let needs_peer = |request: &Request| {
                    request.unanswered().any(|owing| owing == peer) && self.has_left(peer)
                };
                if let Some(error) =
                    mailbox.fail(|request| needs_peer(request).then(|| self.peer_left(request, peer)))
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

    fn needs_link(&self, peer: NodeId) {
        self.notify(Event::NeedsLink(peer));
    }
}
