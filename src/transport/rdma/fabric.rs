//! A node's RDMA devices and ports, and the making of rails on them.

use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::nic::Nic;
use super::ports;
use super::rail::Rail;
use super::registry::Registry;
use super::sizing::Wishes;
use super::verbs::{Device, Domain, Forks, Library, Port};
use crate::base::config::Config;
use crate::base::sync::wait_until;
use crate::base::sys::{interfaces, locked};
use crate::base::text::{list, seconds};
use crate::diag::log::Log;
use crate::memory::Pool;
use crate::transport;
use crate::wire::control::RailOffer;
use crate::wire::status::Statistics;

const MOST_PORTS: usize = 16;
/// Connections that are being tried, beyond one for each peer.
const TRIAL_RAILS: u32 = 8;
/// How long a probe may take: until one has worked, and from then on.
const PROBE_LIMITS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(1)];

/// Why a node has no RDMA.
#[derive(Clone)]
pub(crate) struct NoRdma {
    pub why: String,
    /// Whether the host is not meant to have it, so that this is no surprise.
    pub is_absent: bool,
}

impl NoRdma {
    pub fn absent(why: impl Into<String>) -> Self {
        Self { why: why.into(), is_absent: true }
    }

    pub fn faulty(why: String) -> Self {
        Self { why, is_absent: false }
    }
}

/// The devices that the settings allow, each with its usable ports.
fn find_ports(
    library: &'static Library,
    config: &Config,
    fixed: Option<IpAddr>,
) -> Result<Vec<(Device, Vec<Port>)>, NoRdma> {
    let named = &config.rdma.ports;
    let is_named = |device: &str, port: Option<u8>| {
        named.is_empty()
            || named.iter().any(|(name, number)| {
                name == device && port.zip(*number).is_none_or(|(one, other)| one == other)
            })
    };
    let all = Device::open_all(library, |name| is_named(name, None));
    if let Some((unknown, _)) = named.iter().find(|(name, _)| all.iter().all(|(own, _)| own != name)) {
        let present = list(all.iter().map(|(name, _)| name));
        return Err(NoRdma::faulty(format!(
            "PS_RDMA_DEVICE names {unknown}, and the devices of this host are: {present}"
        )));
    }
    if all.is_empty() {
        return Err(NoRdma::absent("this host has no RDMA device, or this container lacks /dev/infiniband"));
    }
    let (mut devices, mut faults) = (Vec::new(), Vec::new());
    for (name, device) in all.into_iter().filter_map(|(name, device)| Some((name, device?))) {
        let usable = device.and_then(|device| match (device.max_receive_depth(), device.max_reads()) {
            (1.., 1..) => Ok((device.ports()?, device)),
            _ => Err(io::Error::other("it has no shared receive queues, or cannot read")),
        });
        let Ok((mut ports, device)) = usable.map_err(|cause| faults.push(format!("{name}: {cause}"))) else {
            continue;
        };
        ports.retain(|port| {
            let has_gid =
                port.gids.iter().any(|gid| config.rdma.gid_index.is_none_or(|index| gid.index == index));
            let fault = match config.rdma.gid_index {
                _ if !is_named(&name, Some(port.number)) => "is not in PS_RDMA_DEVICE".into(),
                _ if !port.is_active => "is not active".into(),
                _ if has_gid => return true,
                Some(index) => format!("has no address at PS_RDMA_GID_INDEX={index}"),
                None => "has no address".to_owned(),
            };
            faults.push(format!("{name}:{} {fault}", port.number));
            false
        });
        devices.push((device, ports));
    }
    if let Some(address) = fixed.filter(|_| named.is_empty()) {
        let own = interfaces::usable().unwrap_or_default();
        let serves = |port: &Port| ports::serves(port, address, interfaces::name_of(address, &own));
        if devices.iter().flat_map(|(_, ports)| ports).any(serves) {
            devices.iter_mut().for_each(|(_, ports)| ports.retain(serves));
        }
    }
    devices.retain(|(_, ports)| !ports.is_empty());
    if devices.is_empty() {
        return Err(NoRdma::faulty(format!("no RDMA port can be used: {}. Run pslite doctor", list(faults))));
    }
    Ok(devices)
}

fn wishes_for(device: &Device, ports: usize, config: &Config, log: &Log) -> Wishes {
    let lowered = |setting: &str, depth: u32, most: u32| {
        if depth > most {
            log.warn(format_args!(
                "{setting} is beyond what {} allows, and is lowered to at most {most}",
                device.name
            ));
        }
        depth.min(most)
    };
    let max_completions = device.max_completions();
    Wishes {
        receive_depth: lowered(
            "BYTEPS_RDMA_RX_DEPTH",
            config.rdma.receive_depth,
            device.max_receive_depth().min(max_completions / 2),
        ),
        send_depth: lowered(
            "BYTEPS_RDMA_START_DEPTH",
            config.rdma.send_depth,
            device.max_send_depth().min(max_completions / 2),
        ),
        rails: (config.num_workers + config.num_servers + TRIAL_RAILS) * ports as u32,
        max_completions,
    }
}

pub(crate) struct Fabric {
    config: Config,
    nics: Vec<Arc<Nic>>,
    /// Each with its device's index.
    ports: Vec<(usize, Port)>,
}

impl Fabric {
    /// Opens the devices, and registers their staging memory and the pool. `fixed` is the address of the node's links,
    /// if a setting gives one.
    pub fn open(
        config: &Config,
        fixed: Option<IpAddr>,
        pool: &Pool,
        registry: &Registry,
        log: &Log,
    ) -> Result<Self, NoRdma> {
        let library = Library::get().map_err(NoRdma::absent)?;
        let devices = find_ports(library, config, fixed)?;
        let budget = locked::limit().map_or(usize::MAX, |limit| limit as usize / 4 / devices.len());
        let mut fabric = Self { config: config.clone(), nics: Vec::new(), ports: Vec::new() };
        for (index, (device, ports)) in devices.into_iter().enumerate() {
            let (name, wishes) = (device.name.clone(), wishes_for(&device, ports.len(), config, log));
            let opened = Domain::new(device)
                .map_err(|cause| cause.to_string())
                .and_then(|domain| Nic::open(index, &domain, wishes, budget));
            let nic = opened.map_err(|why| NoRdma::faulty(format!("{name}: {why}")))?;
            log.verbose(1, format_args!("opened {name} with {:?}", nic.plan));
            fabric.nics.push(Arc::new(nic));
            fabric.ports.extend(ports.into_iter().map(|port| (index, port)));
        }
        fabric.ports.truncate(MOST_PORTS);
        let domains = fabric.nics.iter().map(|nic| nic.domain.clone()).collect();
        if library.forks == Forks::Unsafe {
            log.warn("a fork may break RDMA, since another library has used libibverbs first. Set RDMAV_FORK_SAFE=1");
        }
        registry.open(domains, library.forks == Forks::CopyPages, config.rdma.has_stable_buffers);
        if registry.takes_blocks() {
            pool.register_blocks(config.rdma.pool_bytes.try_into().unwrap_or(usize::MAX));
        }
        Ok(fabric)
    }

    /// A rail on each port, for a link whose own address is this.
    pub fn new_rails(&self, own: IpAddr) -> Result<Vec<Rail>, String> {
        let new_rail = |(index, port): &(usize, Port)| {
            let (nic, gid) = (&self.nics[*index], ports::choose_gid(port, self.config.rdma.gid_index, own));
            Rail::new(nic, port, gid.expect("a port without it is left out"), &self.config).map_err(|cause| {
                let hint =
                    if cause.kind() == io::ErrorKind::OutOfMemory { ". Raise `ulimit -l`" } else { "" };
                format!("{}: {cause}{hint}", nic.domain.device.name)
            })
        };
        self.ports.iter().map(new_rail).collect()
    }

    /// Connects rails to those of the offers that fit. Each comes with its offer's index.
    pub fn answer(
        &self,
        offers: &[RailOffer],
        own: IpAddr,
        turn: usize,
    ) -> Result<Vec<(usize, Rail)>, String> {
        let rails = self.new_rails(own)?;
        let ours: Vec<_> = rails.iter().map(|rail| rail.offer.clone()).collect();
        let pairs = ports::pair(&offers[..offers.len().min(MOST_PORTS)], &ours, turn);
        let (mut rails, mut connected) = (rails.into_iter().map(Some).collect::<Vec<_>>(), Vec::new());
        let mut fault = format!("{} cannot talk to {}; see PS_RDMA_GID_INDEX", list(offers), list(&ours));
        for (theirs, own) in pairs {
            let mut rail = rails[own].take().expect("each is paired once");
            match rail.connect(offers[theirs].clone(), &self.config) {
                Ok(()) => connected.push((theirs, rail)),
                Err(cause) => fault = format!("from {}: {cause}", rail.name()),
            }
        }
        if connected.is_empty() { Err(fault) } else { Ok(connected) }
    }

    /// Connects each rail to its peer, and sends packets of the full size each way. Says which of them work.
    pub fn try_out(
        &self,
        pairs: Vec<(Rail, RailOffer)>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Vec<Result<Rail, String>> {
        let fault = |rail: &Rail, why: &dyn std::fmt::Display| format!("from {}: {why}", rail.name());
        let connect = |(mut rail, peer): (Rail, _)| match rail.connect(peer, &self.config) {
            Ok(()) => Ok(rail),
            Err(cause) => Err(fault(&rail, &cause)),
        };
        let rails: Vec<_> = pairs.into_iter().map(connect).collect();
        let (began, mut first_success) = (Instant::now(), None);
        wait_until(Some(PROBE_LIMITS[0]), || {
            let states: Vec<_> = rails.iter().flatten().map(Rail::probe).collect();
            if states.contains(&Ok(true)) {
                first_success.get_or_insert_with(Instant::now);
            }
            !states.contains(&Ok(false))
                || first_success.is_some_and(|first: Instant| first.elapsed() > PROBE_LIMITS[1])
                || is_cancelled()
        });
        let silence = format!(
            "no answer in {}. Check that the ports reach each other (ib_write_bw), and the MTU of the path",
            seconds(began.elapsed())
        );
        let judge = |rail: Rail| match rail.probe() {
            Ok(true) => Ok(rail),
            Ok(false) => Err(fault(&rail, &silence)),
            Err(status) => Err(fault(&rail, &status)),
        };
        rails.into_iter().map(|rail| rail.and_then(judge)).collect()
    }

    /// Has each port transfer to itself. Gives its name and address, or why that has failed.
    #[cfg(feature = "tool")]
    pub fn try_loopback(&self, own: IpAddr) -> Result<Vec<Result<String, String>>, String> {
        let (near, mut far) = (self.new_rails(own)?, self.new_rails(own)?);
        for (near, far) in near.iter().zip(&mut far) {
            far.connect(near.offer.clone(), &self.config)
                .map_err(|cause| format!("from {}: {cause}", far.name()))?;
        }
        let pairs = near.into_iter().zip(far.iter().map(|rail| rail.offer.clone())).collect();
        Ok(self.try_out(pairs, &|| false).into_iter().map(|rail| Ok(rail?.offer.to_string())).collect())
    }
}

impl transport::Device for Fabric {
    fn poll(&self) {
        self.nics.iter().for_each(|nic| nic.reap(false));
    }

    fn arm(&self) {
        self.nics.iter().for_each(|nic| nic.arm());
    }

    /// Each device has two: for completions, and for incidents.
    fn doorbells(&self) -> Vec<BorrowedFd<'_>> {
        self.nics.iter().flat_map(|nic| [nic.completions.doorbell(), nic.domain.device.incidents()]).collect()
    }

    fn silence(&self, doorbell: usize) {
        let nic = &self.nics[doorbell / 2];
        if doorbell.is_multiple_of(2) {
            return nic.completions.silence();
        }
        // A completion says more than the event that goes with it.
        nic.reap(true);
        while let Some(incident) = nic.domain.device.next_incident() {
            nic.note_incident(incident);
        }
    }

    fn add_statistics(&self, statistics: &mut Statistics) {
        statistics.registered_bytes += self.nics.iter().map(|nic| nic.plan.bytes() as u64).sum::<u64>();
    }
}
