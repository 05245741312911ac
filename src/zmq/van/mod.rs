//! Requests and replies between peers. The wire has no credits, pieces or receipts: libzmq queues whole messages.

mod ballast;
mod meter;
mod reader;
mod report;
mod resend;
mod sending;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use self::meter::Meter;
use self::resend::Seen;
use super::codec::{Extension, Header, Note};
use super::line::{Line, Switchboard};
use super::socket::Frame;
use super::translate::entry_of;
use crate::backend::{Backend, Pressure, Sink, Urgency};
use crate::base::config::{Config, Role, ZmqWire};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sync::{Mutex, MutexGuard, wait_until};
use crate::base::sys::{Doorbell, Poller};
use crate::customer::{Event, Router};
use crate::diag::trace::Step;
use crate::message::{NodeMemory, Payload};
use crate::transport::End;
use crate::wire::control::{Holder, Incarnation, Roster, Slot};
use crate::wire::frame::{BODY, Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

pub(super) use reader::{Arrival, Inbox};

/// For the news of a failure to get out. The job's requests end only once libzmq has let go of their memory.
const PATIENCE_ON_FAILURE: Duration = Duration::from_millis(200);

/// Which library a peer runs. A stock scheduler does not say, so it may show only in the peer's first message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Make {
    #[default]
    Unknown,
    Stock,
    Own,
}

/// What concerns one process of a rank.
#[derive(Default)]
struct Link {
    /// `None` while the rank has no process.
    endpoint: Option<String>,
    line: Option<Line>,
    /// For the process that is yet to come.
    waiting: VecDeque<Vec<Frame>>,
    make: Make,
    has_been_up: bool,
    has_ended: bool,
    reconnections: u64,
    unanswered: i64,
    requested: BTreeSet<Stream>,
    fences: usize,
    /// Whether `Finalize` has found it without a process, whose make decides whether it gets fences.
    needs_fences: bool,
    /// Shared with each loan that libzmq has.
    tickets: Arc<()>,
    seen: Seen,
}

impl Link {
    fn is_up(&self) -> bool {
        self.line.as_ref().is_some_and(|line| line.is_up)
    }

    fn backlog(&self) -> usize {
        self.waiting.len() + Arc::strong_count(&self.tickets) - 1
    }
}

#[derive(Default)]
struct Traffic {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    fn count(&self, bytes: usize) {
        self.messages.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

struct Peer {
    /// No frame is dropped under this lock, since that may run a program's deleter.
    link: Mutex<Link>,
    incarnation: AtomicU32,
    /// Whether a sender has found a message on the line, and so has taken the reader's signal.
    has_input: AtomicBool,
    sent: Traffic,
    received: Traffic,
    meter: Meter,
}

/// What has become of a line.
pub(super) enum Change {
    Up { is_again: bool },
    Down,
}

pub(super) struct Van {
    board: Arc<Switchboard>,
    memory: NodeMemory,
    config: Config,
    /// By node id.
    peers: Box<[Peer]>,
    /// What the messages that libzmq has yet to write keep alive.
    queued_bytes: Arc<AtomicU64>,
    /// This node's id, and its incarnation or 0 under a stock scheduler.
    own: std::sync::OnceLock<Holder>,
    /// What the reader waits for.
    inputs: Poller,
    bell: Doorbell,
    is_closing: AtomicBool,
    is_stopping: AtomicBool,
}

impl Van {
    pub fn new(board: Arc<Switchboard>, memory: NodeMemory, config: &Config) -> io::Result<Self> {
        let ids = NodeId::new(Role::Worker, config.num_workers.max(config.num_servers)).index();
        let queued_bytes = Arc::<AtomicU64>::default();
        let peer = |_| Peer {
            link: Mutex::default(),
            incarnation: 1.into(),
            has_input: false.into(),
            sent: Traffic::default(),
            received: Traffic::default(),
            meter: Meter::new(queued_bytes.clone()),
        };
        Ok(Self {
            board,
            memory,
            config: config.clone(),
            peers: (0..ids).map(peer).collect(),
            queued_bytes,
            own: Default::default(),
            inputs: Poller::new()?,
            bell: Doorbell::new()?,
            is_closing: false.into(),
            is_stopping: false.into(),
        })
    }

    /// The id is in the roster.
    fn link(&self, id: NodeId) -> MutexGuard<'_, Link> {
        self.peers[id.index()].link.lock()
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> {
        (0..self.peers.len() as i32).filter_map(NodeId::from_number)
    }

    fn peers_where(&self, matches: impl Fn(&Link) -> bool) -> Vec<NodeId> {
        self.ids()
            .filter(|&id| Some(self.link(id)).is_some_and(|link| !link.has_ended && matches(&link)))
            .collect()
    }

    /// A stock server of BytePS answers a worker on the connection that the request came by.
    fn reads_lines(&self) -> bool {
        self.board.wire != ZmqWire::Dmlc && self.config.role == Role::Worker
    }

    pub fn take_place(&self, own: Holder) {
        self.own.get_or_init(|| own);
    }

    pub fn wake_reader(&self) {
        self.bell.ring();
    }

    pub fn make_of(&self, id: NodeId) -> Make {
        self.link(id).make
    }

    /// Learns where a rank's process is, if it has one, and sends what has waited for it.
    pub fn locate(&self, slot: &Slot, make: Make) -> io::Result<()> {
        let (id, entry) = (slot.owner, entry_of(slot, &self.config));
        let mut link = self.link(id);
        if slot.is_dead || link.endpoint.is_some() {
            return Ok(());
        }
        link.endpoint = Some(self.board.endpoint(&entry.host, entry.port));
        if make != Make::Unknown {
            link.make = make;
        }
        if !link.waiting.is_empty() {
            self.dial(id, &mut link)?;
        }
        if link.needs_fences {
            drop(link);
            self.fence(id).map_err(io::Error::other)?;
            self.link(id).needs_fences = false;
        }
        Ok(())
    }

    /// Has a peer of this library say when it has handled every request so far.
    fn fence(&self, id: NodeId) -> Result<()> {
        let mut link = self.link(id);
        link.needs_fences |= link.endpoint.is_none();
        let streams = if link.make == Make::Own { link.requested.clone() } else { BTreeSet::new() };
        drop(link);
        streams.into_iter().try_for_each(|stream| {
            let meta = Meta { stream, request: true, fence: true, ..Meta::default() };
            self.send_message(id, meta, Payload::EMPTY)
        })
    }

    pub fn connect(&self, id: NodeId) -> io::Result<()> {
        self.dial(id, &mut self.link(id))
    }

    fn dial(&self, id: NodeId, link: &mut Link) -> io::Result<()> {
        let (Some(endpoint), Some(own), None) = (&link.endpoint, self.own.get(), &link.line) else {
            return Ok(());
        };
        if link.has_ended {
            return Ok(());
        }
        let line = link.line.insert(self.board.dial(
            endpoint,
            &format!("ps{}", own.id.number()),
            id.index() as u64,
        )?);
        if self.reads_lines() {
            self.inputs.add(line.dealer.as_fd(), id.index() as u64)?;
        }
        if link.make != Make::Stock {
            line.send(&self.aside(self.holder(id), Note::Hello));
        }
        // Once sent, they are empty.
        link.waiting.iter_mut().try_for_each(|frames| line.dealer.send(frames))?;
        link.waiting.clear();
        self.pass_on_input(id, line);
        Ok(())
    }

    fn pass_on_input(&self, id: NodeId, line: &mut Line) {
        if self.reads_lines()
            && line.dealer.has_input()
            && !self.peers[id.index()].has_input.swap(true, SeqCst)
        {
            self.bell.ring();
        }
    }

    /// The process that has this rank, or is to have it.
    fn holder(&self, id: NodeId) -> Holder {
        Holder { id, incarnation: self.incarnation(id) }
    }

    fn extension(&self, to: Holder, note: Note) -> Extension {
        let from = self.own.get().map_or(0, |own| own.incarnation);
        Extension::Peer { from, to: if from == 0 { 0 } else { to.incarnation }, note }
    }

    fn aside(&self, to: Holder, note: Note) -> Header {
        self.board.aside(self.extension(to, note))
    }

    /// Takes in what has become of the line with this token.
    pub fn next_change(&self, id: NodeId) -> Option<Change> {
        let mut link = self.link(id);
        loop {
            let was_up = link.is_up();
            link.line.as_mut()?.advance().then_some(())?;
            match (was_up, link.is_up()) {
                (true, false) => return Some(Change::Down),
                (false, true) => {
                    let is_again = std::mem::replace(&mut link.has_been_up, true);
                    link.reconnections += u64::from(is_again);
                    return Some(Change::Up { is_again });
                }
                _ => {}
            }
        }
    }

    pub fn is_settled(&self, id: NodeId) -> bool {
        Some(self.link(id)).is_some_and(|link| link.has_been_up || link.has_ended)
    }

    /// Whether a line has been dialled, and has no connection.
    pub fn is_down(&self, id: NodeId) -> bool {
        self.link(id).line.as_ref().is_some_and(|line| !line.is_up)
    }

    pub fn endpoint_of(&self, id: NodeId) -> String {
        self.link(id).endpoint.clone().unwrap_or_default()
    }

    /// Leaves `next` in its place, if there is one. What is still queued goes on for up to `linger`.
    fn hang_up(&self, id: NodeId, linger: Option<Duration>, next: impl FnOnce(&Link) -> Option<Link>) {
        let mut link = self.link(id);
        let Some(next) = next(&link) else { return };
        let mut old = std::mem::replace(&mut *link, next);
        if let Some(line) = &mut old.line {
            self.inputs.remove(line.dealer.as_fd());
            line.linger = linger.unwrap_or(line.linger);
        }
        drop(link);
    }

    /// Ends the link, unless it is a replacement's by now.
    fn end(&self, peer: Holder, linger: Option<Duration>) {
        self.hang_up(peer.id, linger, |&Link { make, unanswered, .. }| {
            (self.holder(peer.id) == peer).then(|| Link {
                has_ended: true,
                make,
                unanswered,
                ..Link::default()
            })
        });
    }

    /// Ends the link to a peer that has left.
    pub fn forget(&self, router: &Router, id: NodeId) {
        self.end(self.holder(id), None);
        router.link_ended(self.holder(id), End::Left);
    }

    pub fn close(&self) {
        self.ids().for_each(|id| self.end(self.holder(id), None));
    }
}

impl Backend<Router> for Van {
    fn send(&self, from: &Router, to: NodeId, meta: Meta, payload: Payload<'_>, _: Urgency) -> Result<()> {
        if meta.error && self.make_of(to) == Make::Stock {
            // A stock node would take a rejection for success.
            let reason = String::from_utf8_lossy(payload.content().host[BODY]).into_owned();
            from.notify(Event::Fail(format!(
                "it rejected a request of {to}, a stock node that cannot be told so: {reason}"
            )));
            return Ok(());
        }
        from.trace().inspect(|trace| trace.note(Step::Sent, to, &meta));
        self.send_message(to, meta, payload)
    }

    fn incarnation(&self, id: NodeId) -> Incarnation {
        self.peers.get(id.index()).map_or(1, |peer| peer.incarnation.load(Acquire))
    }

    fn renew(&self, _: &Router, Holder { id, incarnation }: Holder) {
        if self.incarnation(id) < incarnation {
            self.hang_up(id, Some(Duration::ZERO), |_| {
                self.peers[id.index()].incarnation.store(incarnation, Release);
                Some(Link::default())
            });
            self.wake_reader();
        }
    }

    fn queued_bytes(&self) -> u64 {
        self.queued_bytes.load(Relaxed)
    }

    fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.peers.iter().fold((0, 0), |sums, peer| peer.meter.backlog().add_around(priority, sums))
    }

    fn pressure(&self, peer: NodeId, _: &Meta) -> Option<Pressure> {
        Some(self.peers.get(peer.index())?.meter.backlog().pressure())
    }

    fn close_stream(&self, stream: Stream) {
        for id in self.ids() {
            // Without credit, only a fence shows that its unanswered requests have been handled.
            let mut link = self.link(id);
            if link.unanswered <= 0 {
                link.requested.remove(&stream);
            }
        }
    }

    fn send_fences(&self, _: &Router) -> Result<()> {
        self.peers_where(|link| link.unanswered != 0).into_iter().try_for_each(|id| self.fence(id))
    }

    /// A stock peer answers no fence, but must at least have been sent everything. A dead one may yet be replaced.
    fn peers_owing_fences(&self) -> Vec<NodeId> {
        let is_unsent = |link: &Link| link.backlog() > 0 || !link.has_been_up || link.has_ended;
        let owes =
            |link: &Link| link.fences > 0 || link.needs_fences || link.unanswered > 0 && is_unsent(link);
        self.ids().filter(|&id| owes(&self.link(id))).collect()
    }

    /// libzmq does not tell when it has written a small message.
    fn may_be_sending(&self) -> bool {
        !self.peers_where(|link| link.backlog() > 0 || link.unanswered > 0).is_empty()
    }

    fn peers_with_backlog(&self) -> Vec<NodeId> {
        self.peers_where(|link| link.backlog() > 0 && link.endpoint.is_some())
    }

    /// After the goodbye: those of this library that have not answered it, and those to which it is not yet written.
    fn connected_peers(&self) -> Vec<NodeId> {
        let is_closing = self.is_closing.load(SeqCst);
        self.peers_where(|link| {
            let is_there = link.is_up() || !link.has_been_up;
            link.line.is_some() && (!is_closing || is_there && (link.make == Make::Own || link.backlog() > 0))
        })
    }

    fn say_goodbye(&self, _: &Router, failure: Option<&str>) {
        if !self.is_closing.swap(true, SeqCst) {
            self.peers_where(|link| link.line.is_some())
                .into_iter()
                .for_each(|id| self.send_goodbye(id, failure));
        }
        if failure.is_some() {
            // The process may end next, and libzmq writes in the background.
            wait_until(Some(PATIENCE_ON_FAILURE), || self.connected_peers().is_empty());
        }
        let is_over = |link: &Link| failure.is_some() || link.line.is_none();
        self.peers_where(is_over).into_iter().for_each(|id| self.end(self.holder(id), Some(Duration::ZERO)));
    }

    fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake_reader();
    }

    fn movement(&self) -> u64 {
        let backlog: usize = self.ids().map(|id| self.link(id).backlog()).sum();
        let Statistics { messages_sent, messages_received, .. } = self.statistics();
        (2 * messages_sent + messages_received).wrapping_sub(backlog as u64)
    }

    fn messages_sent(&self) -> u64 {
        self.peers.iter().map(|peer| peer.sent.messages.load(Relaxed)).sum()
    }

    fn statistics(&self) -> Statistics {
        self.totals()
    }

    fn links(&self, roster: &Roster) -> Vec<LinkInfo> {
        self.ids().filter_map(|id| self.describe_link(id, roster)).collect()
    }

    fn summary(&self) -> String {
        self.describe_all()
    }

    fn whereabouts(&self, peer: NodeId) -> String {
        self.describe_queue(peer)
    }
}
