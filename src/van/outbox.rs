//! What a link has yet to send, in which order, and with how much credit.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::{Batch, FRAME_BYTES, frame_buffer};
use super::message::cost;
use crate::error::Result;
use crate::memory::{Buffer, Hold, Lent, Pool, PoolBox, Sections};
use crate::queue::PriorityQueue;
use crate::wire::frame::{Envelope, Frame, Grant, Stream};

/// Messages up to this size are copied when they are sent, which costs less than keeping track of them.
pub(crate) const SMALL_BYTES: usize = 4 << 10;
/// From this size on, the system call that fetches a message costs less than a second copy.
const LOAN_FROM_BYTES: u64 = 32 << 10;
/// The cost of the requests of one stream that may be received and not yet handled. Part of the protocol.
const WINDOW: u64 = 8 << 20;

/// A message whose values the peer reads by RDMA.
pub(super) struct Offered {
    pub grant: Grant,
    /// Keeps the values, and their registration.
    pub hold: Option<Hold>,
    /// A copy of its other sections.
    pub rest: Option<Lent>,
}

pub(super) enum Body {
    Small(Buffer),
    Large(Lent),
    Offered(PoolBox<Offered>),
}

struct Queued {
    envelope: Envelope,
    number: u64,
    body: Body,
}

/// The requests of one stream, in both directions.
struct Flow {
    stream: Stream,
    waiting: PriorityQueue<Queued>,
    spent: u64,
    limit: u64,
    handled: u64,
    granted: u64,
}

pub(super) struct Outbox {
    pool: Arc<Pool>,
    /// Frames that go at the start of the next batch.
    staged: Vec<u8>,
    replies: PriorityQueue<Queued>,
    flows: Vec<Flow>,
    queue_capacity: usize,
    queued: u64,
    is_mid_message: bool,
    /// The holds of the loans from `first_loan` on. Those that were fetched out of turn are `None`.
    loans: VecDeque<Option<Hold>>,
    first_loan: u64,
    /// Whether the peer fetches large messages.
    pub lends: bool,
}

impl Outbox {
    pub fn new(pool: Arc<Pool>, queue_capacity: usize) -> Self {
        Self {
            pool,
            staged: frame_buffer(),
            replies: PriorityQueue::with_capacity(queue_capacity),
            flows: Vec::new(),
            queue_capacity,
            queued: 0,
            is_mid_message: false,
            loans: VecDeque::with_capacity(queue_capacity),
            first_loan: 0,
            lends: false,
        }
    }

    fn flow(&mut self, stream: Stream) -> &mut Flow {
        let index = self.flows.iter().position(|flow| flow.stream == stream).unwrap_or_else(|| {
            let waiting = PriorityQueue::with_capacity(self.queue_capacity);
            self.flows.push(Flow { stream, waiting, spent: 0, limit: WINDOW, handled: 0, granted: WINDOW });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }

    pub fn stage(&mut self, frame: &Frame) {
        frame.encode(&mut self.staged);
    }

    pub fn push_small(&mut self, envelope: Envelope, sections: Sections<'_>) -> Result<()> {
        if self.admits_at_once(&envelope) {
            self.stage(&Frame::Message { envelope, piece: envelope.total() as u32 });
            sections.iter().for_each(|section| self.staged.extend_from_slice(section));
        } else {
            self.enqueue(envelope, Body::Small(self.pool.concatenate(&sections)?));
        }
        Ok(())
    }

    /// Whether a small message overtakes nothing by being staged. If so, its credit is spent.
    fn admits_at_once(&mut self, envelope: &Envelope) -> bool {
        if self.is_mid_message || self.staged.len() >= FRAME_BYTES {
            return false;
        }
        if !envelope.meta.request {
            return self.replies.is_empty();
        }
        let flow = self.flow(envelope.meta.stream);
        let admits = flow.waiting.is_empty() && flow.spent < flow.limit;
        if admits {
            flow.spent += cost(envelope.total());
        }
        admits
    }

    pub fn enqueue(&mut self, envelope: Envelope, body: Body) {
        self.queued += 1;
        let (meta, queued) = (envelope.meta, Queued { envelope, number: self.queued, body });
        let queue = if meta.request { &mut self.flow(meta.stream).waiting } else { &mut self.replies };
        let grew = queue.push(meta.priority, queued);
        self.pool.count_growth(grew);
    }

    /// The message to start next, and its flow unless it is a reply.
    fn next(&self) -> Option<(&Queued, Option<usize>)> {
        self.replies.peek().map(|reply| (reply, None)).or_else(|| {
            let admitted = self.flows.iter().enumerate().filter(|(_, flow)| flow.spent < flow.limit);
            let firsts = admitted.filter_map(|(index, flow)| Some((flow.waiting.peek()?, Some(index))));
            firsts.max_by_key(|(queued, _)| (queued.envelope.meta.priority, Reverse(queued.number)))
        })
    }

    fn take_next(&mut self, batch: &Batch) -> Option<Queued> {
        let (_, flow) = self.next().filter(|(queued, _)| batch.can_start(queued.envelope.meta.rank()))?;
        let Some(flow) = flow.map(|index| &mut self.flows[index]) else { return self.replies.pop() };
        flow.waiting.pop().inspect(|queued| flow.spent += cost(queued.envelope.total()))
    }

    /// Puts what goes next into a batch that has at most a receipt.
    pub fn fill(&mut self, batch: &mut Batch) {
        if batch.frames.is_empty() {
            std::mem::swap(&mut self.staged, &mut batch.frames);
        } else {
            batch.frames.append(&mut self.staged);
        }
        while !batch.is_full() {
            match self.take_next(batch) {
                Some(queued) => self.start(queued, batch),
                None if batch.resume() => {}
                None => break,
            }
        }
        self.is_mid_message = batch.is_mid_message();
    }

    fn start(&mut self, Queued { envelope, body, .. }: Queued, batch: &mut Batch) {
        match body {
            Body::Small(bytes) => {
                Frame::Message { envelope, piece: bytes.len() as u32 }.encode(&mut batch.frames);
                batch.frames.extend_from_slice(&bytes);
            }
            Body::Large(lent) if self.lends && envelope.total() >= LOAN_FROM_BYTES => {
                let addresses = lent.sections().map(|section| section.as_ptr().expose_provenance() as u64);
                Frame::Loan { envelope, addresses }.encode(&mut batch.frames);
                self.lend(Some(lent.into_hold()));
            }
            Body::Large(lent) => batch.start(envelope, lent, None),
            Body::Offered(mut offered) => {
                batch.start(envelope, offered.rest.take().expect("it starts once"), Some(offered.grant));
                self.lend(offered.hold.take());
            }
        }
    }

    fn lend(&mut self, hold: Option<Hold>) {
        self.pool.count_growth(self.loans.len() == self.loans.capacity());
        self.loans.push_back(hold);
    }

    /// Whether `fill` would find anything.
    pub fn has_output(&self) -> bool {
        !self.staged.is_empty() || self.is_mid_message || self.next().is_some()
    }

    /// Whether enough is staged that waiting for more would save nothing.
    pub fn is_worth_a_write(&self) -> bool {
        self.staged.len() >= FRAME_BYTES / 4
    }

    /// How many messages wait to be started or fetched.
    pub fn backlog(&self) -> usize {
        self.replies.len()
            + self.loans.len()
            + self.flows.iter().map(|flow| flow.waiting.len()).sum::<usize>()
    }

    pub fn lacks_credit(&self) -> bool {
        self.flows.iter().any(|flow| flow.spent >= flow.limit && !flow.waiting.is_empty())
    }

    /// The streams on which requests have been sent.
    pub fn requested_streams(&self) -> Vec<Stream> {
        let used = self.flows.iter().filter(|flow| flow.spent > 0 || !flow.waiting.is_empty());
        used.map(|flow| flow.stream).collect()
    }

    /// The hold of a loan that the peer has fetched, unless there is no such loan.
    pub fn end_loan(&mut self, loan: u64) -> Option<Hold> {
        let hold = self.loans.get_mut(loan.checked_sub(self.first_loan)? as usize)?.take();
        while self.loans.front().is_some_and(Option::is_none) {
            self.loans.pop_front();
            self.first_loan += 1;
        }
        hold
    }

    pub fn raise_limit(&mut self, stream: Stream, limit: u64) {
        if let Some(flow) = self.flows.iter_mut().find(|flow| flow.stream == stream) {
            flow.limit = flow.limit.max(limit);
        }
    }

    /// Counts the peer's requests as handled, and returns whether that staged a grant.
    pub fn count_handled(&mut self, stream: Stream, cost: u64) -> bool {
        let flow = self.flow(stream);
        flow.handled += cost;
        let limit = flow.handled + WINDOW;
        let grants = limit - flow.granted >= WINDOW / 4;
        if grants {
            flow.granted = limit;
            self.stage(&Frame::Credit { stream, limit });
        }
        grants
    }
}
