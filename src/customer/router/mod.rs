//! Passes messages between a node's backend and its endpoints.

mod deferred;
mod replacement;
mod stalls;
mod unclaimed;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use self::deferred::{Deferred, Header};
use self::replacement::Renewals;
use self::stalls::Stalls;
use self::unclaimed::{Parking, UnclaimedBudget};
use super::dispatch::grace::Calls;
use super::dispatch::{Handler, Incoming};
use super::endpoint::{Endpoint, Finished};
use super::endpoints::Endpoints;
use super::job::{self, JobState, Losses};
use super::request::Replay;
use crate::backend::{Backend, Event, Handled, Recent, Sink, SmallBatch, SmallLink, SpentList, Urgency};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::sys::Birth;
use crate::diag::log::Log;
use crate::diag::metrics::Meters;
use crate::diag::trace::{Contents, Step, Trace};
use crate::gpu::{DeferredSender, ReadyTokens};
use crate::message::{Lent, Message, NodeMemory, OutputBuffer, Payload, SMALL_BYTES};
use crate::transport::{Break, End};
use crate::wire::control::Holder;
use crate::wire::frame::{Envelope, KEYS, Meta, VALS};

pub(crate) use stalls::Waits;

pub(crate) type JobView = job::JobView<Router>;

pub(crate) struct Router {
    pub memory: NodeMemory,
    pub log: Arc<Log>,
    pub meters: Arc<Meters>,
    pub birth: Birth,
    pub barriers: Calls,
    pub finalizations: Calls,
    /// Shared with each queued message whose arrays a C program has lent.
    pub foreign_loans: Arc<()>,
    pub(super) job: JobState<Self>,
    pub(super) endpoints: Endpoints,
    deferred: Deferred,
    unclaimed: UnclaimedBudget,
    renewals: Renewals,
}

impl Router {
    pub fn new() -> Arc<Self> {
        let (memory, log) = (NodeMemory::new(), Arc::<Log>::default());
        Arc::new(Self {
            endpoints: Endpoints::new(memory.clone()),
            memory,
            job: JobState::new(log.clone()),
            log,
            meters: Arc::default(),
            birth: Birth::now(),
            barriers: Calls::default(),
            finalizations: Calls::default(),
            foreign_loans: Arc::default(),
            deferred: Deferred::new(),
            unclaimed: UnclaimedBudget::default(),
            renewals: Renewals::default(),
        })
    }

    pub fn set_job_view(&self, job_view: JobView) -> io::Result<&JobView> {
        self.job.set_view(job_view)
    }

    #[inline]
    pub fn job_view(&self) -> Option<&JobView> {
        self.job.view()
    }

    #[inline]
    pub fn backend(&self) -> Option<&dyn Backend<Self>> {
        self.job.backend()
    }

    #[inline]
    pub fn trace(&self) -> Option<&Trace> {
        self.job_view()?.trace.as_deref()
    }

    /// The job view, if this process can send.
    #[inline]
    pub fn ready(&self) -> Result<&JobView> {
        self.birth.check()?;
        self.job.ready()
    }

    #[inline]
    pub fn closed(&self) -> Option<&Error> {
        self.job.closed()
    }

    pub fn notify(&self, event: Event) {
        self.job.notify(event);
    }

    pub fn has_left(&self, id: NodeId) -> bool {
        self.job.has_left(id)
    }

    pub fn stalls(&self) -> Stalls<'_, Self> {
        Stalls::new(&self.job, &self.endpoints, &self.deferred)
    }

    /// Whether a queued message may need CUDA's driver, for its values or its event. It takes no lock.
    pub fn may_send_by_cuda(&self) -> bool {
        self.memory.gpu.is_used() || !self.deferred.is_empty()
    }

    /// Whether the calling thread is in a handler or callback.
    pub fn is_calling(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.is_calling())
    }

    /// Fails every request, now and in future, and stops handlers. The first reason stays.
    pub fn close(&self, reason: Error) {
        let reason = self.job.close(reason);
        self.deliver_held(None);
        for endpoint in self.endpoints.iter() {
            endpoint.fail(|_| Some(reason.clone()));
        }
        self.deferred.close();
    }

    /// Gives back the memory of queues and tables whose burst is over, and restarts their samplers. Call it about once a
    /// second.
    pub fn trim(&self) {
        self.endpoints.iter().for_each(|endpoint| endpoint.trim());
    }

    /// Whether small messages may take the short way, on which nothing traces, logs, keeps or drops them.
    #[inline]
    fn is_plain(&self, job_view: &JobView) -> bool {
        job_view.is_plain && !self.log.shows(2)
    }

    /// The link that takes a small message of so many bytes for this peer the short way, if there is one and the
    /// message may go at once.
    #[inline(always)]
    pub(super) fn small_link<'a>(
        &self,
        job_view: &'a JobView,
        peer: NodeId,
        bytes: usize,
    ) -> Option<&'a dyn SmallLink<Self>> {
        if self.birth.is_inherited()
            || self.closed().is_some()
            || bytes as u64 > job_view.max_message_bytes
            || job_view.has_full_queues()
            || !self.is_plain(job_view)
            || !self.deferred.is_empty()
        {
            return None;
        }
        job_view.backend.small_link(peer)
    }

    /// Polls the links until `is_done`, or for as long as that pays.
    pub(super) fn spin(&self, is_done: impl Fn() -> bool) {
        if let Some(backend) = self.backend() {
            self.job.run_guarded("polling its links", || _ = backend.spin(self, &is_done));
        }
    }

    /// Sends to a node of the job, which may be this one, once its memory is ready. The tokens stay valid for as long
    /// as the payload does.
    #[inline(always)]
    pub(super) fn send(
        &self,
        job_view: &JobView,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        mut ready: ReadyTokens,
        urgency: Urgency,
    ) -> Result<()> {
        job_view.note_queued(peer, &meta, &payload);
        if self.memory.gpu.is_used() {
            // Starting `ps-gpu` allocates, so it is done now: by the next tick the node may be warm, and must not allocate.
            self.need_gpu_thread();
        }
        if ready.is_empty() && self.deferred.is_empty() {
            return self.send_now(job_view, peer, meta, payload, urgency);
        }
        job_view.check_size(payload.content().total() as u64)?;
        if matches!(payload, Payload::Borrowed(_)) {
            std::mem::take(&mut ready).wait()?;
        }
        let header = Header::new(peer, meta, ready);
        if ready.is_empty() && !self.deferred.blocks(&header) {
            return self.send_now(job_view, peer, meta, payload, urgency);
        }
        self.defer(header, payload, ready)
    }

    #[inline]
    fn send_now(
        &self,
        job_view: &JobView,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        if self.log.shows(2) {
            let bytes = payload.content().total();
            self.log.info(format_args!("sending {bytes} bytes to {peer}: {meta:?}"));
        }
        if peer != job_view.me {
            return job_view.backend.send(self, peer, meta, payload, urgency);
        }
        job_view.check_size(payload.content().total() as u64)?;
        if let Some(trace) = self.trace() {
            trace.note(Step::Sent, peer, &meta);
        }
        self.deliver(Message::copy_of(&self.memory, peer, meta, payload.content())?);
        Ok(())
    }

    #[inline(never)]
    fn defer(&self, header: Header, payload: Payload<'_>, ready: ReadyTokens) -> Result<()> {
        self.memory.pool.count_growth(self.deferred.push(header, payload.into_lent(&self.memory)?, ready));
        self.need_gpu_thread();
        Ok(())
    }

    /// Has the control thread start `ps-gpu`, once.
    pub fn need_gpu_thread(&self) {
        if self.deferred.claim_thread() {
            self.notify(Event::NeedsGpuThread);
        }
    }

    /// The body of `ps-gpu`.
    pub fn run_deferred_sends(&self) {
        self.deferred.run(self);
    }

    /// Drops the deferred sends, now and in future, and ends `ps-gpu`.
    pub fn stop_deferred_sends(&self) {
        self.deferred.close();
    }

    /// Changes with each [`renew`](Self::renew), and waits for one that is under way.
    pub fn renewals(&self) -> u64 {
        self.renewals.count()
    }

    /// Turns from an earlier process of this rank, called `gone`, to this one. Only one thread may call it.
    pub fn renew(&self, job_view: &JobView, peer: Holder, gone: &str) -> Result<()> {
        if job_view.peers.incarnation(peer.id) >= peer.incarnation {
            return Ok(());
        }
        let switch_link = || job_view.backend.renew(self, peer);
        let send = |Replay { meta, message, ready, .. }| {
            self.send(job_view, peer.id, meta, Payload::Lent(message), ready, Urgency::Soon)
        };
        self.renewals.renew(&self.endpoints, peer, gone, switch_link, || _ = self.deliver_held(None), send)
    }

    /// Answers in a handler's place.
    fn answer_unhandled(&self, to: NodeId, meta: Meta, body: &[u8], urgency: Urgency) {
        let Some(job_view) = self.job_view() else { return };
        let body = &body[..body.len().min(job_view.max_message_bytes as usize)];
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        let sent = job_view.roster.owner_of(to).and_then(|to| {
            job_view.note_queued(to, &meta, &payload);
            self.send_now(job_view, to, meta, payload, urgency)
        });
        if let Err(error) = sent {
            self.job.fail(error);
        }
    }

    pub(super) fn answer_empty(&self, request: &Message, urgency: Urgency) {
        self.answer_unhandled(request.sender, request.meta.reply(), &[], urgency);
    }

    /// Fails a request that no handler gets to see.
    pub(super) fn reject(&self, request: &Message, reason: &str, urgency: Urgency) {
        self.answer_unhandled(request.sender, request.meta.error_reply(), reason.as_bytes(), urgency);
        self.job.warnings.throttled(format_args!("rejected a request of {}: {reason}", request.sender));
    }

    #[inline]
    pub(super) fn give_credit(&self, handled: Handled, urgency: Urgency) {
        if let Some(backend) = self.backend() {
            backend.count_handled(self, handled, urgency);
        }
    }

    /// Gives a message that has arrived to its app.
    fn route(&self, message: Message) -> Option<Finished> {
        if let Some(trace) = self.trace() {
            let contents = Contents { bytes: message.total(), first_key: message.first_key() };
            trace.note(Step::Arrived(contents), message.sender, &message.meta);
        }
        if message.meta.request {
            self.take_request(
                &self.endpoints.get_or_new(self.job.recipient(message.meta.stream)),
                message,
                false,
            );
            return None;
        }
        self.endpoints.get(message.meta.stream)?.take_reply(message)
    }

    #[cold]
    fn route_with_losses(&self, losses: &Losses, message: Message) -> Option<Finished> {
        let drops = losses.count_drops(&message);
        if drops > 0 {
            self.log.verbose(1, format_args!("dropped a message from {} (PS_DROP_MSG)", message.sender));
            if !losses.are_resent() {
                if message.meta.request {
                    self.give_credit(Handled::of(&message), Urgency::Locked);
                }
                return None;
            }
        }
        let is_closed = || self.closed().is_some();
        self.route(losses.hold_back(message, drops, is_closed, || self.notify(Event::HeldBack))?)
    }

    /// Delivers what `PS_DROP_MSG` holds back and is due by `now`, or all of it. Returns when more is due.
    pub fn deliver_held(&self, now: Option<Instant>) -> Option<Instant> {
        self.job_view()?.losses.as_ref()?.release(now, |message| self.route(message))
    }

    /// Queues a request for its handler. `is_credited` says that the sender is owed nothing for it.
    pub(super) fn take_request(&self, endpoint: &Endpoint, mut message: Message, is_credited: bool) {
        endpoint.receive_buffers.claim(&self.memory, &mut message, || false);
        let incoming = Incoming { message, is_credited, is_charged: false };
        endpoint.requests.push(&self.memory.pool, incoming, |incoming| self.keep_parked(incoming));
    }

    fn unclaimed_limit(&self) -> u64 {
        self.job_view().map_or(0, |job_view| job_view.unclaimed_bytes)
    }

    /// Returns whether a request that no handler will get to is queued. If not, it has been answered.
    #[cold]
    fn keep_parked(&self, incoming: &mut Incoming) -> bool {
        if incoming.is_charged {
            return true;
        }
        let (request, limit) = (&incoming.message, self.unclaimed_limit());
        let parking = self.unclaimed.park(request, limit, self.finalizations.is_under_way());
        if parking != Parking::KeepCredit && !std::mem::replace(&mut incoming.is_credited, true) {
            self.give_credit(Handled::of(request), Urgency::Locked);
        }
        match parking {
            Parking::KeepCredit => return true,
            Parking::Charged => incoming.is_charged = true,
            Parking::Acknowledge => self.answer_empty(request, Urgency::Locked),
            Parking::Refuse => {
                let app = self.job.recipient(request.meta.stream);
                let reason = format!(
                    "{app} has no handler there, the node is in Finalize, and it keeps PS_UNCLAIMED_BYTES={limit} of \
                     such requests already"
                );
                self.reject(request, &reason, Urgency::Locked);
            }
        }
        incoming.is_charged
    }

    /// Takes a request off `PS_UNCLAIMED_BYTES`. Once half of that is free, requests that have kept their credit give
    /// it back.
    #[cold]
    pub(super) fn discharge(&self, request: &Message) {
        if self.unclaimed.discharge(request, self.unclaimed_limit()) {
            for endpoint in self.endpoints.iter() {
                endpoint.requests.review_parked(&self.memory.pool, |incoming| self.keep_parked(incoming));
            }
        }
    }

    /// For a node that is in `Finalize` or leaves. Peers no longer wait for a handler that is the caller, or for one
    /// that does not exist.
    pub fn stop_expecting_handlers(&self) {
        for endpoint in self.endpoints.iter() {
            endpoint.requests.note_finalizing();
            endpoint.requests.review_parked(&self.memory.pool, |incoming| self.keep_parked(incoming));
        }
    }

    /// Has an app's handler thread end, and returns its handlers.
    pub(super) fn stop_handlers(&self, endpoint: &Endpoint) -> [Option<Handler>; 2] {
        endpoint.requests.stop(&self.memory.pool, |incoming| self.keep_parked(incoming))
    }

    /// Fails the requests that need a peer which has left.
    fn note_left(&self, holder: Holder) {
        let peer = holder.id;
        self.deliver_held(None);
        self.job.note_left(holder);
        for endpoint in self.endpoints.iter() {
            let first_error = endpoint.fail(|request| {
                let is_lost = request.awaits(peer) && self.has_left(peer);
                if is_lost { Some(self.job.peer_left(request.purpose, peer)) } else { None }
            });
            if let Some(error) = first_error {
                self.log.warn(error);
            }
        }
    }
}

impl Sink for Router {
    type Spent = Finished;

    fn output_buffer(&self, from: NodeId, Envelope { meta, sizes }: &Envelope) -> Option<OutputBuffer> {
        let sizes = sizes.map(|size| size as usize);
        if sizes[VALS] <= SMALL_BYTES || meta.request || meta.command {
            return None;
        }
        self.endpoints.get(meta.stream)?.output_buffer(meta.timestamp, from, sizes)
    }

    fn prepare(&self, message: &mut Message, may_move: bool) {
        if message.meta.request {
            let endpoint = self.endpoints.get_or_new(self.job.recipient(message.meta.stream));
            endpoint
                .receive_buffers
                .claim(&self.memory, message, || may_move && endpoint.requests.are_all_in_line());
        }
    }

    fn deliver(&self, message: Message) -> Option<Self::Spent> {
        if self.log.shows(2) {
            let (bytes, Message { sender, meta, .. }) = (message.total(), &message);
            self.log.info(format_args!("received {bytes} bytes from {sender}: {meta:?}"));
        }
        match self.job_view().and_then(|job_view| job_view.losses.as_ref()) {
            Some(losses) => self.route_with_losses(losses, message),
            None => self.route(message),
        }
    }

    #[inline]
    fn deliver_small(
        &self,
        batch: &mut SmallBatch<'_>,
        recent: &mut Recent,
        spent: &mut SpentList<Finished>,
    ) -> Result<()> {
        let is_plain = self.job_view().is_some_and(|view| self.is_plain(view));
        let Some(Meta { request, stream, .. }) = batch.next_meta().filter(|_| is_plain) else {
            return Ok(());
        };
        let app = if request { self.job.recipient(stream) } else { stream };
        match self.endpoints.get_cached(app, recent) {
            Some(endpoint) if !request => endpoint.take_replies(batch, spent),
            Some(endpoint) if !endpoint.receive_buffers.are_in_use() => {
                endpoint
                    .requests
                    .extend(&self.memory, stream, batch, |incoming| self.keep_parked(incoming))?;
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn send_deferred(&self) -> bool {
        !self.deferred.is_empty() && self.deferred.poll(self)
    }

    fn link_ended(&self, holder: Holder, end: End) {
        if end == End::Left {
            if self.has_left(holder.id) {
                return;
            }
            self.note_left(holder);
        }
        self.notify(Event::LinkEnded(holder, end));
    }

    fn link_broke(&self, peer: Holder, broken: Break) {
        self.notify(Event::LinkBroke(peer, broken));
    }

    fn remark(&self, peer: NodeId, text: &str) {
        self.log.info(format_args!("{} {text}", self.job.describe(peer)));
    }

    fn needs_link(&self, peer: NodeId) {
        self.notify(Event::NeedsLink(peer));
    }
}

impl DeferredSender<Header, Lent> for Router {
    fn is_wanted(&self, header: &Header) -> bool {
        !self.has_left(header.peer)
    }

    fn send_ready(&self, Header { peer, meta, .. }: Header, message: Lent) -> Result<()> {
        let job_view = self.job_view().expect("only a node that has started defers a send");
        if meta.request
            && let Some(endpoint) = self.endpoints.get(meta.stream)
        {
            endpoint.gather(meta.timestamp, message.content().section(KEYS).addresses())?;
        }
        self.send_now(job_view, peer, meta, Payload::Lent(message), Urgency::Soon)
    }

    fn fail(&self, error: Error) {
        self.job.fail(error);
    }

    fn forget_freed_memory(&self) {
        if let Some(backend) = self.backend() {
            backend.forget_freed_gpu_memory(self);
        }
    }
}
