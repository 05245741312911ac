//! The thread that reads every message, gives data to the sink, and the rest to the control thread.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::link::Link;
use super::resend::signature;
use super::table::{LinkTable, PATIENCE_ON_FAILURE};
use crate::backend::{Event, Sink, check_size};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sys::wait_readable;
use crate::message::Message;
use crate::transport::End;
use crate::wire::control::Holder;
use crate::wire::frame::{Envelope, KEYS};
use crate::zmq::arrivals::{Arrival, Arrivals};
use crate::zmq::codec::{self, Control, Extension, Header, Note};
use crate::zmq::socket::{Frame, Socket};
use crate::zmq::translate::meta_of;

/// How many messages are read from one socket, before the others get their turn.
const TURN: usize = 256;

/// Reads an identity as ps-lite does: "ps" and digits.
fn sender_of(identity: &[u8]) -> Option<NodeId> {
    let digits = identity.strip_prefix(b"ps").filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    NodeId::from_number(str::from_utf8(digits).ok()?.parse().ok()?)
}

pub(in crate::zmq) struct Reader<'a, S> {
    links: &'a LinkTable,
    sink: &'a S,
    arrivals: &'a Arrivals,
    /// Messages that have come before this node has heard of their senders.
    early: VecDeque<Vec<Frame>>,
}

impl<'a, S: Sink> Reader<'a, S> {
    pub fn new(links: &'a LinkTable, sink: &'a S, arrivals: &'a Arrivals) -> Self {
        Self { links, sink, arrivals, early: VecDeque::new() }
    }

    /// Reads the node's listening socket and its dealers, until the links are stopped.
    pub fn run(mut self, mut socket: Socket) {
        let (links, context) = (self.links, &self.links.context);
        let (mut frames, mut readable) = (Vec::new(), Vec::new());
        while !links.is_stopping() {
            let has_more = self.take_turn(&mut frames, |frames| socket.receive(frames));
            readable.retain(|&id| self.take_turn(&mut frames, |frames| links.link(id).receive(frames)));
            let limit = if has_more || !readable.is_empty() { Some(Duration::ZERO) } else { None };
            let [_, has_inputs, is_rung] =
                wait_readable([socket.as_fd(), context.inputs.as_fd(), context.doorbell.as_fd()], limit);
            if has_inputs {
                readable.extend(
                    context.inputs.ready().filter_map(|ready| NodeId::from_number(ready.token as i32)),
                );
            }
            if is_rung {
                context.doorbell.silence();
                readable.extend(
                    links.iter().filter(|link| link.has_input.swap(false, SeqCst)).map(|link| link.id),
                );
                for mut frames in std::mem::take(&mut self.early) {
                    self.sort(&mut frames);
                }
            }
            readable.sort_unstable();
            readable.dedup();
        }
    }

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
        }
        true
    }

    /// Passes a message on, keeps it for later or drops it. Both kinds of socket give the sender's identity first.
    fn sort(&mut self, frames: &mut Vec<Frame>) {
        let (links, arrivals, node) = (self.links, self.arrivals, &self.links.context.node);
        let [identity, first, arrays @ ..] = &frames[..] else {
            return arrivals.complain(None, "it has no header");
        };
        let (sender, wire) = (sender_of(identity.bytes()), links.context.sockets.wire);
        let to_control_thread =
            |header, wire| arrivals.push(Arrival { identity: identity.bytes().into(), sender, header, wire });
        let (header, body) = match codec::decode(wire, first.bytes()) {
            Ok(decoded) => decoded,
            Err(fault) => {
                return match codec::other_for(wire, first.bytes()) {
                    Some((other, header)) => to_control_thread(header, other),
                    None => arrivals.complain(sender, format_args!("it is malformed: {fault}")),
                };
            }
        };
        let (from, to, note) = match &header.extension {
            Some(Extension::Peer { from, to, note }) => (*from, *to, Some(note)),
            Some(_) => return to_control_thread(header, wire),
            None => (0, 0, None),
        };
        let is_control = note.is_none() && header.control.is_some();
        let (Some(id), Some(placement)) = (sender, links.placement()) else {
            return match sender {
                _ if is_control => to_control_thread(header, wire),
                Some(_) => self.early.push_back(std::mem::take(frames)),
                None => arrivals.complain(None, "only a node of the job may send data"),
            };
        };
        if (1..placement.me.incarnation).contains(&to) {
            return;
        }
        if arrays.len() > 3 {
            return arrivals.complain(sender, "it has more than 3 arrays");
        }
        if placement.roster.slot(id).is_none()
            || id == placement.me.id
            || from > 1 && !placement.roster.policy.recovers
        {
            return arrivals.complain(sender, "this job has no such peer");
        }
        // The news may have come since the doorbell last rang, and then nothing may overtake the messages that waited for it.
        let waits = |early: &Vec<Frame>| early[0].bytes() == identity.bytes();
        let (link, peer) = (links.link(id), node.peers.holder(id));
        if !is_control && (from > peer.incarnation || self.early.iter().any(waits)) {
            return self.early.push_back(std::mem::take(frames));
        }
        if (1..peer.incarnation).contains(&from)
            || note.is_none() && self.is_repeated(link, &header, placement.me.id)
        {
            return;
        }
        if is_control {
            return to_control_thread(header, wire);
        }
        let taken = link.note_received(peer, header.request, note).and_then(|has_more| match note {
            _ if !has_more => Ok(()),
            Some(Note::Goodbye { failure }) => self.see_off(link, peer, failure.clone()),
            Some(Note::Farewell) => {
                link.end(peer, None);
                Ok(())
            }
            _ => self.deliver(peer, &header, note, &body, arrays),
        });
        if let Err(error) = taken {
            node.events.push(Event::LinkEnded(peer, End::refusal(error)));
        }
    }

    /// Under `PS_RESEND`: acknowledges a stock node's message, and says whether it has come before.
    fn is_repeated(&self, link: &Link, header: &Header, me: NodeId) -> bool {
        let context = &self.links.context;
        if context.node.config.resend_after.is_none() || matches!(header.control, Some(Control::Ack(_))) {
            return false;
        }
        let signature = signature(header, link.id, me);
        // Without the acknowledgement, the message comes again.
        let _ = link.send_control(&context.sockets.control(Control::Ack(signature), None));
        !link.is_new(signature)
    }

    fn deliver(
        &self,
        from: Holder,
        header: &Header,
        note: Option<&Note>,
        body: &[u8],
        arrays: &[Frame],
    ) -> Result<()> {
        let node = &self.links.context.node;
        let mut meta = meta_of(header, note, arrays.len());
        meta.incarnation = from.incarnation;
        if meta.fence {
            meta.priority = i32::MIN;
        }
        let array = |index: usize| arrays.get(index).map_or(&[][..], Frame::bytes);
        let sections = [array(0), array(1), array(2), body];
        let envelope = Envelope { meta, sizes: sections.map(|bytes| bytes.len() as u64) };
        check_size(envelope.total(), node.config.max_message_bytes)?;
        // Only this thread counts what is received, so it needs no lock.
        self.links.link(from.id).peer.received.count(&meta, envelope.total(), envelope.sizes[KEYS]);
        let output = self.sink.output_buffer(from.id, &envelope);
        self.sink.deliver(Message::received(&node.memory, from.id, meta, sections, output)?);
        Ok(())
    }

    /// Answers a peer's goodbye, and ends its link.
    fn see_off(&self, link: &Link, peer: Holder, failure: Option<String>) -> Result<()> {
        link.send_control(&self.links.context.note_header(peer, Note::Farewell))?;
        link.end(peer, failure.as_ref().map(|_| PATIENCE_ON_FAILURE));
        self.sink.link_ended(peer, failure.map_or(End::Left, End::Failed));
        Ok(())
    }
}
