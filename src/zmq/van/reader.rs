//! The thread that reads every message, gives data to the apps, and the rest to the control thread.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::ballast::Ballast;
use super::resend::signature;
use super::{Make, PATIENCE_ON_FAILURE, Van};
use crate::backend::{Backend, Sink};
use crate::base::config::ZmqWire;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::{Doorbell, wait_readable};
use crate::customer::{Event, JobView, Router};
use crate::diag::log::Throttle;
use crate::message::Message;
use crate::transport::End;
use crate::wire::control::Holder;
use crate::wire::frame::Envelope;
use crate::zmq::codec::{Control, Extension, Header, Note};
use crate::zmq::socket::{Frame, Socket};
use crate::zmq::translate::meta_of;

/// Messages from one socket, before the others get their turn.
const TURN: usize = 256;

/// A message for the control thread.
pub(in crate::zmq) struct Arrival {
    /// The identity of its connection.
    pub caller: Vec<u8>,
    pub sender: Option<NodeId>,
    pub header: Header,
    /// Its encoding, which may be another than this node's.
    pub wire: ZmqWire,
}

pub(in crate::zmq) struct Inbox {
    pub arrivals: Mutex<VecDeque<Arrival>>,
    pub bell: Doorbell,
    began: Instant,
    complaints: Mutex<Throttle>,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        let (arrivals, complaints) = Default::default();
        Ok(Self { arrivals, bell: Doorbell::new()?, began: Instant::now(), complaints })
    }

    fn add(&self, arrival: Arrival) {
        self.arrivals.lock().push_back(arrival);
        self.bell.ring();
    }

    /// `why` calls the message "it".
    pub fn complain(&self, router: &Router, sender: Option<NodeId>, why: impl Display) {
        let sender: &dyn Display = sender.as_ref().map_or(&"a node without a rank", |sender| sender);
        self.complaints.lock().warn(
            &router.log,
            self.began.elapsed(),
            format_args!("dropped a message from {sender}: {why}"),
        );
    }
}

/// As ps-lite reads it: "ps" and digits.
fn sender_of(identity: &[u8]) -> Option<NodeId> {
    let digits = identity.strip_prefix(b"ps").filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    NodeId::from_number(str::from_utf8(digits).ok()?.parse().ok()?)
}

struct Reader<'a> {
    van: &'a Van,
    router: &'a Router,
    inbox: &'a Inbox,
    /// Messages that have come before this node has heard of their senders.
    early: VecDeque<Vec<Frame>>,
    ballast: Ballast,
}

impl Van {
    /// Returns when the van is stopped.
    pub fn read(&self, mut socket: Socket, router: &Router, inbox: &Inbox) {
        let mut reader =
            Reader { van: self, router, inbox, early: VecDeque::new(), ballast: Ballast::default() };
        let (mut frames, mut lines) = (Vec::new(), Vec::new());
        while !self.is_stopping.load(SeqCst) {
            let has_more = reader.take_turn(&mut frames, |frames| socket.receive(frames));
            lines.retain(|&id| {
                reader.take_turn(&mut frames, |frames| {
                    // Not under the lock: libzmq frees them.
                    frames.clear();
                    self.link(id).line.as_mut().is_some_and(|line| line.dealer.receive(frames))
                })
            });
            let limit = (has_more || !lines.is_empty()).then_some(std::time::Duration::ZERO);
            let [_, has_lines, is_rung] =
                wait_readable([socket.as_fd(), self.inputs.as_fd(), self.bell.as_fd()], limit);
            if has_lines {
                lines.extend(self.inputs.ready().filter_map(|ready| NodeId::from_number(ready.token as i32)));
            }
            if is_rung {
                self.bell.silence();
                lines.extend(self.ids().filter(|id| self.peers[id.index()].has_input.swap(false, SeqCst)));
                std::mem::take(&mut reader.early).iter_mut().for_each(|frames| reader.sort(frames));
            }
            lines.sort_unstable();
            lines.dedup();
        }
    }
}

impl Reader<'_> {
    /// Returns whether there may be more.
    fn take_turn(
        &mut self,
        frames: &mut Vec<Frame>,
        mut receive: impl FnMut(&mut Vec<Frame>) -> bool,
    ) -> bool {
        for _ in 0..TURN {
            if !receive(frames) {
                return false;
            }
            self.sort(frames);
            self.ballast.sift(frames);
        }
        true
    }

    /// Both kinds of socket give the sender's identity first.
    fn sort(&mut self, frames: &mut Vec<Frame>) {
        let (van, router, inbox) = (self.van, self.router, self.inbox);
        let [caller, first, arrays @ ..] = &frames[..] else {
            return inbox.complain(router, None, "it has no header");
        };
        let (sender, wire) = (sender_of(caller.bytes()), van.board.wire);
        let arrive =
            |header, wire| inbox.add(Arrival { caller: caller.bytes().into(), sender, header, wire });
        let (header, body) = match crate::zmq::codec::decode(wire, first.bytes()) {
            Ok(decoded) => decoded,
            Err(fault) => {
                return match crate::zmq::codec::other_for(wire, first.bytes()) {
                    Some((other, header)) => arrive(header, other),
                    None => inbox.complain(router, sender, format_args!("it is malformed: {fault}")),
                };
            }
        };
        let (from, to, note) = match &header.extension {
            Some(Extension::Peer { from, to, note }) => (*from, *to, Some(note)),
            Some(_) => return arrive(header, wire),
            None => (0, 0, None),
        };
        let is_control = note.is_none() && header.control.is_some();
        let (Some(id), Some(job_view)) = (sender, router.job_view()) else {
            return match sender {
                _ if is_control => arrive(header, wire),
                Some(_) => self.early.push_back(std::mem::take(frames)),
                None => inbox.complain(router, None, "only a node of the job may send data"),
            };
        };
        if (1..van.incarnation(job_view.me)).contains(&to) {
            return;
        }
        if job_view.roster.slot(id).is_none()
            || id == job_view.me
            || from > 1 && !job_view.roster.recovers
            || arrays.len() > 3
        {
            let why =
                if arrays.len() > 3 { "it has more than 3 arrays" } else { "this job has no such peer" };
            return inbox.complain(router, sender, why);
        }
        // The news may have come since the bell was last heard, and then nothing may overtake those that waited for it.
        let waits = |early: &Vec<Frame>| early[0].bytes() == caller.bytes();
        let incarnation = van.incarnation(id);
        if !is_control && (from > incarnation || self.early.iter().any(waits)) {
            return self.early.push_back(std::mem::take(frames));
        }
        if (1..incarnation).contains(&from) || note.is_none() && self.is_repeated(&header, id, job_view.me) {
            return;
        }
        if is_control {
            return arrive(header, wire);
        }
        let peer = Holder { id, incarnation };
        if let Err(error) = self.hear_peer(job_view, peer, (&header, note), &body, arrays) {
            router.notify(Event::LinkEnded(
                peer,
                End::Lost(format!("its message cannot be received: {error}")),
            ));
        }
    }

    fn is_repeated(&self, header: &Header, from: NodeId, me: NodeId) -> bool {
        if self.van.config.resend_after.is_none() || matches!(header.control, Some(Control::Ack(_))) {
            return false;
        }
        let signature = signature(header, from, me);
        // Without it, the message comes again.
        let _ = self.van.send_control(from, &self.van.board.control(Control::Ack(signature), None));
        !self.van.link(from).seen.is_new(signature)
    }

    fn hear_peer(
        &self,
        job_view: &JobView,
        peer: Holder,
        (header, note): (&Header, Option<&Note>),
        body: &[u8],
        arrays: &[Frame],
    ) -> Result<()> {
        let (van, router) = (self.van, self.router);
        let mut link = van.link(peer.id);
        if van.holder(peer.id) != peer {
            return Ok(());
        }
        link.make = if note.is_some() { Make::Own } else { Make::Stock };
        match note {
            // A line in return, on which it will hear of this node's leave.
            Some(Note::Hello) if van.is_closing.load(SeqCst) => return Ok(()),
            Some(Note::Hello) => {
                return van.dial(peer.id, &mut link).map_err(|cause| crate::Error::system("dial it", cause));
            }
            Some(Note::Fence) if !header.request => {
                link.fences = link.fences.saturating_sub(1);
                return Ok(());
            }
            Some(Note::Goodbye { .. } | Note::Farewell) => {
                drop(link);
                return self.see_off(peer, note);
            }
            _ => link.unanswered -= i64::from(!header.request),
        }
        drop(link);

        let mut meta = meta_of(header, note, arrays.len());
        (meta.incarnation, meta.priority) =
            (peer.incarnation, if meta.fence { i32::MIN } else { meta.priority });
        let array = |index: usize| arrays.get(index).map_or(&[][..], Frame::bytes);
        let sections = [array(0), array(1), array(2), body];
        let envelope = Envelope { meta, sizes: sections.map(|bytes| bytes.len() as u64) };
        job_view.check_size(envelope.total())?;
        if !meta.fence {
            van.peers[peer.id.index()].received.count(envelope.total() as usize);
        }
        router.deliver(Message::received(
            &van.memory,
            peer.id,
            meta,
            sections,
            router.place(peer.id, &envelope),
        )?);
        Ok(())
    }

    fn see_off(&self, peer: Holder, note: Option<&Note>) -> Result<()> {
        let van = self.van;
        let Some(Note::Goodbye { failure }) = note else {
            van.end(peer, None);
            return Ok(());
        };
        van.send_control(peer.id, &van.aside(peer, Note::Farewell))?;
        van.end(peer, failure.as_ref().map(|_| PATIENCE_ON_FAILURE));
        self.router.link_ended(peer, failure.clone().map_or(End::Left, End::Failed));
        Ok(())
    }
}
