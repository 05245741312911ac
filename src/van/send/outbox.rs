//! What a link has yet to send, in which order, and with how much credit.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::batch::{Batch, FRAME_BYTES, frame_buffer};
use super::credit::{Charge, Credit, Debts};
use super::queued::{Body, Encoded, Queued};
use super::rendezvous::{Exposed, Large, OpenRendezvous};
use crate::backend::{Backlog, Pressure};
use crate::base::error::Result;
use crate::base::queue::PriorityQueue;
use crate::base::sys::coarse_clock;
use crate::diag::trace::Departures;
use crate::memory::PoolBox;
use crate::message::NodeMemory;
use crate::wire::frame::{Frame, Meta, SmallFrame, Stream};

/// The first streams get their queues before they need them, so that a first burst does not allocate.
const READY_QUEUES: usize = 8;
/// A write to a socket costs as much as several messages of a few KiB, so one should carry this many if they fit.
const FRAMES_PER_WRITE: usize = 32;

/// The queue that a message waits in.
#[derive(Clone, Copy)]
enum Source {
    Replies,
    Refused,
    Requests(usize),
}

struct Queue {
    messages: PriorityQueue<Queued>,
    backlog: Backlog,
}

impl Queue {
    fn new(capacity: usize, total: &Arc<AtomicU64>) -> Self {
        Self {
            messages: PriorityQueue::with_capacity(capacity),
            backlog: Backlog::new(total.clone(), capacity),
        }
    }

    /// The stream of its requests, if it has any.
    fn stream(&self) -> Option<Stream> {
        self.messages.peek().map(|next| next.charge.stream)
    }
}

pub(crate) struct Outbox {
    memory: NodeMemory,
    /// Frames that go at the start of the next batch.
    framed: Vec<u8>,
    replies: Queue,
    /// Each has the requests of one stream. An empty one serves whichever stream needs it next.
    requests: Vec<Queue>,
    credit: Credit,
    debts: Debts,
    /// The requests whose rendezvous was refused, and which have spent their credit already. Few links ever have any.
    refused: Option<PriorityQueue<Queued>>,
    queue_capacity: usize,
    /// The sum of the node's backlogs.
    queued_bytes: Arc<AtomicU64>,
    queued: u64,
    is_mid_message: bool,
    /// How many requests have been written in part.
    unfinished_requests: usize,
    /// The stream of the request that has started last.
    latest_stream: Stream,
    rendezvous: OpenRendezvous,
    departures: Option<Box<Departures>>,
}

impl Outbox {
    pub fn new(
        memory: NodeMemory,
        queue_capacity: usize,
        queued_bytes: Arc<AtomicU64>,
        departures: Option<Box<Departures>>,
    ) -> Self {
        Self {
            memory,
            framed: frame_buffer(),
            replies: Queue::new(queue_capacity, &queued_bytes),
            requests: Vec::new(),
            credit: Credit::default(),
            debts: Debts::default(),
            refused: None,
            queue_capacity,
            queued_bytes,
            queued: 0,
            is_mid_message: false,
            unfinished_requests: 0,
            latest_stream: Stream::default(),
            rendezvous: OpenRendezvous::with_capacity(queue_capacity),
            departures,
        }
    }

    pub fn add_frame(&mut self, frame: &Frame) {
        frame.encode(&mut self.framed);
    }

    /// Adds an admitted message to the frames that go next.
    #[inline]
    pub fn frame_small(&mut self, frame: &SmallFrame<'_>) {
        frame.encode(|part| self.framed.extend_from_slice(part));
        if let Some(departures) = &mut self.departures {
            departures.stage(&frame.meta());
        }
    }

    /// Queues a message that has not been admitted.
    #[inline(never)]
    pub fn enqueue_small(&mut self, frame: &SmallFrame<'_>, weight: u64) -> Result<()> {
        self.enqueue(
            &frame.meta(),
            frame.total() as u64,
            Body::Small(Encoded::new(&self.memory, frame)?),
            weight,
        );
        Ok(())
    }

    /// Whether each message must pass through a batch, from which a trace learns of departures.
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.departures.is_some()
    }

    /// Whether a small message overtakes nothing by going next. If so, its credit is spent.
    #[inline(always)]
    pub fn admit(&mut self, frame: &SmallFrame<'_>) -> bool {
        if self.is_mid_message || self.framed.len() >= FRAME_BYTES {
            return false;
        }
        let meta = frame.meta();
        if !meta.request {
            return self.replies.messages.is_empty();
        }
        let is_admitted = self.credit.try_spend(&Charge::new(&meta, frame.total() as u64));
        if self.requests.len() < self.credit.streams().len().min(READY_QUEUES) {
            self.add_queue();
        }
        is_admitted
    }

    #[cold]
    fn add_queue(&mut self) -> usize {
        self.requests.push(Queue::new(self.queue_capacity, &self.queued_bytes));
        self.requests.len() - 1
    }

    fn queue_of(&self, stream: Option<Stream>) -> Option<usize> {
        self.requests.iter().position(|queue| queue.stream() == stream)
    }

    /// `bytes` are those of all the message's sections.
    pub fn enqueue(&mut self, meta: &Meta, bytes: u64, body: Body, weight: u64) {
        let (Meta { stream, priority, request, .. }, charge) = (*meta, Charge::new(meta, bytes));
        let queue = if request {
            self.credit.announce(stream);
            let index = self.queue_of(Some(stream)).or_else(|| self.queue_of(None));
            let index = index.unwrap_or_else(|| self.add_queue());
            &mut self.requests[index]
        } else {
            &mut self.replies
        };
        self.queued += 1;
        queue.backlog.add(priority, weight);
        let grew = queue
            .messages
            .push(priority, Queued { is_request: request, charge, number: self.queued, weight, body });
        self.memory.pool.count_growth(grew);
    }

    /// The message to start next, and where it waits.
    fn next(&self) -> Option<(&Queued, Source)> {
        self.replies.messages.peek().map(|reply| (reply, Source::Replies)).or_else(|| {
            let firsts = self.requests.iter().enumerate().filter_map(|(index, queue)| {
                let first = queue.messages.peek().filter(|first| self.credit.admits(&first.charge))?;
                Some((first, Source::Requests(index)))
            });
            let refused = self.refused.as_ref().and_then(|refused| Some((refused.peek()?, Source::Refused)));
            firsts.chain(refused).max_by_key(|(queued, _)| (queued.charge.priority, Reverse(queued.number)))
        })
    }

    /// Takes out the next message if the batch can start it. A reply stays in the backlog until `count_sent`.
    fn take_next(&mut self, batch: &Batch) -> Option<Queued> {
        match self.next().filter(|(queued, _)| batch.can_start(queued.precedence()))?.1 {
            Source::Replies => self.replies.messages.pop(),
            Source::Refused => self.refused.as_mut()?.pop(),
            Source::Requests(index) => {
                let Queue { messages, backlog } = &mut self.requests[index];
                let request = messages.pop()?;
                backlog.remove(request.charge.priority, request.weight);
                self.credit.spend(&request.charge);
                self.latest_stream = request.charge.stream;
                Some(request)
            }
        }
    }

    /// Puts what goes next into a batch that has at most an acknowledgement.
    pub fn fill(&mut self, batch: &mut Batch) {
        if batch.frames.is_empty() {
            std::mem::swap(&mut self.framed, &mut batch.frames);
        } else {
            batch.frames.append(&mut self.framed);
        }
        while !batch.is_full() {
            self.note_departures(batch);
            match self.take_next(batch) {
                Some(queued) => self.start(queued, batch),
                None if batch.resume() => {}
                None => break,
            }
        }
        self.note_departures(batch);
        self.is_mid_message = batch.is_mid_message();
        self.unfinished_requests = batch.unfinished_requests();
    }

    fn note_departures(&mut self, batch: &Batch) {
        if let Some(departures) = &mut self.departures {
            departures.leave(batch.unfinished());
        }
    }

    fn start(&mut self, queued: Queued, batch: &mut Batch) {
        let (precedence, Queued { is_request, charge, weight, body, .. }) = (queued.precedence(), queued);
        if let Some(departures) = &mut self.departures {
            departures.begin(&body.meta());
        }
        match body {
            Body::Small(frame) => batch.frames.extend_from_slice(frame.bytes()),
            Body::Large(large) => {
                let Large { envelope, lent } = large.into_inner();
                batch.start(&self.memory, precedence, lent, |fragment| Frame::Message { envelope, fragment })
            }
            Body::Exposed(mut exposed) => {
                let (envelope, descriptor) = (exposed.envelope, exposed.exposure.descriptor);
                let request = |fragment| Frame::Rendezvous { envelope, fragment, descriptor };
                match exposed.inline.take() {
                    Some(inline) => batch.start(&self.memory, precedence, inline, request),
                    None => request(0).encode(&mut batch.frames),
                }
                return self.memory.pool.count_growth(self.rendezvous.add(exposed));
            }
            Body::Refused(number, large) => {
                let lent = large.into_inner().lent;
                batch.start(&self.memory, precedence, lent, |fragment| Frame::Resend { number, fragment })
            }
        }
        self.count_sent(is_request, charge.priority, weight);
    }

    /// Takes a reply out of the backlog. A request has left its own when it started.
    fn count_sent(&mut self, is_request: bool, priority: i32, weight: u64) {
        if !is_request {
            self.replies.backlog.remove(priority, weight);
        }
    }

    /// Whether `fill` would find anything.
    pub fn has_output(&self) -> bool {
        !self.framed.is_empty() || self.is_mid_message || self.next().is_some()
    }

    /// Whether enough is framed that waiting for more frames of this length would save nothing.
    #[inline]
    pub fn is_worth_a_write(&self, frame_len: usize) -> bool {
        self.framed.len() >= (FRAMES_PER_WRITE * frame_len).clamp(FRAME_BYTES / 4, FRAME_BYTES - frame_len)
    }

    /// How many messages wait to be started or fetched.
    pub fn backlog(&self) -> usize {
        self.replies.messages.len() + self.unstarted_requests() + self.rendezvous.iter().count()
    }

    fn unstarted_requests(&self) -> usize {
        let queued: usize = self.requests.iter().map(|queue| queue.messages.len()).sum();
        queued + self.refused.as_ref().map_or(0, PriorityQueue::len)
    }

    /// How many requests wait to be started, finished or fetched.
    pub fn unsent_requests(&self) -> usize {
        self.unstarted_requests()
            + self.unfinished_requests
            + self.rendezvous.iter().filter(|exposed| exposed.envelope.meta.request).count()
    }

    /// The queue that such a message would join, if it has one. `written` counts the link's bytes.
    pub fn pressure(&self, meta: &Meta, written: u64) -> Option<Pressure> {
        let queue =
            if meta.request { &self.requests[self.queue_of(Some(meta.stream))?] } else { &self.replies };
        let mut pressure = queue.backlog.pressure();
        if meta.request {
            pressure.progress += self.credit.refunds(meta.stream);
        }
        // While a large message is being written, the queue moves up although nothing leaves it. That does not help a
        // stream which waits for credit, unless the message is its own.
        if self.is_mid_message
            && (!meta.request || !self.lacks_credit_for(queue) || self.latest_stream == meta.stream)
        {
            pressure.progress += written;
        }
        Some(pressure)
    }

    /// Adds to the sums the queued bytes that a message of this priority would overtake, and those that it would follow.
    pub fn add_around(&self, priority: i32, sums: (u64, u64)) -> (u64, u64) {
        let queues = self.requests.iter().chain([&self.replies]);
        queues.fold(sums, |sums, queue| queue.backlog.add_around(priority, sums))
    }

    fn lacks_credit_for(&self, queue: &Queue) -> bool {
        queue.messages.peek().is_some_and(|first| !self.credit.admits(&first.charge))
    }

    pub fn lacks_credit(&self) -> bool {
        self.requests.iter().any(|queue| self.lacks_credit_for(queue))
    }

    /// The streams on which requests have been sent.
    pub fn requested_streams(&self) -> Vec<Stream> {
        self.credit.streams().collect()
    }

    /// Gives back the memory of a burst that is over.
    pub fn trim(&mut self) {
        self.requests.iter_mut().chain([&mut self.replies]).for_each(|queue| queue.messages.trim());
    }

    pub fn close_stream(&mut self, stream: Stream) {
        self.credit.close(stream);
    }

    /// Takes out the message of a rendezvous that the peer has completed, if there is one with this number.
    pub fn complete(&mut self, number: u64) -> Option<PoolBox<Exposed>> {
        let exposed = self.rendezvous.take(number)?;
        let Meta { request, priority, .. } = exposed.envelope.meta;
        self.count_sent(request, priority, exposed.weight);
        Some(exposed)
    }

    /// Queues the bytes of a rendezvous that the peer has refused, if there is one with this number. Returns the rest of it.
    pub fn resend(&mut self, number: u64) -> Option<PoolBox<Exposed>> {
        let mut exposed = self.rendezvous.take(number)?;
        let Exposed { envelope, weight, .. } = *exposed;
        let capacity = self.queue_capacity;
        let queue = match envelope.meta.request {
            true => self.refused.get_or_insert_with(|| PriorityQueue::with_capacity(capacity)),
            false => &mut self.replies.messages,
        };
        let body = Body::Refused(number, exposed.remote.take().expect("it is refused once"));
        // The number 0 puts it before the requests that it holds back.
        let charge = Charge::new(&envelope.meta, envelope.total());
        let queued = Queued { is_request: envelope.meta.request, charge, number: 0, weight, body };
        self.memory.pool.count_growth(queue.push(charge.priority, queued));
        Some(exposed)
    }

    pub fn take_refund(&mut self, stream: Stream, cost: u64) {
        self.credit.refund(stream, cost);
    }

    /// Counts the peer's requests as handled, and returns whether that has queued a refund.
    pub fn count_handled(&mut self, stream: Stream, cost: u64) -> bool {
        let before = self.framed.len();
        self.debts.add(stream, cost, coarse_clock(), |stream, refund| {
            Frame::Credit { stream, refund }.encode(&mut self.framed)
        });
        self.framed.len() > before
    }
}
