//! The end of the TCP connection beside a link's rails. It shows the peer's death, and carries the goodbye, since a link
//! must halt its queue pairs before it can let go of what the peer may be reading.

use std::io::{self, ErrorKind, IoSliceMut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::sync::Mutex;
use crate::base::sys::sockets::read_some;
use crate::transport::{End, LinkSocket};
use crate::wire::frame::Frame;

/// More than an acknowledgement and the longest goodbye.
const LAST_WORDS_BYTES: usize = 8 << 10;

enum Ending {
    /// With the length of the stream, which is read to its end first.
    Goodbye(u64, End),
    Break(ErrorKind, String),
}

#[derive(Default)]
pub(super) struct Farewell {
    words: Mutex<Vec<u8>>,
    ending: OnceLock<Ending>,
    has_spoken: AtomicBool,
}

fn ending_of(words: &[u8], cause: &io::Error) -> Ending {
    if let Ok(Some((Frame::Acknowledgement { received: total, .. }, len))) = Frame::decode(words)
        && let Ok(Some((Frame::Goodbye { failure }, _))) = Frame::decode(&words[len..])
    {
        return failure
            .map_or(Ending::Goodbye(total, End::Left), |cause| Ending::Goodbye(0, End::Failed(cause)));
    }
    Ending::Break(cause.kind(), cause.to_string())
}

impl Farewell {
    /// Reads what the socket has.
    pub fn listen(&self, socket: &LinkSocket) {
        let (mut words, mut bytes) = (self.words.lock(), [0; 1024]);
        while !self.has_ended() {
            match socket.with(|socket| read_some(socket, &mut [IoSliceMut::new(&mut bytes)])) {
                Some(Ok(read @ 1..)) if words.len() < LAST_WORDS_BYTES => words.extend(&bytes[..read]),
                Some(Err(cause)) => _ = self.ending.set(ending_of(&words, &cause)),
                _ => break,
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    /// The error for a reader that has had so many bytes of the stream, if that is all.
    pub fn error(&self, received: u64) -> Option<io::Error> {
        match self.ending.get()? {
            Ending::Goodbye(total, end) => (received >= *total).then(|| io::Error::other(end.clone())),
            Ending::Break(kind, text) => Some(io::Error::new(*kind, text.clone())),
        }
    }

    /// The peer first reads the `confirmed` bytes of the stream.
    pub fn say(&self, socket: &LinkSocket, confirmed: u64, goodbye: &Frame) {
        if !self.has_spoken.swap(true, Relaxed) {
            let mut words = Vec::new();
            Frame::Acknowledgement { received: confirmed, asks: false }.encode(&mut words);
            goodbye.encode(&mut words);
            // The socket is empty, and a broken one has no listener.
            socket.with(|socket| socket.send_with_flags(&words, libc::MSG_NOSIGNAL));
        }
    }
}
