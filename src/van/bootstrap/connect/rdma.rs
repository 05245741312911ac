//! Setting up a link over RDMA, by way of a TCP connection. The dialler offers a queue pair on each of its ports, the other end
//! connects those that it can, and the dialler tries them out.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::channel::{Channel, GREETING_BYTES};
use crate::backend::dial::WaitLimit;
use crate::base::config::{Config, TransportChoice};
use crate::base::id::NodeId;
use crate::base::sys::sockets::addresses_of;
use crate::diag::log::Log;
use crate::transport::rdma::{Fabric, NoRdma, Rail, RdmaTransport};
use crate::transport::tcp::keep_alive;
use crate::van::link_table::LinkTable;
use crate::wire::control::{Answer, Greeting, Holder, RailOffer};

/// The queue pairs of a link, or why it has none. `None` where RDMA is not in question.
#[derive(Default)]
pub(crate) struct Rails(pub(super) Option<Result<Vec<Rail>, NoRdma>>);

impl Rails {
    /// For a dialler that has said why it offers none.
    pub fn lacking(peer: NodeId, why: &str) -> Self {
        Self(Some(Err(NoRdma::absent(format!("on {peer}: {why}")))))
    }

    pub(super) fn exist(&self) -> bool {
        matches!(self.0, Some(Ok(_)))
    }

    pub(super) fn offers(&self) -> Option<Result<Vec<RailOffer>, String>> {
        let offers = |rails: &Vec<Rail>| rails.iter().map(|rail| rail.offer.clone()).collect();
        Some(self.0.as_ref()?.as_ref().map(offers).map_err(|lack| lack.why.clone()))
    }
}

pub(super) struct RdmaSetup {
    links: Arc<LinkTable>,
    config: Config,
    own: NodeId,
    /// The address of this node's links, if a setting gives one.
    source: Option<IpAddr>,
    /// Opened for the first link that may use it.
    fabric: OnceLock<Result<Arc<Fabric>, NoRdma>>,
    has_explained_tcp: AtomicBool,
}

impl RdmaSetup {
    pub fn new(links: Arc<LinkTable>, config: Config, own: NodeId, source: Option<IpAddr>) -> Self {
        Self { links, config, own, source, fabric: OnceLock::new(), has_explained_tcp: false.into() }
    }

    fn fabric(&self, log: &Log) -> Result<&Fabric, NoRdma> {
        if !self.config.allows_rdma {
            return Err(NoRdma::absent("its settings forbid RDMA"));
        }
        let opened = self.fabric.get_or_init(|| {
            let memory = &self.links.context.memory;
            let fabric =
                Arc::new(Fabric::open(&self.config, self.source, &memory.pool, &memory.registry, log)?);
            let watched = self.links.add_device(fabric.clone());
            watched.map_err(|cause| NoRdma::faulty(format!("its devices cannot be watched: {cause}")))?;
            Ok(fabric)
        });
        opened.as_deref().map_err(Clone::clone)
    }

    /// Spreads the links of a job over the ports.
    fn turn(&self, peer: NodeId) -> usize {
        (self.own.rank() + peer.rank()) as usize
    }

    /// The queue pairs that a dialler offers.
    pub fn new_rails(&self, channel: &Channel, peer: NodeId, log: &Log) -> Rails {
        let is_wanted =
            peer != NodeId::SCHEDULER && self.own != NodeId::SCHEDULER && !self.links.is_attached(peer);
        let own = channel.addresses().filter(|_| is_wanted);
        Rails(own.map(|(own, _)| self.fabric(log)?.new_rails(own.ip()).map_err(NoRdma::faulty)))
    }

    /// The dialler's part, given the answer to its offers. Also returns the verdict for the other end.
    pub fn try_rails(
        &self,
        Rails(own): Rails,
        answer: Result<Vec<(u8, RailOffer)>, String>,
        peer: NodeId,
        wait: WaitLimit<'_>,
        log: &Log,
    ) -> (Rails, Greeting) {
        let mut own: Vec<_> = own.and_then(Result::ok).unwrap_or_default().into_iter().map(Some).collect();
        let tried = answer.map_err(|why| format!("on {peer}: {why}")).and_then(|theirs| {
            let pair = |(index, offer)| Some((own.get_mut(usize::from(index))?.take()?, offer));
            let pairs: Option<Vec<_>> = theirs.into_iter().map(pair).collect();
            let (fabric, pairs) =
                self.fabric(log).ok().zip(pairs).ok_or("its answer does not fit the offers")?;
            let tried = fabric.try_out(pairs, wait.is_cancelled);
            let faults: Vec<_> = tried.iter().filter_map(|rail| rail.as_ref().err().cloned()).collect();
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
        let rails = tried.map(|tried| tried.into_iter().flatten().collect()).map_err(NoRdma::faulty);
        (Rails(Some(rails)), Greeting::Verdict(verdict))
    }

    /// The accepting end's part. It blocks.
    pub fn answer_rails(
        &self,
        channel: &mut Channel,
        offers: &[RailOffer],
        peer: NodeId,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> io::Result<Rails> {
        let (own, _) = channel.addresses().ok_or(io::ErrorKind::ConnectionReset)?;
        let rails = self
            .fabric(log)
            .and_then(|fabric| fabric.answer(offers, own.ip(), self.turn(peer)).map_err(NoRdma::faulty));
        let answer = |rails: &Vec<(usize, Rail)>| {
            rails.iter().map(|(index, rail)| (*index as u8, rail.offer.clone())).collect()
        };
        channel.send(&Answer::Rails(rails.as_ref().map(answer).map_err(|lack| lack.why.clone())));
        // The dialler has limits of its own, and its death closes the connection or fails the job.
        let Greeting::Verdict(verdict) =
            channel.await_answer(GREETING_BYTES, WaitLimit { limit: None, is_cancelled })?
        else {
            return Err(io::Error::other("it sent a control message out of place"));
        };
        Ok(Rails(Some(rails.and_then(|rails| {
            let working = rails.into_iter().zip(verdict.map_err(NoRdma::faulty)?).filter(|&(_, works)| works);
            let working: Vec<_> = working.map(|((_, rail), _)| rail).collect();
            if working.is_empty() {
                Err(NoRdma::faulty("its verdict names no path".into()))
            } else {
                Ok(working)
            }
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
    pub fn check_rails(&self, channel: &Channel, rails: &Rails, peer: NodeId, log: &Log) -> io::Result<()> {
        let Rails(Some(Err(NoRdma { why, is_absent }))) = rails else { return Ok(()) };
        let setting = match &self.config.rdma_required_by {
            _ if self.config.transport == TransportChoice::Rdma => "PS_TRANSPORT=rdma",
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
        Err(io::Error::other(format!("{} has {setting}, and there is no RDMA: {why}", self.own)))
    }

    pub fn attach(
        &self,
        peer: Holder,
        channel: Channel,
        rails: Vec<Rail>,
        is_dialled: bool,
        log: &Log,
    ) -> io::Result<()> {
        for rail in &rails {
            log.verbose(1, format_args!("for {}, RDMA from {}", peer.id, rail.describe(&self.config)));
        }
        let socket = channel.into_socket();
        keep_alive(&socket, self.config.peer_timeout, 1)?;
        let addresses = addresses_of(&socket)?;
        let memory = &self.links.context.memory;
        let transport = RdmaTransport::new(
            socket,
            addresses,
            rails,
            self.turn(peer.id),
            is_dialled,
            &memory.registry,
            &memory.gpu,
        );
        self.links.attach(peer, Box::new(transport))
    }
}
