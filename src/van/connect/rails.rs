//! Agreeing on queue pairs over a link's TCP connection. The dialler offers one on each of its ports, the other end
//! connects those that it can, and the dialler tries them out.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::channel::{Channel, GREETING_BYTES, Patience};
use super::{Connector, Linked};
use crate::base::config::Transport;
use crate::base::id::NodeId;
use crate::base::sys::sockets::addresses_of;
use crate::diag::log::Log;
use crate::transport::rdma::{Fabric, Lane, NoRdma, RdmaPipe};
use crate::transport::tcp::keep_alive;
use crate::van::Van;
use crate::wire::control::{Answer, Greeting, Holder, RailOffer};

/// The queue pairs of a link, or why it has none. `None` where RDMA is not in question.
#[derive(Default)]
pub(crate) struct Rails(pub(super) Option<Result<Vec<Lane>, NoRdma>>);

fn faulty(why: String) -> NoRdma {
    NoRdma { why, is_absent: false }
}

impl Rails {
    /// For a dialler that has said why it offers none.
    pub fn lacking(peer: NodeId, why: &str) -> Self {
        Self(Some(Err(NoRdma { why: format!("on {peer}: {why}"), is_absent: true })))
    }

    pub(super) fn has_lanes(&self) -> bool {
        matches!(self.0, Some(Ok(_)))
    }

    pub(super) fn offers(&self) -> Option<Result<Vec<RailOffer>, String>> {
        let offers = |lanes: &Vec<Lane>| lanes.iter().map(|lane| lane.offer.clone()).collect();
        Some(self.0.as_ref()?.as_ref().map(offers).map_err(|lack| lack.why.clone()))
    }
}

impl Connector {
    fn fabric<'a>(&self, van: &'a Van, log: &Log) -> Result<&'a Fabric, NoRdma> {
        if !self.config.allows_rdma {
            return Err(NoRdma { why: "its settings forbid RDMA".into(), is_absent: true });
        }
        van.open_fabric(|| {
            Fabric::open(&self.config, self.source, &van.memory.pool, &van.memory.registry, log)
        })
        .map_err(Clone::clone)
    }

    /// Spreads the links of a job over the ports.
    fn turn(&self, peer: NodeId) -> usize {
        (self.me.id.rank() + peer.rank()) as usize
    }

    pub(super) fn new_rails(&self, van: &Van, channel: &Channel, peer: NodeId, log: &Log) -> Rails {
        let is_wanted =
            peer != NodeId::SCHEDULER && self.me.id != NodeId::SCHEDULER && !van.is_attached(peer);
        let own = channel.addresses().filter(|_| is_wanted);
        Rails(own.map(|(own, _)| self.fabric(van, log)?.new_lanes(own.ip()).map_err(faulty)))
    }

    /// The dialler's part, given the answer to its offers. Also returns the verdict for the other end.
    pub(super) fn try_rails(
        &self,
        van: &Van,
        Rails(own): Rails,
        answer: Result<Vec<(u8, RailOffer)>, String>,
        peer: NodeId,
        patience: Patience<'_>,
        log: &Log,
    ) -> (Rails, Greeting) {
        let mut own: Vec<_> = own.and_then(Result::ok).unwrap_or_default().into_iter().map(Some).collect();
        let tried = answer.map_err(|why| format!("on {peer}: {why}")).and_then(|theirs| {
            let pair = |(index, offer)| Some((own.get_mut(usize::from(index))?.take()?, offer));
            let pairs: Option<Vec<_>> = theirs.into_iter().map(pair).collect();
            let (fabric, pairs) = van.fabric().zip(pairs).ok_or("its answer does not fit the offers")?;
            let tried = fabric.try_out(pairs, patience.is_cancelled);
            let faults: Vec<_> = tried.iter().filter_map(|lane| lane.as_ref().err().cloned()).collect();
            if faults.len() == tried.len() {
                return Err(faults.join("; "));
            }
            faults.iter().for_each(|fault| {
                self.explain_once(log, false, format_args!("leaving out an RDMA path to {peer}, {fault}"))
            });
            Ok(tried)
        });
        let verdict =
            tried.as_ref().map(|tried| tried.iter().map(Result::is_ok).collect()).map_err(Clone::clone);
        let lanes = tried.map(|tried| tried.into_iter().flatten().collect()).map_err(faulty);
        (Rails(Some(lanes)), Greeting::Verdict(verdict))
    }

    /// The other end's part. It blocks, so the control thread must leave it to another.
    pub fn answer_rails(
        &self,
        van: &Van,
        channel: &mut Channel,
        offers: &[RailOffer],
        peer: NodeId,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> io::Result<Rails> {
        let (own, _) = channel.addresses().ok_or(io::ErrorKind::ConnectionReset)?;
        let lanes = self
            .fabric(van, log)
            .and_then(|fabric| fabric.answer(offers, own.ip(), self.turn(peer)).map_err(faulty));
        let answer = |lanes: &Vec<(usize, Lane)>| {
            lanes.iter().map(|(index, lane)| (*index as u8, lane.offer.clone())).collect()
        };
        channel.send(&Answer::Rails(lanes.as_ref().map(answer).map_err(|lack| lack.why.clone())));
        // The dialler has limits of its own, and its death closes the connection or fails the job.
        let Greeting::Verdict(verdict) =
            channel.await_answer(GREETING_BYTES, Patience { limit: None, is_cancelled })?
        else {
            return Err(io::Error::other("it sent a control message out of place"));
        };
        Ok(Rails(Some(lanes.and_then(|lanes| {
            let working = lanes.into_iter().zip(verdict.map_err(faulty)?).filter(|&(_, works)| works);
            let working: Vec<_> = working.map(|((_, lane), _)| lane).collect();
            if working.is_empty() { Err(faulty("its verdict names no path".into())) } else { Ok(working) }
        }))))
    }

    fn explain_once(&self, log: &Log, is_expected: bool, text: std::fmt::Arguments<'_>) {
        match self.has_explained_tcp.swap(true, Relaxed) {
            true => log.verbose(1, text),
            false if is_expected => log.info(text),
            false => log.warn(text),
        }
    }

    /// Fails if the link lacks RDMA that was asked for. Otherwise says, once, why it uses TCP.
    pub(super) fn check_rails(
        &self,
        channel: &Channel,
        rails: &Rails,
        peer: NodeId,
        log: &Log,
    ) -> io::Result<()> {
        let Rails(Some(Err(NoRdma { why, is_absent }))) = rails else { return Ok(()) };
        let setting = match &self.config.rdma_required_by {
            _ if self.config.transport == Transport::Rdma => "PS_TRANSPORT=rdma",
            Some(setting) if channel.is_remote() => setting,
            _ => {
                if self.config.allows_rdma {
                    self.explain_once(
                        log,
                        *is_absent,
                        format_args!("using TCP to {peer}, since there is no RDMA: {why}"),
                    );
                }
                return Ok(());
            }
        };
        Err(io::Error::other(format!("{} has {setting}, and there is no RDMA: {why}", self.me.id)))
    }

    pub(super) fn attach_rdma(
        &self,
        van: &Van,
        peer: Holder,
        channel: Channel,
        lanes: Vec<Lane>,
        is_dialled: bool,
        log: &Log,
    ) -> io::Result<Linked> {
        for lane in &lanes {
            log.verbose(1, format_args!("for {}, RDMA from {}", peer.id, lane.describe(&self.config)));
        }
        let socket = channel.into_socket();
        keep_alive(&socket, self.config.peer_timeout, 1)?;
        let addresses = addresses_of(&socket)?;
        van.attach(peer, Box::new(RdmaPipe::new(socket, addresses, lanes, self.turn(peer.id), is_dialled)))?;
        Ok(Linked::Anew)
    }
}
