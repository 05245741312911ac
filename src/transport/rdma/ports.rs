//! The ports that a node offers a link, and the making of rails on them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::discovery;
use super::link::{Rails, StagedRails};
use super::nic::Nic;
use super::pairing::FULL_MEMBER;
use super::rail::{Rail, Source};
use super::sizing::Plan;
use super::topology::{Site, Topology};
use super::verbs::{Depths, Device, Port};
use crate::base::config::Config;
use crate::wire::control::PortOffer;

/// A port, and what sysfs says of it.
pub(super) struct RankedPort {
    pub port: Port,
    pub site: Site,
    pub rank: u8,
}

impl RankedPort {
    pub fn refresh(&mut self, nic: &Nic) {
        let number = self.port.number;
        self.port = nic.domain.device.port(number).unwrap_or_else(|_| Port { number, ..Port::default() });
    }
}

/// Ranks the ports, and puts the devices with the best first.
pub(super) fn rank(devices: Vec<(Device, Vec<Port>)>) -> Vec<(Device, Vec<RankedPort>)> {
    let topology = Topology::of_host();
    let site_of = |device: &Device, port: &Port| {
        topology.site(&device.name, port.number, port.gids.iter().filter_map(|gid| gid.interface.as_deref()))
    };
    let sites: Vec<_> =
        devices.iter().flat_map(|(device, ports)| ports.iter().map(|port| site_of(device, port))).collect();
    let mut ranks = topology.ranks(&sites).into_iter().zip(sites);
    let with_ranks = |(device, ports): (Device, Vec<Port>)| {
        let ranked =
            ports.into_iter().zip(&mut ranks).map(|(port, (rank, site))| RankedPort { port, site, rank });
        (device, ranked.collect::<Vec<_>>())
    };
    let mut ranked: Vec<_> = devices.into_iter().map(with_ranks).collect();
    ranked.sort_by_key(|(_, ports)| ports.iter().map(|port| port.rank).min());
    ranked
}

struct Offered {
    offer: PortOffer,
    nic: Arc<Nic>,
    port: Port,
    gid_index: u8,
}

/// The ports that were usable when a link's handshake began.
pub(crate) struct LinkPorts {
    all: Vec<Offered>,
    plan: Plan,
}

impl LinkPorts {
    /// `own` is the link's address.
    pub(super) fn new(ports: &[(Arc<Nic>, RankedPort)], own: IpAddr, plan: Plan, config: &Config) -> Self {
        let offer = |(nic, RankedPort { port, site, rank }): &(Arc<Nic>, RankedPort)| {
            let (device, is_usable) = (&nic.domain.device, port.is_active && !nic.is_lost.load(Relaxed));
            let gid = discovery::choose_gid(port, config.rdma.gid_index, own).filter(|_| is_usable)?;
            let offer = PortOffer {
                name: format!("{}:{}", device.name, port.number),
                kind: gid.kind,
                gid: gid.address,
                lid: port.lid,
                subnet_manager: port.subnet_manager,
                partition_keys: discovery::partition_keys(port, config),
                needs_header: port.needs_header,
                mtu: port.mtu.min(config.rdma.mtu.unwrap_or(u32::MAX)),
                reads: device.max_reads().min(plan.reads) as u8,
                max_message_bytes: port.max_message_bytes,
                mbps: site.mbps,
                rank: *rank,
                queue_pairs: site.queue_pairs,
                most_queue_pairs: plan.queue_pairs as u8,
            };
            Some(Offered { offer, nic: nic.clone(), port: port.clone(), gid_index: gid.index })
        };
        Self { all: ports.iter().filter_map(offer).collect(), plan }
    }

    pub fn offers(&self) -> Vec<PortOffer> {
        self.all.iter().map(|offered| offered.offer.clone()).collect()
    }

    /// A rail on the port with this index among the offers.
    pub fn new_rail(&self, index: usize, partition: u16) -> Result<Rail, String> {
        let Offered { offer, nic, port, gid_index } =
            self.all.get(index).ok_or("a port was chosen that was not offered")?;
        let partition_index = [partition | FULL_MEMBER, partition]
            .into_iter()
            .find_map(|key| port.partition_keys.iter().position(|&own| own == key))
            .ok_or_else(|| format!("on {offer}: it is not in the partition {partition:#x}"))?;
        let source =
            Source { port: port.number, gid_index: *gid_index, partition_index: partition_index as u16 };
        let depths = Depths { send: self.plan.send_depth(), receive: self.plan.buffers() };
        Rail::new(nic, source, offer.clone(), partition, depths).map_err(|cause| {
            let hint = if cause.kind() == io::ErrorKind::OutOfMemory { ". Raise `ulimit -l`" } else { "" };
            format!("on {offer}: {cause}{hint}")
        })
    }

    /// Gives the link's rails their staging memory, or as much of it as the devices take. `turn` picks the rail for frames.
    pub fn stage(&self, rails: Vec<Rail>, turn: usize) -> Result<StagedRails, String> {
        StagedRails::new(Rails::new(rails, turn)?, self.plan)
    }
}
