//! The connections that have yet to prove the job's token. Their table is made at the start, so whoever lacks the token
//! can make the node allocate nothing.

use std::fmt::Write as _;
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use arrayvec::ArrayString;
use borsh::BorshSerialize;
use socket2::Socket;

use super::denial::{Denial, GREETING_LIMIT};
use crate::base::config::{Nonce, Prover, Token};
use crate::base::sys::sockets::read_some;
use crate::base::sys::{Guarded, Poller, nonce};
use crate::wire::control::{Answer, Credential, refusal};
use crate::wire::packet::{self, Alien, SHORT_BYTES, ShortInput};

/// Handshakes have the poller's tokens from here on.
pub(super) const FIRST_HANDSHAKE: u64 = 1 << 61;

pub(super) struct Handshake {
    pub socket: Guarded<Socket>,
    pub origin: Option<SocketAddr>,
    since: Duration,
    input: ShortInput,
    /// The dialler's and this node's, once the dialler has knocked.
    nonces: Option<[Nonce; 2]>,
}

impl Handshake {
    pub fn new(socket: Guarded<Socket>, origin: Option<SocketAddr>, now: Duration) -> Self {
        Self { socket, origin, since: now, input: ShortInput::new(), nonces: None }
    }

    /// A new connection has room for the answer, and a broken one shows when it is read.
    fn say(&self, answer: &impl BorshSerialize) {
        let _ = self.socket.send_with_flags(&packet::encode_short(answer), libc::MSG_NOSIGNAL);
    }

    /// Tells the dialler why, unless it should just dial again.
    pub fn deny(self, denial: Denial) {
        let mut reason = ArrayString::<400>::new();
        if !matches!(denial, Denial::Crowded | Denial::Mute) && write!(reason, "{denial}").is_ok() {
            self.say(&refusal(&reason));
        }
    }

    fn read(&mut self) -> Result<Option<Credential>, Denial> {
        loop {
            let missing = packet::missing(&self.input, SHORT_BYTES).map_err(|alien| match alien {
                Alien::Length { .. } => Denial::LacksToken,
                alien => Denial::Alien(alien),
            })?;
            if missing == 0 {
                return packet::decode_credential(&self.input.take()).map(Some).ok_or(Denial::LacksToken);
            }
            let mut bytes = [0; SHORT_BYTES];
            let is_mid_greeting = !self.input.is_empty() || self.nonces.is_some();
            match read_some(&self.socket, &mut [IoSliceMut::new(&mut bytes[..missing])]) {
                Ok(0) => return Ok(None),
                Ok(read) => self.input.extend(bytes.into_iter().take(read)),
                Err(_) => return Err(Denial::HungUp { is_mid_greeting }),
            }
        }
    }

    /// Returns whether the dialler has proved the token.
    fn advance(&mut self, token: &Token) -> Result<bool, Denial> {
        match (self.read()?, self.nonces) {
            (None, _) => Ok(false),
            (Some(Credential::Knock(its)), None) => {
                let own = nonce().map_err(|_| Denial::Crowded)?;
                self.nonces = Some([its, own]);
                self.say(&Answer::Challenge(own));
                Ok(false)
            }
            (Some(Credential::Proof(proof)), Some(nonces))
                if token.accepts(Prover::Dialler, &nonces, &proof) =>
            {
                self.say(&Answer::Proof(token.prove(Prover::Listener, &nonces)));
                Ok(true)
            }
            _ => Err(Denial::WrongToken),
        }
    }
}

pub(super) struct PendingHandshakes {
    token: Token,
    slots: Box<[Option<Handshake>]>,
}

impl PendingHandshakes {
    /// There is room for every node of a job at once, and for some strangers.
    pub fn new(token: Token, nodes: u32) -> Self {
        Self { token, slots: (0..nodes.min(8192) + 128).map(|_| None).collect() }
    }

    fn take(&mut self, poller: &Poller, index: usize) -> Option<Handshake> {
        let handshake = self.slots.get_mut(index)?.take()?;
        poller.remove(handshake.socket.as_fd());
        Some(handshake)
    }

    /// Returns the handshake that has had to make room.
    pub fn add(&mut self, poller: &Poller, handshake: Handshake) -> io::Result<Option<Handshake>> {
        let since = |&index: &usize| self.slots[index].as_ref().map(|handshake| handshake.since);
        let free = self.slots.iter().position(Option::is_none);
        let index = free.or_else(|| (0..self.slots.len()).min_by_key(since)).expect("there is a table");
        poller.add(handshake.socket.as_fd(), FIRST_HANDSHAKE + index as u64)?;
        let displaced = self.take(poller, index);
        self.slots[index] = Some(handshake);
        Ok(displaced)
    }

    /// Reads from the connection with this token of the poller. Hands it over once it has passed or failed.
    pub fn read(&mut self, poller: &Poller, token: u64) -> Option<(Handshake, Result<(), Denial>)> {
        let index = (token - FIRST_HANDSHAKE) as usize;
        let verdict = match self.slots.get_mut(index)?.as_mut()?.advance(&self.token) {
            Ok(false) => return None,
            verdict => verdict.map(drop),
        };
        Some((self.take(poller, index)?, verdict))
    }

    pub fn take_overdue(&mut self, poller: &Poller, now: Duration) -> Option<Handshake> {
        let is_overdue = |handshake: &Handshake| now - handshake.since > GREETING_LIMIT;
        self.take(poller, self.slots.iter().position(|handshake| handshake.as_ref().is_some_and(is_overdue))?)
    }
}
