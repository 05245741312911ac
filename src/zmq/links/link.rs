//! The link to one rank: its dealer, and what is owed in each direction.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::context::LinkContext;
use super::frames::{Framer, Frames, unsent};
use super::meter::Meter;
use super::resend::Seen;
use crate::backend::peers::Peer;
use crate::backend::{LinkStatus, check_size, weight_of};
use crate::base::config::ZmqWire;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::sync::{Mutex, MutexGuard};
use crate::message::Payload;
use crate::wire::control::{Holder, Roster, Slot, SlotState};
use crate::wire::frame::{BODY, KEYS, Meta, Stream};
use crate::wire::status::{LinkInfo, Route};
use crate::zmq::codec::{self, Header, Note};
use crate::zmq::dealer::Dealer;
use crate::zmq::socket::Frame;
use crate::zmq::translate::{entry_of, header_of};

/// ps-lite counts a frame's bytes in an `int`. This leaves room for the rest of the header.
const MAX_BODY_BYTES: usize = i32::MAX as usize - 1024;

/// Which library a peer runs. A stock scheduler does not say, so it may show only in the peer's first message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::zmq) enum Library {
    #[default]
    Unknown,
    Stock,
    Own,
}

/// What has become of a link's connection.
pub(in crate::zmq) enum Change {
    Up { is_again: bool },
    Down,
}

/// What concerns one process of the rank.
#[derive(Default)]
struct State {
    /// `None` while the rank has no process.
    endpoint: Option<String>,
    dealer: Option<Dealer>,
    /// The messages for a process that is yet to come.
    waiting: VecDeque<Frames>,
    library: Library,
    has_been_up: bool,
    has_reconnected: bool,
    has_ended: bool,
    unanswered: i64,
    requested: BTreeSet<Stream>,
    fences: usize,
    /// Whether `Finalize` has found the rank without a process, whose library decides whether it gets fences.
    needs_fences: bool,
    /// libzmq holds a clone for each message that it has been lent.
    lent: Arc<()>,
    seen: Seen,
}

impl State {
    fn is_up(&self) -> bool {
        self.dealer.as_ref().is_some_and(|dealer| dealer.is_up)
    }

    fn backlog(&self) -> usize {
        self.waiting.len() + Arc::strong_count(&self.lent) - 1
    }
}

pub(in crate::zmq) struct Link {
    pub id: NodeId,
    context: Arc<LinkContext>,
    pub(super) peer: Arc<Peer>,
    /// No lent message is let go under this lock, since that may run a program's deleter.
    state: Mutex<State>,
    /// Whether a sender has found a message on the dealer, and so has taken the reader's signal.
    pub(super) has_input: AtomicBool,
    pub meter: Meter,
}

impl Link {
    /// `queued_bytes` is the sum of the node's backlogs.
    pub(super) fn new(id: NodeId, context: Arc<LinkContext>, queued_bytes: Arc<AtomicU64>) -> Self {
        let peer = context.node.peers.get(id).expect("the table has every id").clone();
        Self {
            id,
            context,
            peer,
            state: Mutex::default(),
            has_input: false.into(),
            meter: Meter::new(queued_bytes),
        }
    }

    /// The process that has the rank, or is to have it.
    pub fn holder(&self) -> Holder {
        self.context.node.peers.holder(self.id)
    }

    pub fn library(&self) -> Library {
        self.state.lock().library
    }

    pub fn endpoint(&self) -> String {
        self.state.lock().endpoint.clone().unwrap_or_default()
    }

    pub(super) fn is_dialled(&self) -> bool {
        self.state.lock().dealer.is_some()
    }

    /// Whether the link has been dialled, and has no connection.
    pub fn is_down(&self) -> bool {
        self.state.lock().dealer.as_ref().is_some_and(|dealer| !dealer.is_up)
    }

    /// Learns where the rank's process is, if it has one, and sends what has waited for it.
    pub fn locate(&self, slot: &Slot, library: Library) -> io::Result<()> {
        let entry = entry_of(slot, &self.context.node.config);
        let mut state = self.state.lock();
        if slot.state == SlotState::Dead || state.endpoint.is_some() {
            return Ok(());
        }
        state.endpoint = Some(self.context.sockets.endpoint(&entry.host, entry.port));
        if library != Library::Unknown {
            state.library = library;
        }
        if !state.waiting.is_empty() {
            self.dial(&mut state)?;
        }
        if state.needs_fences {
            drop(state);
            self.send_fences().map_err(io::Error::other)?;
            self.state.lock().needs_fences = false;
        }
        Ok(())
    }

    pub fn connect(&self) -> io::Result<()> {
        self.dial(&mut self.state.lock())
    }

    fn dial(&self, state: &mut State) -> io::Result<()> {
        let (context, token) = (&*self.context, self.id.index() as u64);
        if state.dealer.is_some() || state.has_ended {
            return Ok(());
        }
        let (Some(endpoint), Some(identity)) = (&state.endpoint, context.identity()) else { return Ok(()) };
        let dealer = state.dealer.insert(context.sockets.dial(endpoint, &identity, token)?);
        if context.reads_dealers() {
            context.inputs.add(dealer.socket.as_fd(), token)?;
        }
        if state.library != Library::Stock {
            dealer.send(&context.note_header(self.holder(), Note::Hello));
        }
        // Frames that have been sent are empty, so dropping them lets go of nothing.
        state.waiting.iter_mut().try_for_each(|frames| dealer.socket.send(frames))?;
        state.waiting.clear();
        self.pass_on_input(dealer);
        Ok(())
    }

    /// Any call on a socket may silence its descriptor, so a sender that finds input wakes the reader itself.
    fn pass_on_input(&self, dealer: &mut Dealer) {
        if self.context.reads_dealers() && dealer.socket.has_input() && !self.has_input.swap(true, SeqCst) {
            self.context.doorbell.ring();
        }
    }

    /// Takes in the next change of the dealer's connection.
    pub fn next_change(&self) -> Option<Change> {
        let state = &mut *self.state.lock();
        let dealer = state.dealer.as_mut()?;
        let was_up = dealer.is_up;
        while dealer.is_up == was_up {
            if !dealer.advance() {
                return None;
            }
        }
        if was_up {
            return Some(Change::Down);
        }
        let is_again = std::mem::replace(&mut state.has_been_up, true);
        if is_again {
            state.has_reconnected = true;
            self.peer.reconnections.fetch_add(1, Relaxed);
        }
        Some(Change::Up { is_again })
    }

    /// Closes the dealer, which goes on sending for up to `linger` if that is given. `next` takes the state's place.
    fn hang_up(&self, mut state: MutexGuard<'_, State>, next: State, linger: Option<Duration>) {
        let mut old = std::mem::replace(&mut *state, next);
        if let Some(dealer) = &mut old.dealer {
            self.context.inputs.remove(dealer.socket.as_fd());
            dealer.linger = linger.unwrap_or(dealer.linger);
        }
        // The old state's messages are dropped after the lock.
        drop(state);
    }

    /// Ends the link to this process, unless the link is a replacement's by now.
    pub fn end(&self, peer: Holder, linger: Option<Duration>) {
        let state = self.state.lock();
        if self.holder() == peer {
            let State { library, unanswered, .. } = *state;
            self.hang_up(state, State { has_ended: true, library, unanswered, ..State::default() }, linger);
        }
    }

    /// Starts afresh for a later process of the rank.
    pub fn renew(&self, peer: Holder) {
        if self.holder().incarnation < peer.incarnation {
            let state = self.state.lock();
            self.context.node.peers.set_holder(peer);
            self.hang_up(state, State::default(), Some(Duration::ZERO));
            self.context.doorbell.ring();
        }
    }

    fn check(&self, library: Library, meta: &Meta, sizes: [usize; 4]) -> Result<()> {
        check_size(sizes.iter().sum::<usize>() as u64, self.context.node.config.max_message_bytes)?;
        let (is_stock, wire) = (library == Library::Stock, self.context.sockets.wire);
        let problem = if sizes[BODY] > MAX_BODY_BYTES {
            "a command's body must be under 2 GiB"
        } else if is_stock && sizes.iter().any(|&size| size > i32::MAX as usize) {
            "a stock node takes no array of 2 GiB or more"
        } else if is_stock && meta.request && meta.push && meta.pull && wire != ZmqWire::Dmlc {
            "a stock node of BytePS knows no push-pull. Push, and then pull"
        } else {
            return Ok(());
        };
        Err(Error::misuse(format_args!("cannot send this to {} over ZeroMQ: {problem}", self.id)))
    }

    fn framer(&self, state: &State) -> Framer<'_> {
        let context = &*self.context;
        Framer {
            memory: &context.node.memory,
            wire: context.sockets.wire,
            to: self.id,
            counter: state.lent.clone(),
        }
    }

    pub fn send(&self, meta: Meta, payload: Payload<'_>) -> Result<()> {
        let (context, sizes) = (&*self.context, payload.content().sizes());
        let state = self.state.lock();
        let (to, library, framer) = (self.holder(), state.library, self.framer(&state));
        drop(state);
        self.check(library, &meta, sizes)?;
        let (mut header, note) = header_of(&meta, sizes);
        if meta.fence {
            let Header { app, customer, .. } = header;
            header = Header { app, customer, request: meta.request, ..context.note_header(to, Note::Fence) };
        } else if library != Library::Stock {
            header.extension = Some(context.extension(to, note));
        }
        let charge = self.meter.count(meta.priority, weight_of(&payload));
        let mut outgoing = framer.data(&header, payload, charge)?;

        let mut state = self.state.lock();
        let is_stale = (1..to.incarnation).contains(&meta.incarnation) || self.holder() != to;
        if is_stale || state.has_ended || context.is_closing.load(SeqCst) {
            return Ok(());
        }
        if meta.request && meta.fence {
            state.fences += 1;
        } else if meta.request {
            state.unanswered += 1;
            state.requested.insert(meta.stream);
        }
        self.peer.sent.count(&meta, sizes.iter().sum::<usize>() as u64, sizes[KEYS] as u64);
        self.put(&mut state, outgoing.frames.take())
    }

    fn put(&self, state: &mut State, mut frames: Frames) -> Result<()> {
        self.dial(state).map_err(unsent(self.id))?;
        if let Some(dealer) = &mut state.dealer {
            dealer.socket.send(&mut frames).map_err(unsent(self.id))?;
            self.pass_on_input(dealer);
        } else if !state.has_ended {
            state.waiting.push_back(frames);
        }
        Ok(())
    }

    /// Sends a message without arrays.
    pub fn send_control(&self, header: &Header) -> Result<()> {
        let frame = Frame::copy_of(&codec::encode(self.context.sockets.wire, header, &[]))
            .map_err(unsent(self.id))?;
        self.put(&mut self.state.lock(), Frames::from_iter([frame]))
    }

    /// The goodbye counts in the backlog until libzmq has written it.
    pub(super) fn send_goodbye(&self, failure: Option<&str>) -> Result<()> {
        let header =
            self.context.note_header(self.holder(), Note::Goodbye { failure: failure.map(Into::into) });
        let framer = self.framer(&self.state.lock());
        let mut outgoing = framer.counted(&header)?;
        self.put(&mut self.state.lock(), outgoing.frames.take())
    }

    pub fn has_unanswered(&self) -> bool {
        let state = self.state.lock();
        !state.has_ended && state.unanswered != 0
    }

    /// Has a peer of this library say when it has handled every request so far.
    pub fn send_fences(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.needs_fences |= state.endpoint.is_none();
        let streams = if state.library == Library::Own { state.requested.clone() } else { BTreeSet::new() };
        drop(state);
        for stream in streams {
            self.send(Meta { stream, request: true, fence: true, ..Meta::default() }, Payload::EMPTY)?;
        }
        Ok(())
    }

    pub fn close_stream(&self, stream: Stream) {
        // Without credit, only a fence shows that the stream's unanswered requests have been handled.
        let mut state = self.state.lock();
        if state.unanswered <= 0 {
            state.requested.remove(&stream);
        }
    }

    /// Replaces `frames` with the dealer's next message, and returns whether there was one.
    pub(super) fn receive(&self, frames: &mut Vec<Frame>) -> bool {
        // libzmq frees the old frames, which need not happen under the lock.
        frames.clear();
        self.state.lock().dealer.as_mut().is_some_and(|dealer| dealer.socket.receive(frames))
    }

    /// Under `PS_RESEND`: whether the message with this signature comes for the first time.
    pub(super) fn is_new(&self, signature: u64) -> bool {
        self.state.lock().seen.is_new(signature)
    }

    /// Accounts for a message from this process. Returns whether the reader has more to do with it.
    pub(super) fn note_received(&self, from: Holder, is_request: bool, note: Option<&Note>) -> Result<bool> {
        let mut state = self.state.lock();
        if self.holder() != from {
            return Ok(false);
        }
        state.library = if note.is_some() { Library::Own } else { Library::Stock };
        match note {
            Some(Note::Hello) => {
                // On a dealer in return, the peer will hear of this node's leave.
                if !self.context.is_closing.load(SeqCst) {
                    self.dial(&mut state).map_err(|cause| Error::system("dial it", cause))?;
                }
                return Ok(false);
            }
            Some(Note::Fence) if !is_request => {
                state.fences = state.fences.saturating_sub(1);
                return Ok(false);
            }
            Some(Note::Goodbye { .. } | Note::Farewell) => {}
            _ => state.unanswered -= i64::from(!is_request),
        }
        Ok(true)
    }

    pub fn status(&self) -> LinkStatus {
        let is_closing = self.context.is_closing.load(SeqCst);
        let state = self.state.lock();
        let (is_live, has_backlog) = (!state.has_ended, state.backlog() > 0);
        // A peer of this library answers the goodbye. To any other, it need only be written.
        let awaits_goodbye =
            (state.is_up() || !state.has_been_up) && (state.library == Library::Own || has_backlog);
        // A stock peer answers no fence, but must at least have been sent everything. A dead one may yet be replaced.
        let has_unsent = state.unanswered > 0 && (has_backlog || !state.has_been_up || state.has_ended);
        LinkStatus {
            peer: self.id,
            is_settled: state.has_been_up || state.has_ended,
            is_connected: is_live && state.dealer.is_some() && (!is_closing || awaits_goodbye),
            has_backlog: is_live && has_backlog && state.endpoint.is_some(),
            // libzmq does not tell when it has written a small message.
            may_be_sending: is_live && (has_backlog || state.unanswered > 0),
            owes_fence: state.fences > 0 || state.needs_fences || has_unsent,
            dropped_requests: 0,
            is_in_use: false,
        }
    }

    /// Changes whenever a message is queued, written or received.
    pub fn movement(&self) -> u64 {
        let counted = 2 * self.peer.sent.messages() + self.peer.received.messages();
        counted.wrapping_sub(self.state.lock().backlog() as u64)
    }

    /// A stock scheduler always has a link, which counts only once it has carried a command.
    pub fn carries_data(&self) -> bool {
        self.state.lock().has_been_up && (self.id != NodeId::SCHEDULER || self.peer.sent.messages() > 0)
    }

    pub fn info(&self, roster: &Roster) -> Option<LinkInfo> {
        if !self.carries_data() {
            return None;
        }
        let (peer_host, peer_pid) = roster.host_and_pid(self.id);
        let state = self.state.lock();
        Some(LinkInfo {
            peer: self.id,
            peer_host,
            peer_pid,
            route: Route::Zmq,
            flows: 1,
            interface: None,
            devices: Vec::new(),
            rated_mbps: None,
            bytes_sent: self.peer.sent.bytes(),
            bytes_received: self.peer.received.bytes(),
            requests_sent: self.peer.sent.requests(),
            requests_received: self.peer.received.requests(),
            backlog: state.backlog() as u64,
            reconnections: self.peer.reconnections.load(Relaxed),
            is_broken: !state.is_up(),
        })
    }

    /// Where the messages to the peer are, for a report about a stall.
    pub fn whereabouts(&self) -> String {
        let state = self.state.lock();
        let route = if state.library == Library::Stock { "zmq, to a stock node" } else { "zmq" };
        if !state.is_up() {
            let endpoint = state.endpoint.as_deref().unwrap_or("its address");
            format!("There is no connection to {endpoint} ({route}), so check whether it runs")
        } else if state.backlog() > 0 {
            format!("It has not yet taken all that was sent ({route}), so check the link and whether it runs")
        } else if state.has_reconnected {
            format!("Its connection ({route}) has broken once, and this protocol sends nothing again")
        } else {
            format!("Everything has been given to ZeroMQ ({route})")
        }
    }
}
