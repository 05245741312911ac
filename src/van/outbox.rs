//! What a link has yet to send, in which order, and with how much credit.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::{Batch, FRAME_BYTES, frame_buffer};
use super::message::cost;
use crate::error::Result;
use crate::memory::{Buffer, Hold, Lent, Pool, PoolBox, Sections};
use crate::queue::PriorityQueue;
use crate::trace::Departures;
use crate::wire::frame::{Envelope, Frame, Stream, VALS, Way};

/// Messages up to this size are copied when they are sent, which costs less than keeping track of them.
pub(crate) const SMALL_BYTES: usize = 4 << 10;
/// From this size on, the system call that fetches a message costs less than a second copy.
const LOAN_FROM_BYTES: u64 = 32 << 10;
/// The cost of the requests of one stream that may be received and not yet handled. Part of the protocol.
const WINDOW: u64 = 8 << 20;
/// What higher priorities may cost beyond that. Otherwise one large request would hold them back until it is handled.
const OVERDRAFT: u64 = 1 << 20;

/// A message whose values the peer gets by itself.
pub(super) struct Offered {
    pub envelope: Envelope,
    pub way: Way,
    /// The values alone, with their registration if they have one.
    pub vals: Option<Lent>,
    /// A copy of its other sections.
    pub rest: Option<Lent>,
}

pub(super) enum Body {
    Small(Buffer),
    Large(Lent),
    Offered(PoolBox<Offered>),
    /// The values of this loan.
    Declined(u64, PoolBox<Offered>),
}

/// Keeps what the peer is to fetch.
pub(super) enum Loan {
    #[expect(dead_code, reason = "the field exists to be dropped")]
    Whole(Hold),
    Offered(PoolBox<Offered>),
}

impl Loan {
    /// The bytes that it offers by CUDA IPC, if any.
    pub fn shared_bytes(&self) -> Option<usize> {
        let Self::Offered(offered) = self else { return None };
        matches!(offered.way, Way::Ipc { .. }).then_some(offered.envelope.sizes[VALS] as usize)
    }
}

/// The queue that a message waits in.
#[derive(Clone, Copy)]
enum Source {
    Replies,
    Declined,
    Flow(usize),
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
    /// Requests above this priority may start without credit, while `spent` stays within this.
    overdraft: (i32, u64),
}

impl Flow {
    /// The request that is next, if it may start.
    fn admitted(&self) -> Option<&Queued> {
        self.waiting.peek().filter(|Queued { envelope, .. }| {
            let (priority, limit) = self.overdraft;
            self.spent < self.limit
                || envelope.meta.priority > priority && self.spent + cost(envelope.total()) <= limit
        })
    }

    fn take(&mut self) -> Option<Queued> {
        self.waiting.pop().inspect(|queued| self.spend(&queued.envelope))
    }

    fn spend(&mut self, envelope: &Envelope) {
        let has_credit = self.spent < self.limit;
        self.spent += cost(envelope.total());
        if has_credit {
            self.overdraft = (envelope.meta.priority, self.spent + OVERDRAFT);
        }
    }
}

pub(super) struct Outbox {
    pool: Arc<Pool>,
    /// Frames that go at the start of the next batch.
    staged: Vec<u8>,
    replies: PriorityQueue<Queued>,
    flows: Vec<Flow>,
    /// The values of requests that have spent their credit already. Only links that carry GPU memory have it.
    declined: Option<PriorityQueue<Queued>>,
    queue_capacity: usize,
    queued: u64,
    is_mid_message: bool,
    /// The loans from `first_loan` on. Those that have ended out of turn are `None`.
    loans: VecDeque<Option<Loan>>,
    first_loan: u64,
    /// Whether the peer fetches large messages.
    pub lends: bool,
    departures: Option<Box<Departures>>,
}

impl Outbox {
    pub fn new(pool: Arc<Pool>, queue_capacity: usize, departures: Option<Box<Departures>>) -> Self {
        Self {
            pool,
            staged: frame_buffer(),
            replies: PriorityQueue::with_capacity(queue_capacity),
            flows: Vec::new(),
            declined: None,
            queue_capacity,
            queued: 0,
            is_mid_message: false,
            loans: VecDeque::with_capacity(queue_capacity),
            first_loan: 0,
            lends: false,
            departures,
        }
    }

    fn flow(&mut self, stream: Stream) -> &mut Flow {
        let index = self.flows.iter().position(|flow| flow.stream == stream).unwrap_or_else(|| {
            let waiting = PriorityQueue::with_capacity(self.queue_capacity);
            self.flows.push(Flow {
                stream,
                waiting,
                spent: 0,
                limit: WINDOW,
                handled: 0,
                granted: WINDOW,
                overdraft: (0, 0),
            });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }

    pub fn stage(&mut self, frame: &Frame) {
        frame.encode(&mut self.staged);
    }

    #[inline]
    pub fn push_small(&mut self, envelope: Envelope, sections: Sections<'_>) -> Result<()> {
        if self.admits_at_once(&envelope) {
            Frame::encode_message(&envelope, envelope.total() as u32, &mut self.staged);
            for section in sections.into_iter().filter(|section| !section.is_empty()) {
                self.staged.extend_from_slice(section);
            }
            self.departures.iter_mut().for_each(|departures| departures.stage(&envelope.meta));
        } else {
            self.enqueue(envelope, Body::Small(self.pool.concatenate(&sections)?));
        }
        Ok(())
    }

    /// Offers the staged frames to `write`, which takes all of them or returns `None`.
    pub fn write_staged<R>(&mut self, write: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        // A trace learns of departures from a batch.
        if self.staged.is_empty() || self.departures.is_some() {
            return None;
        }
        write(&self.staged).inspect(|_| self.staged.clear())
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
            flow.spend(envelope);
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

    /// The message to start next, and where it waits.
    fn next(&self) -> Option<(&Queued, Source)> {
        self.replies.peek().map(|reply| (reply, Source::Replies)).or_else(|| {
            let flows = self.flows.iter().enumerate();
            let firsts = flows.filter_map(|(index, flow)| Some((flow.admitted()?, Source::Flow(index))));
            let declined =
                self.declined.as_ref().and_then(|declined| Some((declined.peek()?, Source::Declined)));
            firsts
                .chain(declined)
                .max_by_key(|(queued, _)| (queued.envelope.meta.priority, Reverse(queued.number)))
        })
    }

    fn take_next(&mut self, batch: &Batch) -> Option<Queued> {
        match self.next().filter(|(queued, _)| batch.can_start(queued.envelope.meta.rank()))?.1 {
            Source::Replies => self.replies.pop(),
            Source::Declined => self.declined.as_mut()?.pop(),
            Source::Flow(index) => self.flows[index].take(),
        }
    }

    /// Puts what goes next into a batch that has at most a receipt.
    pub fn fill(&mut self, batch: &mut Batch) {
        if batch.frames.is_empty() {
            std::mem::swap(&mut self.staged, &mut batch.frames);
        } else {
            batch.frames.append(&mut self.staged);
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
    }

    fn note_departures(&mut self, batch: &Batch) {
        self.departures.iter_mut().for_each(|departures| departures.leave(batch.unfinished()));
    }

    fn start(&mut self, Queued { envelope, body, .. }: Queued, batch: &mut Batch) {
        self.departures.iter_mut().for_each(|departures| departures.begin(&envelope.meta));
        let rank = envelope.meta.rank();
        match body {
            Body::Small(bytes) => {
                Frame::Message { envelope, piece: bytes.len() as u32 }.encode(&mut batch.frames);
                batch.frames.extend_from_slice(&bytes);
            }
            Body::Large(lent)
                if self.lends && envelope.total() >= LOAN_FROM_BYTES && lent.content().gpu.is_none() =>
            {
                let addresses =
                    lent.content().host.map(|section| section.as_ptr().expose_provenance() as u64);
                Frame::Loan { envelope, addresses }.encode(&mut batch.frames);
                self.lend(Loan::Whole(lent.into_hold()));
            }
            Body::Large(lent) => {
                batch.start(&self.pool, rank, lent, |piece| Frame::Message { envelope, piece })
            }
            Body::Offered(mut offered) => {
                let (rest, way) = (offered.rest.take().expect("it starts once"), offered.way);
                batch.start(&self.pool, rank, rest, |piece| Frame::Offer { envelope, piece, way });
                self.lend(Loan::Offered(offered));
            }
            Body::Declined(loan, mut offered) => {
                let vals = offered.vals.take().expect("it is declined once");
                batch.start(&self.pool, rank, vals, |piece| Frame::Values { loan, piece });
            }
        }
    }

    fn lend(&mut self, loan: Loan) {
        self.pool.count_growth(self.loans.len() == self.loans.capacity());
        self.loans.push_back(Some(loan));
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
            + self.declined.as_ref().map_or(0, PriorityQueue::len)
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

    fn loan(&mut self, number: u64) -> Option<&mut Option<Loan>> {
        self.loans.get_mut(number.checked_sub(self.first_loan)? as usize)
    }

    /// Takes out a loan that the peer has fetched, unless there is no such loan.
    pub fn end_loan(&mut self, number: u64) -> Option<Loan> {
        let loan = self.loan(number)?.take();
        while self.loans.front().is_some_and(Option::is_none) {
            self.loans.pop_front();
            self.first_loan += 1;
        }
        loan
    }

    /// Queues the values of an offer by CUDA IPC, and returns their bytes, unless there is no such offer.
    pub fn decline(&mut self, number: u64) -> Option<usize> {
        let bytes = self.loan(number)?.as_ref()?.shared_bytes()?;
        let Some(Loan::Offered(offered)) = self.end_loan(number) else { unreachable!("it was just seen") };
        let (envelope, capacity) = (offered.envelope, self.queue_capacity);
        let queue = match envelope.meta.request {
            true => self.declined.get_or_insert_with(|| PriorityQueue::with_capacity(capacity)),
            false => &mut self.replies,
        };
        // Its number puts it before the requests that it holds back.
        let queued = Queued { envelope, number: 0, body: Body::Declined(number, offered) };
        self.pool.count_growth(queue.push(envelope.meta.priority, queued));
        Some(bytes)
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
