//! What a seed stands for.

use std::time::Duration;

use crate::harness::{Node, Transport};
use crate::host::{TRANSPORTS, nodes};

pub const ROUNDS: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// The victim stands still for up to half of `PS_PEER_TIMEOUT`.
    ShortFreeze,
    /// The victim stands still until the others have ended.
    LongFreeze,
    /// One of the victim's sockets is shut down.
    Close,
    /// All the victim's TCP connections are reset, and it stands still for as long as in a short freeze.
    Reset,
    /// One of the victim's TCP connections receives nothing any more.
    Silence,
    /// The host's network goes down for good.
    Outage,
}

impl Fault {
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Kill | Self::LongFreeze | Self::Outage)
    }
}

/// A line of worker 0's, from which the delay counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Start,
    Round(u64),
    Finalize,
}

impl Moment {
    pub fn line(self) -> String {
        match self {
            Self::Start => "starting".into(),
            Self::Round(round) => format!("round {round}."),
            Self::Finalize => "checked ".into(),
        }
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub transport: Transport,
    pub workers: u32,
    pub servers: u32,
    pub recovers: bool,
    pub fault: Fault,
    pub victim: Node,
    pub moment: Moment,
    pub delay: Duration,
    /// The length of a short freeze, or the time until a replacement is started.
    pub pause: Duration,
    /// Picks a socket.
    pub pick: usize,
    pub tcp_flows: u64,
}

/// SplitMix64. A crate's generator may change between releases, and with it what a seed replays.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ (mixed >> 31)) % limit
    }

    /// Short times are as likely as long ones, since a loaded host stretches every phase.
    fn time_below(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.below(1000 * millis) >> self.below(6))
    }
}

impl Scenario {
    /// Any 8 seeds in a row have every fault, and any 24 have each over every transport.
    pub fn of(seed: u64) -> Self {
        use Fault::*;
        let mut dice = Dice(seed);
        let (workers, servers) = (1 + dice.below(2) as u32, 1 + dice.below(2) as u32);
        let (moment, delay) = match dice.below(4) {
            0 => (Moment::Start, dice.time_below(40)),
            1 => (Moment::Finalize, dice.time_below(4)),
            _ => (Moment::Round(dice.below(ROUNDS)), dice.time_below(8)),
        };
        Self {
            transport: TRANSPORTS[(seed % 3) as usize],
            workers,
            servers,
            recovers: dice.below(2) == 0,
            fault: [Kill, ShortFreeze, LongFreeze, Close, Kill, Reset, Silence, Outage][(seed % 8) as usize],
            victim: nodes(workers, servers)[dice.below((1 + workers + servers).into()) as usize],
            moment,
            delay,
            pause: dice.time_below(3000),
            pick: dice.below(1 << 16) as usize,
            tcp_flows: 1 + dice.below(3),
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.recovers
            && self.victim != Node::Scheduler
            && matches!(self.fault, Fault::Kill | Fault::LongFreeze)
    }
}
