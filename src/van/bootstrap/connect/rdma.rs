//! Setting up a link over RDMA, by way of a TCP connection: whether it is tried, and what follows if it does not work.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::dial_error::DialError;
use super::rails::{Agreement, Negotiation, conclude};
use crate::backend::dial::WaitLimit;
use crate::base::config::{Config, TransportChoice};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::diag::log::Log;
use crate::transport::Transport;
use crate::transport::rdma::{Fabric, LinkPorts, NoRdma, RdmaConnection, RdmaTransport, Traffic};
use crate::transport::tcp::TcpTransport;
use crate::van::link_table::LinkTable;
use crate::wire::control::{Answer, Greeting, Holder, PortOffer};

/// Rails can pass their test and fail under load. After so many connections in a row have lasted less than this, TCP stands in.
const MOST_SHORT_LIVES: u32 = 3;
const SHORT_LIFE: Duration = Duration::from_secs(30);

/// The rails of a link, or why it has none. `None` where RDMA is not in question.
#[derive(Default)]
pub(crate) struct Rails(pub(super) Option<Result<Agreement, NoRdma>>);

impl Rails {
    /// For a dialler that has said why it offers none.
    pub fn lacking(peer: NodeId, why: &str) -> Self {
        Self(Some(Err(NoRdma::absent(format!("on {peer}: {why}")))))
    }

    pub(super) fn exist(&self) -> bool {
        matches!(self.0, Some(Ok(_)))
    }

    /// What the dialler tells the other end of them.
    pub(super) fn verdict(&self) -> Greeting {
        Greeting::Verdict(match &self.0 {
            Some(Ok(agreement)) => Ok(agreement.staged.offer()),
            _ => Err(self.lack().map(|lack| lack.why.clone()).unwrap_or_default()),
        })
    }

    pub(super) fn lack(&self) -> Option<&NoRdma> {
        self.0.as_ref()?.as_ref().err()
    }
}

/// The latest connection of a link that has begun over RDMA.
#[derive(Clone, Copy)]
struct Latest {
    /// When it was made. `None` if TCP stands in.
    has_rails_since: Option<Instant>,
    /// How many of those before it were short-lived in a row.
    short_lives: u32,
}

impl Latest {
    /// That count, if this one ends now.
    fn short_lives_by_now(&self) -> u32 {
        match self.has_rails_since {
            Some(since) if since.elapsed() < SHORT_LIFE => self.short_lives + 1,
            Some(_) => 0,
            None => self.short_lives,
        }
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
    latest: Mutex<BTreeMap<Holder, Latest>>,
    has_explained_tcp: AtomicBool,
}

impl RdmaSetup {
    pub fn new(links: Arc<LinkTable>, config: Config, own: NodeId, source: Option<IpAddr>) -> Self {
        Self {
            links,
            config,
            own,
            source,
            fabric: OnceLock::new(),
            latest: Mutex::default(),
            has_explained_tcp: false.into(),
        }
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

    /// This node's ports for a link, or why it has none.
    fn ports(&self, channel: &Channel, peer: NodeId, log: &Log) -> Result<LinkPorts, NoRdma> {
        let traffic = if peer.role() == self.own.role() { Traffic::Commands } else { Traffic::Values };
        let own = channel.addresses().map_or(Ipv4Addr::UNSPECIFIED.into(), |(own, _)| own.ip());
        let ports = self.fabric(log)?.ports(own, traffic);
        if ports.offers().is_empty() {
            Err(NoRdma::faulty("none of its ports is active any more".into()))
        } else {
            Ok(ports)
        }
    }

    /// Whether the link exists, and has begun without RDMA. Its transport then takes no rails.
    fn is_plain_tcp(&self, peer: Holder) -> bool {
        self.links.is_attached(peer.id) && !self.latest.lock().contains_key(&peer)
    }

    fn negotiation<'a>(
        &'a self,
        ports: &'a LinkPorts,
        peer: NodeId,
        is_cancelled: &'a dyn Fn() -> bool,
    ) -> Negotiation<'a> {
        let (turn, wait) = (
            (self.own.rank() + peer.rank()) as usize,
            WaitLimit { limit: self.config.peer_timeout, is_cancelled },
        );
        Negotiation { ports, config: &self.config, turn, wait }
    }

    /// The ports that a dialler offers, or why it has none. `None` where RDMA is not in question.
    pub fn offer_ports(
        &self,
        channel: &Channel,
        peer: Holder,
        log: &Log,
    ) -> Option<Result<LinkPorts, NoRdma>> {
        if [peer.id, self.own].contains(&NodeId::SCHEDULER) || self.is_plain_tcp(peer) {
            return None;
        }
        let latest = self.latest.lock().get(&peer).copied().filter(|latest| latest.has_rails_since.is_some());
        if latest.is_some_and(|latest| latest.short_lives_by_now() >= MOST_SHORT_LIVES) {
            return Some(Err(NoRdma::faulty("its connections keep failing soon after their test".into())));
        }
        Some(self.ports(channel, peer.id, log))
    }

    /// The dialler's part, given the first answer to its offers.
    pub fn follow(
        &self,
        channel: &mut Channel,
        ports: &LinkPorts,
        answer: Answer,
        peer: NodeId,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Rails, DialError> {
        let agreed = self.negotiation(ports, peer, is_cancelled).follow(channel, answer)?;
        Ok(Rails(Some(agreed.map_err(NoRdma::faulty))))
    }

    /// The dialled end's part. It blocks.
    pub fn lead(
        &self,
        channel: &mut Channel,
        offers: &[PortOffer],
        peer: Holder,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> io::Result<Rails> {
        let ports = match self.is_plain_tcp(peer) {
            true => Err(NoRdma::faulty("an earlier try has made the link without it".into())),
            false => self.ports(channel, peer.id, log),
        };
        let agreed = match ports {
            Ok(ports) => {
                let negotiation = self.negotiation(&ports, peer.id, is_cancelled);
                negotiation.lead(channel, offers, &self.own.to_string())?.map_err(NoRdma::faulty)
            }
            Err(lack) => {
                let wait = WaitLimit { limit: self.config.peer_timeout, is_cancelled };
                conclude(channel, Vec::new(), Err(format!("on {}: {}", self.own, lack.why)), wait)
                    .map(|_| Err(lack))?
            }
        };
        Ok(Rails(Some(agreed)))
    }

    fn explain_once(&self, log: &Log, is_expected: bool, text: std::fmt::Arguments<'_>) {
        match self.has_explained_tcp.swap(true, Relaxed) {
            true => log.verbose(1, text),
            false if is_expected => log.info(text),
            false => log.warn(text),
        }
    }

    /// Fails if a new link lacks RDMA that was asked for. Otherwise says why it uses TCP.
    pub fn check(&self, channel: &Channel, lack: Option<&NoRdma>, peer: NodeId, log: &Log) -> io::Result<()> {
        let Some(NoRdma { why, is_absent }) = lack else { return Ok(()) };
        let setting = match &self.config.rdma_required_by {
            _ if self.links.is_attached(peer) => {
                log.warn(format_args!("using TCP to {peer} until RDMA works again: {why}"));
                return Ok(());
            }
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

    /// Makes the rails, if there are any, part of the connection with this number.
    pub fn connect(
        &self,
        peer: Holder,
        rails: Rails,
        number: u64,
        log: &Log,
    ) -> io::Result<Option<RdmaConnection>> {
        let mut all = self.latest.lock();
        let short_lives = all.get(&peer).map(Latest::short_lives_by_now);
        if short_lives.is_some() || rails.exist() {
            let has_rails_since = rails.exist().then(Instant::now);
            all.insert(peer, Latest { has_rails_since, short_lives: short_lives.unwrap_or(0) });
        }
        drop(all);
        let Some(Ok(Agreement { staged, peer: staging, faults })) = rails.0 else { return Ok(None) };
        for fault in faults {
            self.explain_once(log, false, format_args!("leaving out an RDMA path to {}, {fault}", peer.id));
        }
        for rail in staged.rails.iter() {
            log.verbose(1, format_args!("for {}, RDMA from {}", peer.id, rail.describe(&self.config)));
        }
        RdmaConnection::new(number, staged, staging).map(Some).map_err(io::Error::other)
    }

    /// The transport of a new link.
    pub fn transport(&self, tcp: TcpTransport, rdma: Option<RdmaConnection>) -> Box<dyn Transport> {
        let memory = &self.links.context.memory;
        match rdma {
            Some(rdma) => Box::new(RdmaTransport::new(tcp, rdma, &memory.registry, &memory.gpu)),
            None => Box::new(tcp),
        }
    }

    /// If TCP stands in on this link, how long to wait before rails are tried again for the first time.
    pub fn pause_before_retry(&self, peer: Holder) -> Option<Duration> {
        let latest =
            self.latest.lock().get(&peer).copied().filter(|latest| latest.has_rails_since.is_none())?;
        Some(
            self.config.peer_timeout.map_or(SHORT_LIFE, |timeout| SHORT_LIFE.min(timeout / 4))
                * (1 << latest.short_lives.min(6)),
        )
    }
}
