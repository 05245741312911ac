//! A node's RDMA devices and ports, and what they may lock.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::Policy;
use super::discovery::{self, NoRdma};
use super::nic::Nic;
use super::ports::{self, LinkPorts, RankedPort};
use super::registration::{Devices, FORKS_OMIT_PAGES};
use super::registry::Registry;
use super::sizing::{Budget, Needs, Plan};
use super::verbs::{Device, Domain, Forks, Library};
use crate::base::config::{Config, Role, TransportChoice};
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::Mutex;
use crate::base::sys::locked;
use crate::diag::log::Log;
use crate::memory::{Pool, Registrar};
use crate::transport;

/// More would not fit into a handshake.
const MOST_PORTS: usize = 16;
/// Ports are read again after this time, since their addresses change when an interface or a subnet manager restarts.
const PORTS_PERIOD: Duration = Duration::from_secs(1);

fn needs_of(devices: &[(Device, Vec<RankedPort>)], config: &Config, log: &Log) -> Needs {
    let least =
        |limit: fn(&Device) -> u32| devices.iter().map(|(device, _)| limit(device)).fold(u32::MAX, u32::min);
    // A queue also holds reads, or spare buffers.
    let most = least(Device::max_queue_depth) / 2;
    let lowered = |setting: &str, depth: u32| {
        if depth > most {
            log.warn(format_args!(
                "{setting} is beyond what the devices allow, and is lowered to at most {most}"
            ));
        }
        depth.min(most)
    };
    let (workers, servers) = (config.num_workers, config.num_servers);
    let (partners, own_role) =
        if config.role() == Role::Server { (workers, servers) } else { (servers, workers) };
    Needs {
        receive_depth: lowered("BYTEPS_RDMA_RX_DEPTH", config.rdma.receive_depth),
        send_depth: lowered("BYTEPS_RDMA_START_DEPTH", config.rdma.send_depth),
        partners,
        others: own_role.saturating_sub(1),
        devices: devices.len(),
        ports: devices.iter().map(|(_, ports)| ports.len() as u32).fold(1, u32::max),
        max_completions: least(Device::max_completions),
    }
}

/// Links get a quarter of the locked memory, so that two nodes fit into a process. Lean ones may take half, and the least
/// that RDMA needs may take all, if it is obligatory.
fn budget_of(needs: &Needs, config: &Config) -> Result<Budget, NoRdma> {
    let limit = locked::limit().map_or(usize::MAX, |limit| limit as usize);
    let is_obligatory = config.transport == TransportChoice::Rdma || config.rdma_required_by.is_some();
    let shares = [(4, Plan::LEAN), (2, Plan::LEAN), (2, Plan::LEAST), (1, Plan::LEAST)];
    let shares = &shares[..if is_obligatory { 4 } else { 2 }];
    shares.iter().find_map(|(share, floor)| needs.fit(limit / share, floor)).ok_or_else(|| {
        let (share, floor) = shares[shares.len() - 1];
        NoRdma::faulty(match needs.fit(usize::MAX, &floor) {
            None => format!("the devices' {} completions are too few for a job of this size", needs.max_completions),
            Some(_) => format!(
                "{} bytes are wanted for this node's links, and the limit of locked memory is {limit} bytes. Raise it: {}",
                needs.locked_bytes_for(&floor) * share,
                locked::HOW_TO_RAISE
            ),
        })
    })
}

/// What a link is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traffic {
    Values,
    /// Between two nodes of one role.
    Commands,
}

struct KnownPorts {
    /// Each with its device, and in the order of their names, which is mostly that of the fabrics too.
    all: Vec<(Arc<Nic>, RankedPort)>,
    read_at: Instant,
}

pub(crate) struct Fabric {
    config: Config,
    plan: Plan,
    nics: Vec<Arc<Nic>>,
    ports: Mutex<KnownPorts>,
}

impl Fabric {
    /// Opens the devices, and registers the pool. `fixed` is the address of the node's links, if a setting gives one.
    pub fn open(
        config: &Config,
        fixed: Option<IpAddr>,
        pool: &Pool,
        registry: &Registry,
        log: &Log,
    ) -> Result<Self, NoRdma> {
        let library = Library::get().map_err(NoRdma::absent)?;
        let devices = ports::rank(discovery::find_ports(library, config, fixed)?);
        let budget = budget_of(&needs_of(&devices, config, log), config)?;
        if budget.devices < devices.len() {
            let (used, all) = (budget.devices, devices.len());
            log.warn(format_args!(
                "using {used} of {all} RDMA devices, for want of locked memory. Raise `ulimit -l`"
            ));
        }
        let (mut nics, mut all, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (device, ports) in devices {
            if nics.len() == budget.devices || all.len() + ports.len() > MOST_PORTS {
                break;
            }
            let (name, place) = (device.name.clone(), ports[0].site.place.clone());
            let domain = Domain::new(device).map_err(|cause| cause.to_string());
            match domain
                .and_then(|domain| Nic::open(nics.len(), place, domain, budget.completions))
                .map(Arc::new)
            {
                Ok(nic) => {
                    log.verbose(1, format_args!("opened {name} with {:?}", budget.plan));
                    all.extend(ports.into_iter().map(|port| (nic.clone(), port)));
                    nics.push(nic);
                }
                Err(why) => faults.push(format!("{name}: {why}")),
            }
        }
        if nics.is_empty() {
            return Err(NoRdma::faulty(faults.join("; ")));
        }
        faults.iter().for_each(|fault| log.warn(format_args!("leaving out the RDMA device {fault}")));
        all.sort_by_key(|(nic, ranked)| (nic.domain.device.name.clone(), ranked.port.number));
        let ports = Mutex::new(KnownPorts { all, read_at: Instant::now() });
        let fabric = Self { config: config.clone(), plan: budget.plan, nics, ports };
        if library.forks == Forks::Unsafe {
            log.warn("a fork may break RDMA, since another library has used libibverbs first. Set RDMAV_FORK_SAFE=1");
        }
        fabric.register(library.forks == Forks::CopyPages, budget.locked_bytes as u64, pool, registry);
        Ok(fabric)
    }

    /// Opens the registry and the pool's arenas, with the locked memory that the links leave.
    fn register(&self, do_forks_copy: bool, link_bytes: u64, pool: &Pool, registry: &Registry) {
        // There is room for the links of a second node in this process, or else for some that only carry commands.
        let allowance = locked::limit()
            .map_or(u64::MAX, |limit| limit.saturating_sub(link_bytes + link_bytes.max(limit / 8)));
        let (domains, settings) =
            (self.nics.iter().map(|nic| nic.domain.clone()).collect(), &self.config.rdma);
        // The pool and the cache get half each.
        let share =
            |wanted: u64| wanted.min(allowance / 2 / self.nics.len() as u64).try_into().unwrap_or(usize::MAX);
        let devices = Devices::new(domains, do_forks_copy, settings.allows_on_demand, allowance);
        let bytes =
            if devices.page_on_demand { settings.cache_bytes as usize } else { share(settings.cache_bytes) };
        let policy = Policy {
            is_on: settings.cache_bytes > 0,
            bytes,
            bound: if (bytes as u64) < settings.cache_bytes { "`ulimit -l`" } else { "PS_RDMA_CACHE_BYTES" },
            trusts_files: self.config.rdma_required_by.is_some() || settings.has_stable_buffers,
            trusts_all: settings.has_stable_buffers,
        };
        registry.open(&devices, policy);
        if do_forks_copy {
            pool.register_blocks(share(settings.pool_bytes));
        } else if settings.pool_bytes > 0 {
            // The headers of its blocks must stay visible to a forked child.
            registry.complain(format!("the pool is not registered, since {FORKS_OMIT_PAGES}"));
        }
    }

    /// The ports as they are now, for a link whose own address is this.
    pub fn ports(&self, own: IpAddr, traffic: Traffic) -> LinkPorts {
        let mut known = self.ports.lock();
        if known.read_at.elapsed() > PORTS_PERIOD {
            known.all.iter_mut().for_each(|(nic, ranked)| ranked.refresh(nic));
            known.read_at = Instant::now();
        }
        let plan = if traffic == Traffic::Values { self.plan } else { self.plan.within(&Plan::LEAN) };
        LinkPorts::new(&known.all, own, plan, &self.config)
    }
}

impl transport::Device for Fabric {
    fn poll(&self) {
        // A signal handler's `exit` on top of this could not halt the rails.
        let _locked = NoProgramCode::under_lock();
        self.nics.iter().for_each(|nic| nic.reap(false));
    }

    fn arm(&self) {
        self.nics.iter().for_each(|nic| nic.arm());
    }

    /// Each device has two: for completions, and for incidents.
    fn doorbells(&self) -> Vec<BorrowedFd<'_>> {
        self.nics.iter().flat_map(|nic| [nic.completions.doorbell(), nic.domain.device.incidents()]).collect()
    }

    fn silence(&self, doorbell: usize) -> bool {
        let nic = &self.nics[doorbell / 2];
        if doorbell.is_multiple_of(2) {
            nic.completions.silence();
        } else {
            // A completion says more than the event that goes with it.
            nic.reap(true);
            while let Some(incident) = nic.domain.device.next_incident() {
                nic.note_incident(incident);
            }
        }
        !nic.is_lost.load(Relaxed)
    }
}
