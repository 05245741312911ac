//! A link to one peer: its two halves, and its life from the first frame to the last.

mod fetching;
mod frames;
mod interruption;
mod offers;
mod sharing;
mod shelves;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;

use super::Van;
use super::inbox::Inbox;
use super::journal::Journal;
use super::outbox::{Loan, Outbox};
use super::sender::Sender;
use crate::backend::Sink;
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::{Mutex, MutexGuard};
use crate::gpu::{Blocks, Path};
use crate::memory::IN_PLACE_FROM;
use crate::message::{Message, OutputBuffer};
use crate::transport::End;
use crate::transport::pipe::Pipe;
use crate::transport::tcp::is_break;
use crate::wire::control::Holder;
use crate::wire::frame::{Frame, Meta, VALS};

/// How often one turn reads while no message is complete, before other links get theirs.
const READS_PER_TURN: usize = 4;

/// What a turn has finished with. It is dropped once the lock is, since that may run a program's deleters.
type Leftovers<S> = ArrayVec<Leftover<S>, 64>;

#[expect(dead_code, reason = "the fields exist to be dropped")]
enum Leftover<S: Sink> {
    Loan(Loan),
    Delivered(S::Spent),
    Undelivered(Option<OutputBuffer>),
}

enum Phase {
    Greeting,
    Open,
    /// Waits for threads that are still fetching. `None` if this node is the one that closes.
    Ending(Option<End>),
    /// This node has said goodbye, or is about to. It reads on to the end, so that closing does not reset the connection.
    Draining,
    Ended,
}

struct Receiver {
    inbox: Inbox,
    phase: Phase,
    /// Whether a receipt has ended the turn, so that its messages are let go of before their replies arrive.
    must_release: bool,
}

pub(super) struct Link {
    pub peer: Holder,
    pipe: OnceLock<Box<dyn Pipe>>,
    pub sender: Sender,
    receiver: Mutex<Receiver>,
    unfetched_bytes: AtomicUsize,
    /// The blocks of GPU memory that have been offered, and whether the driver has exported each.
    exports: Mutex<Blocks<bool>>,
    /// Requests sent less replies received.
    pub unanswered: AtomicI64,
    pub fences: AtomicUsize,
    pub is_open: AtomicBool,
    /// Whether the peer fetches large messages.
    pub lends: AtomicBool,
    /// Whether it has mapped this node's shared heap.
    has_mapped_shared_heap: AtomicBool,
    pub has_ended: AtomicBool,
    /// Whether it has a pipe without a socket. Changed under the receiver's lock.
    pub is_broken: AtomicBool,
    /// Whether a message has been queued while it had no pipe.
    pub is_wanted: AtomicBool,
    pub reconnections: AtomicU64,
    pub sent: Traffic,
    pub received: Traffic,
    /// Frames and fetched bytes too.
    pub bytes_read: AtomicU64,
}

/// Adds to a counter that only the holder of a lock changes.
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

/// A program's messages in one direction.
#[derive(Default)]
pub(super) struct Traffic {
    pub messages: AtomicU64,
    pub bytes: AtomicU64,
}

impl Traffic {
    /// Call it under that direction's lock.
    pub fn count(&self, meta: &Meta, bytes: u64) {
        add(&self.messages, u64::from(!meta.fence));
        add(&self.bytes, bytes);
    }
}

impl Link {
    pub fn new(peer: Holder, outbox: Outbox, inbox: Inbox) -> Self {
        Self {
            peer,
            pipe: OnceLock::new(),
            sender: Sender::new(outbox),
            receiver: Mutex::new(Receiver { inbox, phase: Phase::Greeting, must_release: false }),
            unfetched_bytes: 0.into(),
            exports: Mutex::default(),
            unanswered: 0.into(),
            fences: 0.into(),
            is_open: false.into(),
            lends: false.into(),
            has_mapped_shared_heap: false.into(),
            has_ended: false.into(),
            is_broken: false.into(),
            is_wanted: false.into(),
            reconnections: 0.into(),
            sent: Traffic::default(),
            received: Traffic::default(),
            bytes_read: 0.into(),
        }
    }

    /// Whether a message is for this peer, and not for a predecessor. A replacement counts timestamps from 0 again,
    /// and would take a reply to the dead for its own.
    pub fn is_for(&self, meta: &Meta) -> bool {
        meta.incarnation == 0 || meta.incarnation >= self.peer.incarnation
    }

    /// `None` while the link is being dialled.
    pub fn pipe(&self) -> Option<&dyn Pipe> {
        self.pipe.get().map(|pipe| &**pipe)
    }

    /// The pipe, as long as there is anything to poll it for.
    pub fn live_pipe(&self) -> Option<&dyn Pipe> {
        self.pipe().filter(|_| !self.has_ended.load(SeqCst) && !self.is_broken.load(SeqCst))
    }

    /// Gives the link its pipe, unless it has one or is closed.
    pub fn attach(&self, van: &Van, pipe: Box<dyn Pipe>) -> io::Result<()> {
        // Under the receiver's lock, so that the link cannot end meanwhile.
        let receiver = self.receiver.lock();
        if !matches!(receiver.phase, Phase::Greeting) || self.pipe().is_some() {
            return Err(io::Error::other("the link exists already, or has ended"));
        }
        let greeting = Frame::Open { fetches: pipe.in_memory().is_some_and(|pipe| pipe.fetches()) };
        self.sender.open(&*pipe, &greeting, pipe.as_tcp().map(|_| Journal::new(van.queue_capacity)))?;
        van.start_watching(self, &*pipe)?;
        self.pipe.get_or_init(|| pipe);
        Ok(())
    }

    /// Whether a thread is in the middle of reading or writing it.
    pub fn is_in_use(&self) -> bool {
        self.sender.is_being_written() || self.receiver.try_lock().is_none()
    }

    pub fn unfetched_bytes(&self) -> usize {
        self.unfetched_bytes.load(SeqCst)
    }

    /// Reads and delivers what has arrived, unless another thread is doing so. Returns whether bytes moved.
    pub fn receive(&self, van: &Van, sink: &impl Sink, pipe: &dyn Pipe) -> bool {
        let before = self.bytes_read.load(Relaxed);
        let Some(receiver) = self.receiver.try_lock() else { return false };
        self.advance(van, sink, receiver, Some(pipe));
        self.bytes_read.load(Relaxed) != before
    }

    /// Ends the link for a reason found elsewhere, or with `None` because this node has said goodbye.
    pub fn end(&self, van: &Van, sink: &impl Sink, end: Option<End>) {
        let mut receiver = self.receiver.lock();
        if matches!(receiver.phase, Phase::Greeting | Phase::Open) {
            receiver.phase = Phase::Ending(end);
            self.advance(van, sink, receiver, None);
        }
    }

    /// Does all that the bytes at hand allow. With a pipe, it also reads.
    fn advance<'a>(
        &'a self,
        van: &Van,
        sink: &impl Sink,
        mut receiver: MutexGuard<'a, Receiver>,
        mut pipe: Option<&dyn Pipe>,
    ) {
        let mut leftovers = Leftovers::new();
        while matches!(receiver.phase, Phase::Greeting | Phase::Open) {
            if let Err(end) = self.take_turn(van, sink, &mut receiver, pipe.take(), &mut leftovers) {
                receiver.phase = Phase::Ending(Some(end));
                break;
            }
            let arrivals = &mut receiver.inbox.arrivals;
            if arrivals.unclaimed_bytes() != self.unfetched_bytes.load(Relaxed) {
                self.unfetched_bytes.store(arrivals.unclaimed_bytes(), SeqCst);
            }
            van.memory.pool.count_growth(std::mem::take(&mut arrivals.growths) > 0);
            let must_release = std::mem::take(&mut receiver.must_release);
            drop(receiver);
            if must_release {
                self.sender.release_confirmed();
            } else if !leftovers.is_full() {
                return;
            }
            leftovers.clear();
            receiver = self.receiver.lock();
        }
        self.wind_down(van, sink, receiver, pipe);
    }

    fn take_turn<S: Sink>(
        &self,
        van: &Van,
        sink: &S,
        receiver: &mut Receiver,
        pipe: Option<&dyn Pipe>,
        leftovers: &mut Leftovers<S>,
    ) -> Result<(), End> {
        // A turn that fails may drop a message, and with it the last hold on a request.
        let _locked = NoProgramCode::begin();
        let (mut reads_left, rdma) = (READS_PER_TURN, pipe.and_then(Pipe::as_rdma));
        rdma.map_or(Ok(()), |rdma| self.finish_reads(&mut receiver.inbox.arrivals, rdma))?;
        while !leftovers.is_full() && !receiver.must_release {
            if let Some(mut message) = receiver.inbox.arrivals.next_message() {
                reads_left = 0;
                if let Some(why) =
                    message.is_staged().then(|| self.lacks_direct_path(message.size(VALS))).flatten()
                {
                    message.set_path(why);
                }
                if let Err(error) = message.finish() {
                    leftovers.push(Leftover::Undelivered(message.take_place()));
                    return Err(error.into());
                }
                leftovers.extend(self.deliver(van, sink, message).map(Leftover::Delivered));
            } else if let Some(frame) = receiver.inbox.next_frame()? {
                if let (Phase::Open, Frame::Message { envelope, piece }) = (&receiver.phase, &frame)
                    && u64::from(*piece) <= van.max_message_bytes
                    && let Some(bytes) = receiver.inbox.take_small(envelope, *piece)
                {
                    reads_left = 0;
                    let message =
                        Message::small(&van.memory, self.peer.id, envelope, bytes).map_err(End::refusal)?;
                    leftovers.extend(self.deliver(van, sink, message).map(Leftover::Delivered));
                    continue;
                }
                leftovers.extend(self.obey(van, sink, receiver, frame)?.map(Leftover::Loan));
            } else if let Some(pipe) = pipe.filter(|_| reads_left > 0) {
                let (read, may_have_more) = match receiver.inbox.read(pipe) {
                    Err(cause) if pipe.as_tcp().is_some() && is_break(&cause) => {
                        self.interrupt(van, sink, receiver, &cause);
                        break;
                    }
                    read => read?,
                };
                add(&self.bytes_read, read as u64);
                reads_left = if may_have_more { reads_left - 1 } else { 0 };
            } else {
                break;
            }
        }
        let arrivals = &mut receiver.inbox.arrivals;
        match self.pipe().and_then(Pipe::as_rdma) {
            Some(rdma) => self.start_reads(van, sink, arrivals, rdma)?,
            None => {
                self.answer_ipc_offers(van, sink, arrivals);
                self.decline_unreadable(arrivals);
            }
        }
        Ok(())
    }

    /// Why GPU values of this size are staged, wherever the other end has them.
    pub fn lacks_direct_path(&self, bytes: usize) -> Option<Path> {
        match self.pipe() {
            Some(pipe) if pipe.as_tcp().is_some() => Some(Path::Tcp),
            _ => (bytes < IN_PLACE_FROM).then_some(Path::Small),
        }
    }

    #[inline(always)]
    fn deliver<S: Sink>(&self, van: &Van, sink: &S, mut message: Message) -> Option<S::Spent> {
        van.driver.yields.note_arrival(message.total());
        message.meta.incarnation = self.peer.incarnation;
        if message.meta.fence && !message.meta.request {
            // A peer that answers a fence which was never sent must not wrap the count.
            let _ = self.fences.fetch_update(SeqCst, SeqCst, |fences| fences.checked_sub(1));
            return None;
        }
        self.received.count(&message.meta, message.total() as u64);
        if !message.meta.request {
            self.unanswered.fetch_sub(1, Relaxed);
        }
        sink.deliver(message)
    }

    fn wind_down(
        &self,
        van: &Van,
        sink: &impl Sink,
        mut receiver: MutexGuard<'_, Receiver>,
        pipe: Option<&dyn Pipe>,
    ) {
        let Receiver { inbox, phase, .. } = &mut *receiver;
        self.unfetched_bytes.store(0, SeqCst);
        let (end, abandoned) = match phase {
            Phase::Ending(end) => {
                self.pipe().and_then(Pipe::as_rdma).inspect(|pipe| pipe.halt());
                let Some(abandoned) = inbox.abandon() else { return };
                (end.take(), abandoned)
            }
            Phase::Draining if pipe.is_some_and(|pipe| inbox.discard(pipe).is_err()) => (None, Vec::new()),
            _ => return,
        };
        // A peer that is given up stays connected, to be told the cause in this node's goodbye.
        let drains = matches!(end, None | Some(End::Lost(_) | End::Vanished(_) | End::OwnFault(_)))
            && self.live_pipe().is_some()
            && !matches!(phase, Phase::Draining);
        *phase = if drains { Phase::Draining } else { Phase::Ended };
        drop(receiver);
        drop(abandoned);
        if !drains {
            self.sender.close(self.pipe(), None);
            van.unwatch(self);
        }
        if let Some(end) = end {
            sink.link_ended(self.peer, end);
        }
        self.has_ended.fetch_or(!drains, SeqCst);
    }
}
