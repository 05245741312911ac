//! From a message to libzmq's frames. Small arrays are copied, and large ones are lent.

use std::io;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::meter::Charge;
use crate::base::config::ZmqWire;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::message::{Lent, NodeMemory, Payload, SMALL_BYTES};
use crate::wire::frame::BODY;
use crate::zmq::codec::{self, Header};
use crate::zmq::socket::{Frame, SharedMessage};

/// A header, and up to three arrays.
pub(super) type Frames = ArrayVec<Frame, 4>;

pub(super) fn unsent(peer: NodeId) -> impl Fn(io::Error) -> Error {
    move |cause| Error::system(format_args!("send to {peer} over ZeroMQ"), cause)
}

/// Makes the frames of the messages to one peer.
pub(super) struct Framer<'a> {
    pub memory: &'a NodeMemory,
    pub wire: ZmqWire,
    pub to: NodeId,
    /// libzmq holds a clone for each message that it has been lent.
    pub counter: Arc<()>,
}

/// Drop it outside the link's lock: it holds the message, so that no frame under the lock runs the program's deleter.
pub(super) struct Outgoing {
    pub frames: Frames,
    _message: Option<Arc<SharedMessage>>,
}

impl Framer<'_> {
    /// The header's frame keeps `charge` until libzmq has written it.
    pub fn data(self, header: &Header, payload: Payload<'_>, charge: Option<Charge>) -> Result<Outgoing> {
        let lent = match payload {
            on_gpu if on_gpu.content().gpu.is_some() => Lent::copy_of(self.memory, on_gpu.content())?,
            Payload::Borrowed(content) if content.sizes().iter().all(|&size| size <= SMALL_BYTES) => {
                return Ok(Outgoing {
                    frames: self.frames(header, content.host, None, charge)?,
                    _message: None,
                });
            }
            payload => payload.into_lent(self.memory)?,
        };
        let message = Arc::new(SharedMessage { lent, _counter: self.counter.clone() });
        let frames = self.frames(header, message.lent.content().host, Some(&message), charge)?;
        Ok(Outgoing { frames, _message: Some(message) })
    }

    fn frames(
        &self,
        header: &Header,
        sections: [&[u8]; 4],
        message: Option<&Arc<SharedMessage>>,
        charge: Option<Charge>,
    ) -> Result<Frames> {
        let header_bytes = codec::encode(self.wire, header, sections[BODY]);
        let first = match charge {
            Some(charge) => {
                let lent = Lent::owning(&self.memory.pool, (header_bytes, charge), |(bytes, _)| {
                    [&bytes[..], &[], &[], &[]].into()
                })?;
                Frame::lending(&Arc::new(SharedMessage { lent, _counter: Arc::default() }), 0)
            }
            None => Frame::copy_of(&header_bytes),
        };
        let mut frames = Frames::new();
        frames.push(first.map_err(unsent(self.to))?);
        for (index, bytes) in sections.into_iter().enumerate().take(header.types.len()) {
            let frame = match message {
                Some(message) if bytes.len() > SMALL_BYTES => Frame::lending(message, index),
                _ => Frame::copy_of(bytes),
            };
            frames.push(frame.map_err(unsent(self.to))?);
        }
        Ok(frames)
    }

    /// A message without arrays that is lent all the same, so that the counter shows when libzmq has written it and all
    /// before it.
    pub fn counted(self, header: &Header) -> Result<Outgoing> {
        let bytes = codec::encode(self.wire, header, &[]);
        let lent = Lent::copy_of(self.memory, [&bytes[..], &[], &[], &[]].into())?;
        let message = Arc::new(SharedMessage { lent, _counter: self.counter });
        let frame = Frame::lending(&message, 0).map_err(unsent(self.to))?;
        Ok(Outgoing { frames: Frames::from_iter([frame]), _message: Some(message) })
    }
}
