//! Where a connection waits until it has proved the job's token. The table is made at start, so whoever lacks the
//! token can make the node allocate nothing.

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
use crate::base::sys::{Guarded, Poller, nonce};
use crate::transport::tcp::read_some;
use crate::wire::control::{Answer, Credential, refusal};
use crate::wire::packet;
use crate::wire::packet::{Alien, SHORT_BYTES, ShortInput};

/// Callers have the poller's tokens from here on.
pub(super) const FIRST_CALLER: u64 = 1 << 61;

pub(super) struct Caller {
    pub socket: Guarded<Socket>,
    pub origin: Option<SocketAddr>,
    since: Duration,
    input: ShortInput,
    /// Its own and this node's, once it has knocked.
    nonces: Option<[Nonce; 2]>,
}

impl Caller {
    pub fn new(socket: Guarded<Socket>, origin: Option<SocketAddr>, now: Duration) -> Self {
        Self { socket, origin, since: now, input: ShortInput::new(), nonces: None }
    }

    /// A new connection has room for it, and a broken one shows when it is read.
    fn say(&self, answer: &impl BorshSerialize) {
        let _ = self.socket.send_with_flags(&packet::encode_short(answer), libc::MSG_NOSIGNAL);
    }

    /// Tells it why, unless it should just dial again.
    pub fn turn_away(self, denial: Denial) {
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
                return Credential::from_packet(&self.input.take()).map(Some).ok_or(Denial::LacksToken);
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

    /// Returns whether it has proved the token.
    fn hear(&mut self, token: &Token) -> Result<bool, Denial> {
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

pub(super) struct Doorstep {
    token: Token,
    callers: Box<[Option<Caller>]>,
}

impl Doorstep {
    /// There is room for every node of a job at once, and for some strangers.
    pub fn new(token: Token, nodes: u32) -> Self {
        Self { token, callers: (0..nodes.min(8192) + 128).map(|_| None).collect() }
    }

    fn take(&mut self, poller: &Poller, index: usize) -> Option<Caller> {
        self.callers.get_mut(index)?.take().inspect(|caller| poller.remove(caller.socket.as_fd()))
    }

    /// Returns the caller that has had to make room.
    pub fn add(&mut self, poller: &Poller, caller: Caller) -> io::Result<Option<Caller>> {
        let since = |&index: &usize| self.callers[index].as_ref().map(|caller| caller.since);
        let free = self.callers.iter().position(Option::is_none);
        let index = free.or_else(|| (0..self.callers.len()).min_by_key(since)).expect("there is a table");
        poller.add(caller.socket.as_fd(), FIRST_CALLER + index as u64)?;
        let displaced = self.take(poller, index);
        self.callers[index] = Some(caller);
        Ok(displaced)
    }

    /// Reads from the caller with this token of the poller. Gives it up once it is known whether it may come in.
    pub fn hear(&mut self, poller: &Poller, token: u64) -> Option<(Caller, Result<(), Denial>)> {
        let index = (token - FIRST_CALLER) as usize;
        let verdict = match self.callers.get_mut(index)?.as_mut()?.hear(&self.token) {
            Ok(false) => return None,
            verdict => verdict.map(drop),
        };
        Some((self.take(poller, index)?, verdict))
    }

    pub fn take_overdue(&mut self, poller: &Poller, now: Duration) -> Option<Caller> {
        let is_overdue = |caller: &Caller| now - caller.since > GREETING_LIMIT;
        self.take(poller, self.callers.iter().position(|caller| caller.as_ref().is_some_and(is_overdue))?)
    }
}
