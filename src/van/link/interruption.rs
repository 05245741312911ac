//! A link whose connection breaks and is made again, or whose peer is given up.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use socket2::Socket;

use super::{Link, Phase, Receiver};
use crate::backend::Sink;
use crate::base::sync::wait_until;
use crate::base::sys::Guarded;
use crate::transport::Break;
use crate::transport::pipe::Pipe;
use crate::transport::tcp::Connection;
use crate::van::Van;

impl Link {
    /// The latest connection of a TCP link.
    pub fn connection(&self) -> Option<Connection> {
        Some(*self.pipe()?.as_tcp()?.connection.lock())
    }

    /// Whether messages may still come from it.
    pub fn is_delivering(&self) -> bool {
        matches!(self.receiver.lock().phase, Phase::Greeting | Phase::Open)
    }

    fn close_socket(&self, van: &Van, _: &Receiver) {
        self.is_broken.store(true, SeqCst);
        van.unwatch(self);
        self.pipe().inspect(|pipe| pipe.socket().set(Vec::new()));
    }

    pub(super) fn interrupt(&self, van: &Van, sink: &impl Sink, receiver: &Receiver, cause: &io::Error) {
        let (Some(pipe), Some(Connection { number, is_dialled, local, peer, .. })) =
            (self.live_pipe().and_then(Pipe::as_tcp), self.connection())
        else {
            return;
        };
        let silence = pipe.silence();
        self.close_socket(van, receiver);
        let fault = pipe.fault.lock().take();
        let cause = fault.as_ref().unwrap_or(cause);
        let what = if cause.kind() == ErrorKind::UnexpectedEof { "closed".into() } else { cause.to_string() };
        let symptom = format!("TCP from {local} to {peer}: {what}");
        sink.link_broke(
            self.peer,
            Break { connection: number, address: is_dialled.then_some(peer), symptom, silence },
        );
    }

    /// Breaks a connection that is known to be useless, if the link's is older than `number`. Returns the bytes that
    /// the link has read, if it now waits for a new one.
    pub fn interrupt_before(&self, van: &Van, sink: &impl Sink, number: u64) -> Option<u64> {
        let receiver = self.receiver.lock();
        let is_going = matches!(receiver.phase, Phase::Greeting | Phase::Open);
        self.connection().filter(|connection| is_going && connection.number < number)?;
        self.interrupt(van, sink, &receiver, &io::Error::other("the peer has found it broken"));
        Some(self.bytes_read.load(Relaxed))
    }

    /// Goes on over a new connection, from the byte that the peer lacks.
    pub fn resume(
        &self,
        van: &Van,
        flows: Vec<Guarded<Socket>>,
        connection: Connection,
        received: u64,
    ) -> io::Result<()> {
        let receiver = self.receiver.lock();
        let is_waiting =
            matches!(receiver.phase, Phase::Greeting | Phase::Open) && self.is_broken.load(SeqCst);
        let pipe = self.pipe().and_then(Pipe::as_tcp).filter(|_| is_waiting);
        let pipe = pipe.ok_or_else(|| io::Error::other("the link needs no new connection"))?;
        self.sender.resume(received, || {
            pipe.reconnect(flows);
            van.start_watching(self, pipe).inspect_err(|_| pipe.socket().set(Vec::new()))
        })?;
        *pipe.connection.lock() = connection;
        self.reconnections.fetch_add(1, Relaxed);
        self.is_broken.store(false, SeqCst);
        Ok(())
    }

    /// Ends the link at once and without a word, and frees what it can. Afterwards nothing more is delivered.
    pub fn abort(&self, van: &Van, sink: &impl Sink) {
        let mut receiver = self.receiver.lock();
        self.close_socket(van, &receiver);
        if !matches!(receiver.phase, Phase::Ended) {
            receiver.phase = Phase::Ending(None);
        }
        self.wind_down(van, sink, receiver, None);
        // A thread that is fetching ends it when its one system call returns.
        wait_until(None, || matches!(self.receiver.lock().phase, Phase::Ended));
        self.sender.close(self.pipe(), None);
        self.receiver.lock().inbox.release();
        self.pipe().and_then(Pipe::in_memory).inspect(|pipe| pipe.release());
    }

    /// Takes over the totals of the link to this peer's predecessor.
    pub fn inherit(&self, old: &Self) {
        for (own, old) in [
            (&self.sent.messages, &old.sent.messages),
            (&self.sent.bytes, &old.sent.bytes),
            (&self.received.messages, &old.received.messages),
            (&self.received.bytes, &old.received.bytes),
            (&self.reconnections, &old.reconnections),
        ] {
            own.store(old.load(Relaxed), Relaxed);
        }
    }
}
