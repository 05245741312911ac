//! This host's RDMA devices, the locked memory that they need, and a transfer through each port.

use std::net::{IpAddr, Ipv4Addr};
use std::slice;

use super::findings::{Findings, Level, binary_size};
use super::settings::Subject;
use crate::backend::listen::fixed_address;
use crate::base::config::{Config, TransportChoice};
use crate::base::sys::locked;
use crate::base::text::list;
use crate::diag::log::Log;
use crate::message::NodeMemory;
use crate::transport::rdma::verbs::{Device, Forks, Gid, Library, Port};
use crate::transport::rdma::{Fabric, NoRdma, Pairing, Rail, Traffic};
use crate::wire::control::{GidKind, PortOffer};

/// From here on, the staging memory has its full size and the pool can grow for a while.
const AMPLE_LOCKED_BYTES: u64 = 256 << 20;

pub(super) fn examine(
    subject: &Subject,
    memory: &NodeMemory,
    towards_scheduler: Option<IpAddr>,
    findings: &mut Findings,
) {
    // Counts that are not set stand at their maximum, which no device has room for.
    let (num_workers, num_servers) = (subject.workers.unwrap_or(1), subject.servers.unwrap_or(1));
    let config = &Config { num_workers, num_servers, ..subject.config.clone() };
    if subject.is_scheduler() || !config.allows_rdma {
        return findings.note("devices", "not checked, since this node does not use RDMA");
    }
    let is_required = config.transport == TransportChoice::Rdma || config.rdma_required_by.is_some();
    let level = if is_required { Level::Error } else { Level::Warning };
    if Library::get().is_ok_and(|library| list_devices(library, findings)) {
        check_locked_memory(findings);
    }
    let fixed = fixed_address(config).ok().flatten();
    let fabric = match Fabric::open(config, fixed, &memory.pool, &memory.registry, &Log::default()) {
        Ok(fabric) => fabric,
        Err(NoRdma { why, is_absent: true }) if !is_required => {
            return findings.note("devices", format_args!("links between hosts will use TCP: {why}"));
        }
        Err(NoRdma { why, .. }) => {
            return findings.add(level, "devices", why, "mend that, or set PS_TRANSPORT=tcp");
        }
    };
    match memory.registry.means() {
        Ok(means) => {
            findings.ok("cache", format_args!("a program's memory can be used in place, by {means}"))
        }
        Err(why) => findings.add(
            Level::Note,
            "cache",
            format_args!("a program's memory is copied: {why}"),
            "allow userfaultfd, call PinMemory, or set PS_STABLE_BUFFERS=1",
        ),
    }
    let own = fixed.or(towards_scheduler).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    for transfer in try_loopback(&fabric, config, own) {
        match transfer {
            Ok(port) => {
                findings.ok("loopback", format_args!("{port} has written to itself, and read it back"))
            }
            Err(why) => findings.add(
                level,
                "loopback",
                format_args!("a transfer within this host has failed, {why}"),
                "choose another port or address with PS_RDMA_DEVICE and PS_RDMA_GID_INDEX",
            ),
        }
    }
}

/// Has each port transfer to itself. Gives its name and address, or why that has failed.
fn try_loopback(fabric: &Fabric, config: &Config, own: IpAddr) -> Vec<Result<String, String>> {
    let (ports, mut far_ends) = (fabric.ports(own, Traffic::Values), Vec::new());
    let connect = |(index, port): (usize, &PortOffer)| {
        let pair = Pairing::new(slice::from_ref(port), slice::from_ref(port), 0).next_round().pop();
        let partition =
            pair.ok_or_else(|| format!("on {port}: it is a full member of no partition"))?.partition;
        let [mut near, mut far] = [ports.new_rail(index, partition)?, ports.new_rail(index, partition)?];
        far.connect(near.offer.clone(), config)?;
        near.connect(far.offer.clone(), config)?;
        far_ends.push(far);
        Ok(near)
    };
    let mut rails: Vec<_> = ports.offers().iter().enumerate().map(connect).collect();
    Rail::try_out(&mut rails, false, &|| false);
    rails.into_iter().map(|rail| Ok(rail?.offer.port.to_string())).collect()
}

/// Describes the ports of every device. Returns whether there is a device.
fn list_devices(library: &'static Library, findings: &mut Findings) -> bool {
    let devices = Device::open_all(library, |_| true);
    for (name, device) in devices.iter().filter_map(|(name, device)| Some((name, device.as_ref()?))) {
        let ports = device.as_ref().map_err(ToString::to_string);
        match ports.and_then(|device| device.ports().map_err(|cause| cause.to_string())) {
            Ok(ports) => {
                for port in &ports {
                    describe_port(name, port, findings);
                }
            }
            Err(cause) => findings.add(
                Level::Note,
                "port",
                format_args!("{name} cannot be used: {cause}"),
                "check its driver, and the permissions of /dev/infiniband",
            ),
        }
    }
    if !devices.is_empty() && library.forks != Forks::CopyPages {
        let text =
            "this kernel or libibverbs cannot keep registered pages over a fork, so more values are copied";
        findings.add(Level::Note, "fork", text, "use Linux 5.13 and rdma-core 35, or later ones");
    }
    !devices.is_empty()
}

fn describe_port(device: &str, port: &Port, findings: &mut Findings) {
    let name = format!("{device}:{}", port.number);
    if !port.is_active {
        let fix = "check its cable and interface, and for InfiniBand that a subnet manager runs";
        return findings.add(Level::Note, "port", format_args!("{name} is not active"), fix);
    }
    let describe = |Gid { index, address, kind, interface }: &Gid| match kind {
        GidKind::InfiniBand => format!("{index} is {address} ({kind}, LID {})", port.lid),
        _ => format!(
            "{index} is {} ({kind} on {})",
            address.to_canonical(),
            interface.as_deref().unwrap_or("?")
        ),
    };
    let gids = list(port.gids.iter().map(describe));
    findings.note("port", format_args!("{name} is active, with MTU {}. Its GIDs: {gids}", port.mtu));
}

fn check_locked_memory(findings: &mut Findings) {
    let Some(limit) = locked::limit() else {
        return findings.ok("locked_memory", "locked memory is not limited");
    };
    let text = format!("{} of memory may be locked", binary_size(limit));
    if limit >= AMPLE_LOCKED_BYTES {
        return findings.ok("locked_memory", text);
    }
    let text = format_args!("{text}, so the queues will be short and most large values copied");
    findings.warn("locked_memory", text, locked::HOW_TO_RAISE);
}
