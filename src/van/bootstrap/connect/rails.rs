//! Agreeing on a link's rails, over its TCP connection. The dialler has offered its ports. The dialled end pairs them with
//! its own and tries each pair out, in as many rounds as it takes.

use std::io;
use std::time::{Duration, Instant};

use super::channel::{Channel, GREETING_BYTES};
use super::dial_error::{DialError, OUT_OF_PLACE, out_of_place};
use crate::backend::dial::WaitLimit;
use crate::base::config::Config;
use crate::base::text::list;
use crate::transport::rdma::{LinkPorts, Pairing, Rail, StagedRails};
use crate::wire::control::{Answer, Greeting, PortOffer, RailOffer, RailStep, StagingOffer};

/// No round begins later than this, nor later than a quarter of `PS_PEER_TIMEOUT`.
const PAIRING_LIMIT: Duration = Duration::from_secs(15);

/// Rails that work, and the other end's staging memory.
pub(crate) struct Agreement {
    pub(super) staged: StagedRails,
    pub(super) peer: StagingOffer,
    /// Why each of the others does not work.
    pub(super) faults: Vec<String>,
}

/// One end's part in it.
pub(super) struct Negotiation<'a> {
    pub ports: &'a LinkPorts,
    pub config: &'a Config,
    /// The same at both ends. It spreads the links of a job over the ports.
    pub turn: usize,
    pub wait: WaitLimit<'a>,
}

/// How a round's rails have fared, without the rails.
fn outcomes(rails: &[Result<Rail, String>]) -> Vec<Result<(), String>> {
    rails.iter().map(|rail| rail.as_ref().map(drop).map_err(Clone::clone)).collect()
}

/// The dialled end's last word. Returns the dialler's.
pub(super) fn conclude(
    channel: &mut Channel,
    tried: Vec<Result<(), String>>,
    staging: Result<StagingOffer, String>,
    wait: WaitLimit<'_>,
) -> io::Result<Result<StagingOffer, String>> {
    channel.send(&Answer::Rails { tried, next: staging.map_or_else(RailStep::GiveUp, RailStep::Use) });
    match channel.await_answer(GREETING_BYTES, wait)? {
        Greeting::Verdict(verdict) => Ok(verdict),
        _ => Err(io::Error::other(OUT_OF_PLACE)),
    }
}

impl Negotiation<'_> {
    /// The dialler's part, from the first answer on. The inner error says why there are no rails. Either way the caller
    /// owes a verdict.
    pub fn follow(
        &self,
        channel: &mut Channel,
        mut answer: Answer,
    ) -> Result<Result<Agreement, String>, DialError> {
        let (mut round, mut working, mut faults) =
            (Vec::<Result<Rail, String>>::new(), Vec::new(), Vec::new());
        loop {
            let Answer::Rails { tried, next } = answer else { return Err(out_of_place()) };
            for (rail, outcome) in round.drain(..).zip(tried) {
                match outcome.and(rail) {
                    Ok(rail) => working.push(rail),
                    Err(fault) => faults.push(fault),
                }
            }
            match next {
                RailStep::Try(theirs) => {
                    let with_own = |(port, its): (u8, RailOffer)| {
                        Ok((self.ports.new_rail(port.into(), its.partition)?, its))
                    };
                    round = self.connect(theirs.into_iter().map(with_own));
                }
                RailStep::Use(peer) => {
                    let staged = self.ports.stage(working, self.turn);
                    return Ok(staged.map(|staged| Agreement { staged, peer, faults }));
                }
                RailStep::GiveUp(why) => return Ok(Err(why)),
            }
            let offers =
                round.iter().map(|rail| rail.as_ref().map(|rail| rail.offer.clone()).map_err(Clone::clone));
            answer = channel.ask(&Greeting::Rails(offers.collect()), GREETING_BYTES, self.wait)?;
        }
    }

    /// Connects each rail to the other end's. A failure can take a second, so it also counts for the other rails of its ports.
    fn connect(
        &self,
        ends: impl Iterator<Item = Result<(Rail, RailOffer), String>>,
    ) -> Vec<Result<Rail, String>> {
        let mut failed: Option<(PortOffer, String)> = None;
        let connect = |ends: Result<(Rail, RailOffer), String>| {
            let (mut rail, peer) = ends?;
            if let Some((_, fault)) =
                failed.as_ref().filter(|(port, _)| *port == peer.port || (self.wait.is_cancelled)())
            {
                return Err(fault.clone());
            }
            let port = peer.port.clone();
            rail.connect(peer, self.config).inspect_err(|fault| failed = Some((port, fault.clone())))?;
            Ok(rail)
        };
        ends.map(connect).collect()
    }

    /// The dialled end's part. It blocks. `name` is this node's, for the dialler's messages.
    pub fn lead(
        &self,
        channel: &mut Channel,
        theirs: &[PortOffer],
        name: &str,
    ) -> io::Result<Result<Agreement, String>> {
        let ours = self.ports.offers();
        let limit = self.config.peer_timeout.map_or(PAIRING_LIMIT, |timeout| PAIRING_LIMIT.min(timeout / 4));
        let (mut pairing, mut began) = (Pairing::new(theirs, &ours, self.turn), None);
        let (mut working, mut tried, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        while began.is_none_or(|began: Instant| began.elapsed() < limit)
            && let round = pairing.next_round()
            && !round.is_empty()
        {
            began.get_or_insert_with(Instant::now);
            let (mut pairs, mut rails) = (Vec::new(), Vec::new());
            for pair in round.into_iter().flat_map(|pair| vec![pair; pair.queue_pairs.into()]) {
                match self.ports.new_rail(pair.ports[1], pair.partition) {
                    Ok(rail) => _ = (pairs.push(pair), rails.push(rail)),
                    Err(fault) => faults.push(fault),
                }
            }
            let offers =
                pairs.iter().zip(&rails).map(|(pair, rail)| (pair.ports[0] as u8, rail.offer.clone()));
            channel.send(&Answer::Rails { tried, next: RailStep::Try(offers.collect()) });
            let rails = self.try_round(channel, rails, !working.is_empty())?;
            tried = outcomes(&rails);
            for (pair, rail) in pairs.into_iter().zip(rails) {
                match rail {
                    Ok(rail) => _ = (working.push(rail), pairing.note_success(pair)),
                    Err(fault) => faults.push(fault),
                }
            }
        }
        let staged = match (working.is_empty(), faults.is_empty()) {
            (true, true) => Err(format!(
                "{} cannot talk to {}; see PS_RDMA_GID_INDEX and PS_RDMA_PKEY",
                list(theirs),
                list(&ours)
            )),
            (true, false) => Err(list(&faults)),
            (false, _) => self.ports.stage(working, self.turn),
        };
        let staging = staged.as_ref().map(StagedRails::offer).map_err(|why| format!("on {name}: {why}"));
        let verdict = conclude(channel, tried, staging, self.wait)?;
        Ok(staged.and_then(|staged| Ok(Agreement { staged, peer: verdict?, faults })))
    }

    /// Connects rails to the dialler's, which it has been asked for, and tries them out.
    fn try_round(
        &self,
        channel: &mut Channel,
        rails: Vec<Rail>,
        has_worked: bool,
    ) -> io::Result<Vec<Result<Rail, String>>> {
        let theirs = match channel.await_answer(GREETING_BYTES, self.wait)? {
            Greeting::Rails(theirs) if theirs.len() == rails.len() => theirs,
            _ => return Err(io::Error::other(OUT_OF_PLACE)),
        };
        let mut rails = self.connect(rails.into_iter().zip(theirs).map(|(rail, peer)| Ok((rail, peer?))));
        Rail::try_out(&mut rails, has_worked, self.wait.is_cancelled);
        Ok(rails)
    }
}
