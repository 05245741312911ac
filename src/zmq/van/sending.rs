//! From a message to its frames, and onto a line.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrayvec::ArrayVec;

use super::{Link, Make, Van};
use crate::backend::{check_size, weight_of};
use crate::base::config::ZmqWire;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::message::{Lent, Payload, SMALL_BYTES};
use crate::wire::frame::{BODY, Meta};
use crate::zmq::codec::{Header, Note};
use crate::zmq::socket::{Frame, Loan};
use crate::zmq::translate::header_of;

/// ps-lite counts a frame's bytes in an `int`. This leaves room for the rest of the header.
const MAX_BODY_BYTES: usize = i32::MAX as usize - 1024;

fn unsent(peer: NodeId) -> impl Fn(io::Error) -> Error {
    move |cause| Error::system(format_args!("send to {peer} over ZeroMQ"), cause)
}

impl Van {
    fn check(&self, to: NodeId, make: Make, meta: &Meta, sizes: [usize; 4]) -> Result<()> {
        check_size(sizes.iter().sum::<usize>() as u64, self.config.max_message_bytes)?;
        let is_stock = make == Make::Stock;
        let problem = if sizes[BODY] > MAX_BODY_BYTES {
            "a command's body must be under 2 GiB"
        } else if is_stock && sizes.iter().any(|&size| size > i32::MAX as usize) {
            "a stock node takes no array of 2 GiB or more"
        } else if is_stock && meta.request && meta.push && meta.pull && self.board.wire != ZmqWire::Dmlc {
            "a stock node of BytePS knows no push-pull. Push, and then pull"
        } else {
            return Ok(());
        };
        Err(Error::misuse(format_args!("cannot send this to {to} over ZeroMQ: {problem}")))
    }

    pub(super) fn send_message(&self, to: NodeId, meta: Meta, payload: Payload<'_>) -> Result<()> {
        let sizes = payload.content().sizes();
        let link = self.link(to);
        let (peer, make, ticket) = (self.holder(to), link.make, link.tickets.clone());
        drop(link);
        self.check(to, make, &meta, sizes)?;
        let (mut header, note) = header_of(&meta, sizes);
        if meta.fence {
            header = Header {
                app: header.app,
                customer: header.customer,
                request: meta.request,
                ..self.aside(peer, Note::Fence)
            };
        } else if make != Make::Stock {
            header.extension = Some(self.extension(peer, note));
        }
        let charge = self.peers[to.index()].meter.count(meta.priority, weight_of(&payload));
        let (mut borrowed, mut loan) = (None, None);
        match payload {
            staged if staged.content().gpu.is_some() => {
                loan = Some(Lent::copy_of(&self.memory, staged.content())?)
            }
            Payload::Lent(lent) => loan = Some(lent),
            large if sizes.iter().any(|&size| size > SMALL_BYTES) => {
                loan = Some(large.into_lent(&self.memory)?)
            }
            Payload::Borrowed(content) => borrowed = Some(content),
        }
        // It outlives the lock below, so no frame there has its last count.
        let loan = loan.map(|lent| Arc::new(Loan { lent, _ticket: ticket }));
        let sections = borrowed.or(loan.as_ref().map(|loan| loan.lent.content())).expect("it is either").host;
        let mut frames = ArrayVec::<_, 4>::new();
        let header_bytes = crate::zmq::codec::encode(self.board.wire, &header, sections[BODY]);
        let first = match charge {
            Some(charge) => {
                let lent = Lent::owning(&self.memory.pool, (header_bytes, charge), |(bytes, _)| {
                    [&bytes[..], &[], &[], &[]].into()
                })?;
                Frame::lending(&Arc::new(Loan { lent, _ticket: Arc::default() }), 0)
            }
            None => Frame::copy_of(&header_bytes),
        };
        frames.push(first.map_err(unsent(to))?);
        for (index, bytes) in sections.into_iter().enumerate().take(header.types.len()) {
            let lent = loan.as_ref().filter(|_| bytes.len() > SMALL_BYTES);
            frames.push(
                lent.map_or_else(|| Frame::copy_of(bytes), |loan| Frame::lending(loan, index))
                    .map_err(unsent(to))?,
            );
        }

        let mut link = self.link(to);
        let is_stale = (1..peer.incarnation).contains(&meta.incarnation) || self.holder(to) != peer;
        if is_stale || link.has_ended || self.is_closing.load(SeqCst) {
            return Ok(());
        }
        if meta.fence {
            link.fences += usize::from(meta.request);
        } else {
            link.unanswered += i64::from(meta.request);
            link.requested.extend(meta.request.then_some(meta.stream));
            self.peers[to.index()].sent.count(sizes.iter().sum());
        }
        self.put(to, &mut link, frames).map_err(unsent(to))
    }

    fn put(&self, to: NodeId, link: &mut Link, mut frames: ArrayVec<Frame, 4>) -> io::Result<()> {
        self.dial(to, link)?;
        match &mut link.line {
            Some(line) => {
                line.dealer.send(&mut frames)?;
                self.pass_on_input(to, line);
            }
            None if link.has_ended => {}
            None => link.waiting.push_back(frames.into_iter().collect()),
        }
        Ok(())
    }

    /// For a message without arrays.
    pub fn send_control(&self, to: NodeId, header: &Header) -> Result<()> {
        let frame =
            Frame::copy_of(&crate::zmq::codec::encode(self.board.wire, header, &[])).map_err(unsent(to))?;
        self.put(to, &mut self.link(to), [frame].into_iter().collect()).map_err(unsent(to))
    }

    /// It is lent, so that the backlog shows when libzmq has written it and all before it.
    pub(super) fn send_goodbye(&self, to: NodeId, failure: Option<&str>) {
        let header = self.aside(self.holder(to), Note::Goodbye { failure: failure.map(Into::into) });
        let bytes = crate::zmq::codec::encode(self.board.wire, &header, &[]);
        let Ok(lent) = Lent::copy_of(&self.memory, [&bytes[..], &[], &[], &[]].into()) else { return };
        let loan = Arc::new(Loan { lent, _ticket: self.link(to).tickets.clone() });
        // Without it, the peer learns the same from the closed connection.
        let _ = Frame::lending(&loan, 0)
            .and_then(|frame| self.put(to, &mut self.link(to), [frame].into_iter().collect()));
    }
}
