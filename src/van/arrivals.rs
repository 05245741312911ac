//! Messages whose frames have come, in the order of delivery, and the loans that some of them still wait for.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::chunk::{Chunk, MAX_PARTS, Origin};
use crate::base::error::Result;
use crate::gpu::{Import, Imports, Path};
use crate::memory::{GpuSpan, PeerSharedHeap};
use crate::message::{Message, NodeMemory};
use crate::transport::End;
use crate::transport::rdma::Registration;
use crate::wire::Malformed;
use crate::wire::frame::{KEYS, SECTIONS, VALS, Way};

/// How much of a loan one call copies. Several threads can share a loan, and a higher priority can overtake.
const CHUNK_BYTES: usize = 512 << 10;
/// The same between GPUs, which are up to a hundred times as fast.
const GPU_CHUNK_BYTES: usize = 64 << 20;

/// How far an offer has come.
pub(super) enum Step {
    /// It is not settled where its values go.
    New,
    /// By RDMA, into memory with this registration.
    Reading(Option<Arc<Registration>>),
    /// By CUDA IPC.
    Copying(Import),
    /// The peer is to send them.
    Declined,
    /// They are coming in frames. Meanwhile the message is among the unfinished ones, and a stand-in keeps its place.
    Sent,
}

/// Values that a device moves.
pub(super) struct Offer {
    pub loan: u64,
    pub way: Way,
    pub step: Step,
    /// The bytes whose reads or copies have been started.
    pub started: usize,
}

enum Source {
    /// With the bytes of the message that no thread has claimed.
    Host(Origin, Range<usize>),
    Device(Offer),
    /// The peer's memory cannot be read, and it has been asked to send the whole message.
    Declined,
    /// That is coming in frames, while a stand-in keeps its place.
    Sent,
}

pub(super) struct Fetch {
    loan: u64,
    source: Source,
    missing: usize,
}

pub(super) struct Arrivals {
    /// A loan holds back what follows it.
    queue: VecDeque<(Message, Option<Fetch>)>,
    pub imports: Imports,
    pub shared_heap: Option<PeerSharedHeap>,
    loans: u64,
    has_new_ipc_offers: bool,
    /// False once a read of the peer's memory has been refused.
    can_read_process: bool,
    has_unreadable_loans: bool,
    unclaimed_bytes: usize,
    chunks_out: usize,
    pub growths: u64,
}

/// Whether a message may read none of the server's own buffers but the one that it is in line for.
pub(super) fn is_in_line(message: &Message) -> bool {
    !message.meta.request || message.is_claimed()
}

impl Arrivals {
    pub fn new(capacity: usize) -> Self {
        Self {
            queue: VecDeque::with_capacity(capacity),
            imports: Imports::default(),
            shared_heap: None,
            loans: 0,
            has_new_ipc_offers: false,
            can_read_process: true,
            has_unreadable_loans: false,
            unclaimed_bytes: 0,
            chunks_out: 0,
            growths: 0,
        }
    }

    fn next_loan(&mut self, source: Source, missing: usize) -> std::result::Result<Fetch, Malformed> {
        if missing == 0 {
            return Err(Malformed("a loan is empty".into()));
        }
        self.loans += 1;
        Ok(Fetch { loan: self.loans - 1, source, missing })
    }

    /// The loan of a message's values. `add` it once the rest has come.
    pub fn next_offer(&mut self, message: &Message, way: Way) -> std::result::Result<Fetch, Malformed> {
        if let Way::Ipc { block, address } = way {
            self.imports.check(block, address, message.size(VALS) as u64)?;
        }
        if let Way::SharedHeap { offset } = way {
            let address = self
                .shared_heap
                .as_mut()
                .and_then(|shared_heap| shared_heap.address_of(offset, message.size(VALS)));
            let address = address.ok_or_else(|| Malformed(format!("no tensor has the offset {offset}")))?;
            let vals = message.size(KEYS)..message.size(KEYS) + message.size(VALS);
            return self.next_loan(Source::Host(Origin::SharedHeap(address), vals), message.size(VALS));
        }
        let offer = Offer { loan: self.loans, way, step: Step::New, started: 0 };
        self.next_loan(Source::Device(offer), message.size(VALS))
    }

    pub fn add_loan(
        &mut self,
        message: Message,
        addresses: [u64; SECTIONS],
    ) -> std::result::Result<(), Malformed> {
        let unclaimed = 0..if self.can_read_process { message.total() } else { 0 };
        let fetch = self.next_loan(Source::Host(Origin::Process(addresses), unclaimed), message.total())?;
        self.has_unreadable_loans |= !self.can_read_process;
        self.add(message, Some(fetch));
        Ok(())
    }

    pub fn add(&mut self, message: Message, fetch: Option<Fetch>) {
        if let Some(Fetch { source: Source::Host(_, unclaimed), .. }) = &fetch {
            self.unclaimed_bytes += unclaimed.len();
        }
        let rank = message.meta.rank();
        let index = self.queue.partition_point(|(earlier, _)| earlier.meta.rank() >= rank);
        self.has_new_ipc_offers |=
            matches!(fetch, Some(Fetch { source: Source::Device(Offer { way: Way::Ipc { .. }, .. }), .. }));
        self.growths += u64::from(self.queue.len() == self.queue.capacity());
        self.queue.insert(index, (message, fetch));
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn next_message(&mut self) -> Option<Message> {
        self.queue.front().filter(|(_, fetch)| fetch.is_none())?;
        self.queue.pop_front().map(|(message, _)| message)
    }

    pub fn are_in_line(&self) -> bool {
        self.queue.iter().all(|(message, _)| is_in_line(message))
    }

    /// Shows the offers of which something is yet to be started, in order, for as long as `visit` asks for more.
    /// `prepare` first sees each offer and the requests before it, and learns whether all earlier ones are claimed.
    pub fn visit_offers(
        &mut self,
        prepare: impl FnMut(&mut Message, bool),
        visit: impl FnMut(&mut Message, &mut Offer) -> Result<bool>,
    ) -> Result<()> {
        visit_offers(&mut self.queue, prepare, visit)
    }

    /// Has `answer` take or decline each new offer by CUDA IPC, given its loan, its block and address, and its place
    /// if that is on a GPU.
    pub fn answer_ipc_offers(
        &mut self,
        prepare: impl FnMut(&mut Message, bool),
        mut answer: impl FnMut(
            &mut Imports,
            u64,
            (u64, u64),
            Option<GpuSpan>,
        ) -> std::result::Result<Import, Path>,
    ) {
        if !std::mem::take(&mut self.has_new_ipc_offers) {
            return;
        }
        let visited = visit_offers(&mut self.queue, prepare, |message, offer| {
            if let (Step::New, Way::Ipc { block, address }) = (&offer.step, offer.way) {
                let import = answer(&mut self.imports, offer.loan, (block, address), message.vals().gpu());
                message.set_path(import.as_ref().map_or_else(|&why| why, |_| Path::Ipc));
                self.unclaimed_bytes += if import.is_ok() { message.size(VALS) } else { 0 };
                offer.step = import.map_or(Step::Declined, Step::Copying);
            }
            Ok(true)
        });
        visited.expect("no visit fails");
    }

    fn entry_of(&mut self, loan: u64) -> Option<&mut (Message, Option<Fetch>)> {
        self.queue.iter_mut().find(|(_, fetch)| fetch.as_ref().is_some_and(|fetch| fetch.loan == loan))
    }

    /// Gives up on the loans in the peer's process, present and future.
    pub fn stop_reading_process(&mut self) {
        (self.can_read_process, self.has_unreadable_loans) = (false, true);
        for (_, fetch) in &mut self.queue {
            if let Some(Fetch { source: Source::Host(Origin::Process(_), unclaimed), .. }) = fetch {
                self.unclaimed_bytes -= std::mem::take(unclaimed).len();
            }
        }
    }

    /// Shows `decline` each loan that has been given up, as soon as no thread can be writing to its message.
    #[inline]
    pub fn decline_unreadable(&mut self, mut decline: impl FnMut(u64)) {
        if !self.has_unreadable_loans || self.chunks_out > 0 {
            return;
        }
        self.has_unreadable_loans = false;
        for (message, fetch) in &mut self.queue {
            if let Some(Fetch { loan, source: source @ Source::Host(Origin::Process(_), _), .. }) = fetch {
                *source = Source::Declined;
                message.restart();
                decline(*loan);
            }
        }
    }

    /// Takes out the message of a loan that has been declined, until `put_back`. Also says which of its bytes come.
    pub fn take_declined(&mut self, loan: u64) -> std::result::Result<(Message, Range<usize>), Malformed> {
        let not_declined = || Malformed(format!("loan {loan} has not been declined"));
        let Some((message, Some(Fetch { source, .. }))) = self.entry_of(loan) else {
            return Err(not_declined());
        };
        let coming = match source {
            Source::Device(Offer { step: step @ Step::Declined, .. }) => {
                *step = Step::Sent;
                message.size(KEYS)..message.size(KEYS) + message.size(VALS)
            }
            Source::Declined => {
                *source = Source::Sent;
                0..message.total()
            }
            _ => return Err(not_declined()),
        };
        Ok((message.take_leaving_stand_in(), coming))
    }

    pub fn put_back(&mut self, loan: u64, message: Message) {
        let (stand_in, fetch) = self.entry_of(loan).expect("a stand-in keeps its place");
        stand_in.give_way_to(message);
        *fetch = None;
    }

    pub fn unclaimed_bytes(&self) -> usize {
        self.unclaimed_bytes
    }

    pub fn claim_chunk(&mut self, memory: &NodeMemory) -> std::result::Result<Option<Chunk>, End> {
        // Half is left for another thread.
        let room = CHUNK_BYTES.min(self.unclaimed_bytes / 2);
        let mut chunk = Chunk::default();
        for (message, fetch) in &mut self.queue {
            let Some(Fetch { loan, source, .. }) = fetch else { continue };
            let rest = match source {
                Source::Host(_, unclaimed) => unclaimed.len(),
                Source::Device(Offer { step: Step::Copying(_), started, .. }) => {
                    message.size(VALS) - *started
                }
                _ => 0,
            };
            if rest == 0 {
                continue;
            }
            if chunk.parts.is_full() || chunk.len > 0 && chunk.len + rest > room {
                break;
            }
            let len = if rest < CHUNK_BYTES + CHUNK_BYTES / 4 { rest } else { CHUNK_BYTES };
            let part = match source {
                Source::Host(origin, unclaimed) => {
                    message.provide(memory).map_err(End::refusal)?;
                    let Some(part) = message.make_room(unclaimed.start..unclaimed.start + len)? else {
                        break;
                    };
                    chunk.add_spans(*origin, message, part.clone());
                    unclaimed.start = part.end;
                    part
                }
                Source::Device(Offer { step: Step::Copying(import), started, .. }) => {
                    let part = *started..*started + rest.min(GPU_CHUNK_BYTES);
                    let into = message.vals().gpu().expect("others are declined").part(part.clone());
                    chunk.copies.push((import.start.wrapping_add(part.start), into));
                    *started = part.end;
                    message.size(KEYS) + part.start..message.size(KEYS) + part.end
                }
                _ => unreachable!("it has nothing to claim"),
            };
            chunk.len += part.len();
            chunk.parts.push((*loan, part));
        }
        self.unclaimed_bytes -= chunk.len;
        self.chunks_out += usize::from(chunk.len > 0);
        Ok((chunk.len > 0).then_some(chunk))
    }

    /// Returns the numbers of the loans that this chunk completes.
    pub fn return_chunk(&mut self, chunk: &Chunk, is_fetched: bool) -> Result<ArrayVec<u64, MAX_PARTS>> {
        self.chunks_out -= 1;
        let mut completed = ArrayVec::new();
        for (loan, part) in chunk.parts.iter().filter(|_| is_fetched) {
            if !self.can_read_process && self.is_in_process(*loan) {
                continue;
            }
            completed.extend(self.note_fetched(*loan, |_, _| part.clone())?.then_some(*loan));
        }
        Ok(completed)
    }

    fn is_in_process(&mut self, loan: u64) -> bool {
        matches!(
            self.entry_of(loan),
            Some((_, Some(Fetch { source: Source::Host(Origin::Process(_), _), .. })))
        )
    }

    /// Counts the next bytes that RDMA has read, and returns whether they were the last of their loan.
    pub fn note_read(&mut self, loan: u64, len: usize) -> Result<bool> {
        self.note_fetched(loan, |message, missing| {
            let start = message.size(KEYS) + message.size(VALS) - missing;
            start..start + len
        })
    }

    /// `part` says which bytes of the message, given how many have been missing.
    fn note_fetched(
        &mut self,
        loan: u64,
        part: impl FnOnce(&Message, usize) -> Range<usize>,
    ) -> Result<bool> {
        let Some((message, slot)) = self.entry_of(loan) else { return Ok(false) };
        let fetch = slot.as_mut().expect("it was found by its loan");
        let part = part(message, fetch.missing);
        message.note_filled(part.clone())?;
        fetch.missing -= part.len();
        Ok(slot.take_if(|fetch| fetch.missing == 0).is_some())
    }

    /// Gives up every message and mapping, unless a thread is still fetching.
    pub fn abandon(&mut self) -> Option<Vec<Message>> {
        if self.chunks_out > 0 {
            return None;
        }
        (self.unclaimed_bytes, self.imports, self.shared_heap) = (0, Imports::default(), None);
        Some(self.queue.drain(..).map(|(message, _)| message).collect())
    }
}

fn visit_offers(
    queue: &mut VecDeque<(Message, Option<Fetch>)>,
    mut prepare: impl FnMut(&mut Message, bool),
    mut visit: impl FnMut(&mut Message, &mut Offer) -> Result<bool>,
) -> Result<()> {
    let mut are_in_line = true;
    for (message, fetch) in queue {
        match fetch {
            Some(Fetch { source: Source::Device(offer), .. }) => {
                if matches!(offer.step, Step::New) {
                    prepare(message, are_in_line);
                }
                if offer.started < message.size(VALS) && !visit(message, offer)? {
                    break;
                }
            }
            None if are_in_line && !is_in_line(message) => prepare(message, false),
            // The keys of another loan have not come yet.
            _ => {}
        }
        are_in_line &= is_in_line(message);
    }
    Ok(())
}
