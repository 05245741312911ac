//! Messages whose frames have come, in the order of delivery. One that waits for a fetch holds back what follows it.

use std::collections::VecDeque;
use std::ops::Range;

use super::rendezvous::{BACKLOG_CHUNK_BYTES, CHUNK_BYTES, Chunk, Fetch};
use crate::base::error::Error;
use crate::message::{Message, NodeMemory};
use crate::transport::{End, Fetcher, Rendezvous};
use crate::wire::Malformed;

pub(crate) struct Arrivals {
    queue: VecDeque<(Message, Option<Fetch>)>,
    /// Whether any fetch has been added, or given up, since all were last answered.
    has_unanswered: bool,
    /// Set when the peer's memory has become unreadable, until the copies that are under way are back.
    is_giving_up: bool,
    fetchable_bytes: usize,
    chunks_out: usize,
    has_grown: bool,
}

/// Whether a message is a reply, or has joined the queue for its receive buffer. Any other request may yet read any receive
/// buffer, so no later push may be put straight into one.
pub(super) fn is_in_line(message: &Message) -> bool {
    !message.meta.request || message.is_claimed()
}

impl Arrivals {
    pub fn new(capacity: usize) -> Self {
        Self {
            queue: VecDeque::with_capacity(capacity),
            has_unanswered: false,
            is_giving_up: false,
            fetchable_bytes: 0,
            chunks_out: 0,
            has_grown: false,
        }
    }

    pub(super) fn add(&mut self, message: Message, fetch: Option<Fetch>) {
        if let Some(fetch) = &fetch {
            self.fetchable_bytes += fetch.fetchable();
            self.has_unanswered |= fetch.is_unanswered();
        }
        let precedence = message.meta.precedence();
        let index = self.queue.partition_point(|(earlier, _)| earlier.meta.precedence() >= precedence);
        self.has_grown |= self.queue.len() == self.queue.capacity();
        self.queue.insert(index, (message, fetch));
    }

    /// Whether the queue has had to allocate since the last call.
    pub fn take_growth(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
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

    /// Answers the peer's requests in their order, and keeps an adapter busy with them.
    ///
    /// `prepare` first sees each message that is to be placed and the requests before it, and learns whether all earlier
    /// ones are in line for their buffers. `refuse` gets the number and the reason of each refusal.
    pub fn answer(
        &mut self,
        rendezvous: &dyn Rendezvous,
        mut prepare: impl FnMut(&mut Message, bool),
        mut refuse: impl FnMut(u64, u8),
    ) -> Result<(), Error> {
        if self.is_giving_up && self.chunks_out == 0 {
            self.give_up();
        }
        let reader = match rendezvous.fetcher() {
            Fetcher::Adapter(reader) => Some(reader),
            Fetcher::Thread(_) if std::mem::take(&mut self.has_unanswered) => None,
            Fetcher::Thread(_) => return Ok(()),
        };
        let mut are_in_line = true;
        for (message, fetch) in &mut self.queue {
            if let Some(fetch) = fetch {
                if fetch.is_unplaced() {
                    prepare(message, are_in_line);
                }
                let before = fetch.fetchable();
                if let Some(reason) = fetch.answer(rendezvous, message) {
                    refuse(fetch.number, reason);
                }
                match reader {
                    None => self.fetchable_bytes += fetch.fetchable() - before,
                    // SAFETY: the queue keeps both until all is read, or the link has halted its transport.
                    Some(reader) if unsafe { fetch.start_reads(reader, message) }? => {}
                    Some(_) => break,
                }
            } else if are_in_line && !is_in_line(message) {
                prepare(message, false);
            }
            are_in_line &= is_in_line(message);
        }
        Ok(())
    }

    /// Whether `answer` may have something to do.
    #[inline]
    pub fn may_have_fetches(&self) -> bool {
        !self.queue.is_empty() || self.is_giving_up
    }

    #[cold]
    fn give_up(&mut self) {
        for (message, fetch) in &mut self.queue {
            if let Some(fetch) = fetch {
                fetch.give_up(message);
            }
        }
        (self.is_giving_up, self.has_unanswered, self.fetchable_bytes) = (false, true, 0);
    }

    fn entry_of(&mut self, number: u64) -> Option<&mut (Message, Option<Fetch>)> {
        self.queue.iter_mut().find(|(_, fetch)| fetch.as_ref().is_some_and(|fetch| fetch.number == number))
    }

    /// Takes out the message of a rendezvous that has been refused, until `put_back`. Also says which of its bytes come.
    pub fn take_refused(&mut self, number: u64) -> Result<(Message, Range<usize>), Malformed> {
        if let Some((message, Some(fetch))) = self.entry_of(number)
            && fetch.begin_resend()
        {
            return Ok((message.take_leaving_stand_in(), fetch.range.clone()));
        }
        Err(Malformed(format!("rendezvous {number} has not been refused")))
    }

    pub fn put_back(&mut self, number: u64, message: Message) {
        let (stand_in, fetch) = self.entry_of(number).expect("a stand-in keeps its place");
        stand_in.give_way_to(message);
        *fetch = None;
    }

    /// What a polling thread could copy now.
    pub fn fetchable_bytes(&self) -> usize {
        if self.is_giving_up { 0 } else { self.fetchable_bytes }
    }

    pub fn take_chunk(&mut self, memory: &NodeMemory) -> Result<Option<Chunk>, End> {
        if self.is_giving_up {
            return Ok(None);
        }
        // Half is left for another thread.
        let most = CHUNK_BYTES.min(self.fetchable_bytes / 2);
        let step =
            if self.fetchable_bytes > 3 * BACKLOG_CHUNK_BYTES { BACKLOG_CHUNK_BYTES } else { CHUNK_BYTES };
        let mut chunk = Chunk::default();
        for (message, fetch) in &mut self.queue {
            let Some(fetch) = fetch.as_mut().filter(|fetch| fetch.fetchable() > 0) else { continue };
            let is_full = chunk.parts.is_full() || chunk.len > 0 && chunk.len + fetch.fetchable() > most;
            if is_full || !fetch.add_to(memory, message, &mut chunk, step)? {
                break;
            }
        }
        if chunk.len == 0 {
            return Ok(None);
        }
        self.fetchable_bytes -= chunk.len;
        self.chunks_out += 1;
        Ok(Some(chunk))
    }

    /// Takes back a chunk that has been copied. `complete` gets the number of each rendezvous that it ends.
    pub fn return_copied(&mut self, chunk: &Chunk, mut complete: impl FnMut(u64)) -> Result<(), Error> {
        self.chunks_out -= 1;
        for (number, part) in &chunk.parts {
            if self.note_fetched(*number, |_| part.clone())? {
                complete(*number);
            }
        }
        Ok(())
    }

    /// Takes back a chunk that could not be copied. If the link `goes_on`, all that is unfinished is then refused.
    pub fn return_failed(&mut self, goes_on: bool) {
        self.chunks_out -= 1;
        self.is_giving_up |= goes_on;
    }

    /// Has all that an adapter was reading refused.
    pub fn note_lost_reads(&mut self) {
        self.is_giving_up = true;
    }

    /// Counts the next bytes that an adapter has read, and returns whether they end their rendezvous.
    pub fn note_read(&mut self, number: u64, len: usize) -> Result<bool, Error> {
        self.note_fetched(number, |fetch| fetch.next_read(len))
    }

    fn note_fetched(
        &mut self,
        number: u64,
        part: impl FnOnce(&Fetch) -> Range<usize>,
    ) -> Result<bool, Error> {
        let Some((message, slot)) = self.entry_of(number) else { return Ok(false) };
        let fetch = slot.as_mut().expect("it was found by its number");
        let is_whole = fetch.note_fetched(message, part(fetch))?;
        if is_whole {
            *slot = None;
        }
        Ok(is_whole)
    }

    /// Gives up every message, unless a thread is still copying into one.
    pub fn abandon(&mut self) -> Option<Vec<Message>> {
        if self.chunks_out > 0 {
            return None;
        }
        self.fetchable_bytes = 0;
        Some(self.queue.drain(..).map(|(message, _)| message).collect())
    }
}
