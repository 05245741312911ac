//! One queue pair of a link.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::nic::{Kind, Nic, Progress};
use super::verbs::{Depths, Path, QueuePair, Slice, Work};
use crate::base::config::{Config, Rdma};
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::random;
use crate::base::text::seconds;
use crate::wire::control::{GidKind, PortOffer, RailOffer};

/// How long a probe may take: until one has worked, and from then on.
const PROBE_LIMITS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(1)];

/// Where a queue pair begins, in the device's own numbers.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub port: u8,
    pub gid_index: u8,
    pub partition_index: u16,
}

struct Queue {
    /// `None` once it has been halted.
    pair: Option<QueuePair>,
    probes: u64,
}

pub(crate) struct Rail {
    pub(super) nic: Arc<Nic>,
    source: Source,
    /// This end, and from `connect` on the other.
    pub offer: RailOffer,
    peer: Option<RailOffer>,
    progress: Arc<Progress>,
    queue: Mutex<Queue>,
}

/// The power of 2 for which all of a packet's tries take at most half of `PS_PEER_TIMEOUT`, within 67 ms to 1 s each. The
/// rest of that time is for a new connection.
fn timeout_of(config: &Config) -> u8 {
    let each_try = config.peer_timeout.map_or(u128::MAX, |timeout| timeout.as_nanos() / 16 / 4096);
    each_try.max(1).ilog2().clamp(14, 18) as u8
}

impl Rail {
    pub(super) fn new(
        nic: &Arc<Nic>,
        source: Source,
        port: PortOffer,
        partition: u16,
        depths: Depths,
    ) -> io::Result<Self> {
        let pair = QueuePair::new(&nic.completions, source.port, source.partition_index, depths)?;
        let (Slice(probe, _), probe_key) = nic.probe();
        let offer = RailOffer {
            port,
            partition,
            queue_pair: pair.number,
            first_packet: random()? as u32 >> 8,
            probe: (probe.addr().get() as u64, probe_key),
        };
        let (progress, queue) = (nic.add_queue_pair(pair.number), Queue { pair: Some(pair), probes: 0 });
        Ok(Self { nic: nic.clone(), source, offer, peer: None, progress, queue: Mutex::new(queue) })
    }

    /// This end's port, and once it is connected the other's.
    pub(super) fn ports(&self) -> impl Iterator<Item = &PortOffer> {
        [&self.offer].into_iter().chain(&self.peer).map(|end| &end.port)
    }

    /// The least of what both ends allow.
    pub(super) fn agreed(&self, limit: impl Fn(&PortOffer) -> u32) -> u32 {
        self.ports().map(limit).fold(u32::MAX, u32::min).max(1)
    }

    pub fn connect(&mut self, peer: RailOffer, config: &Config) -> Result<(), String> {
        let (own, its) = (&self.offer.port, &peer.port);
        let is_global = own.kind != GidKind::InfiniBand
            || own.needs_header
            || its.needs_header
            || own.gid.octets()[..8] != its.gid.octets()[..8];
        let path = Path {
            port: self.source.port,
            mtu: own.mtu.min(its.mtu),
            lid: its.lid,
            global: if is_global { Some((self.source.gid_index, its.gid)) } else { None },
            traffic_class: config.rdma.traffic_class,
            service_level: config.rdma.service_level,
            queue_pair: peer.queue_pair,
            first_packets: [self.offer.first_packet, peer.first_packet],
            reads: own.reads.min(its.reads),
            timeout: timeout_of(config),
        };
        self.peer = Some(peer);
        let connected = self.queue.lock().pair.as_ref().expect("it has not been halted").connect(&path);
        connected.map_err(|cause| self.blame(cause))
    }

    /// Both ends, and what the path between them was given.
    pub fn describe(&self, config: &Config) -> String {
        let (mtu, Rdma { traffic_class, service_level, .. }) = (self.agreed(|end| end.mtu), &config.rdma);
        let (name, partition) = (self.name(), self.offer.partition);
        format!(
            "{name}, MTU {mtu}, traffic class {traffic_class}, service level {service_level}, partition {partition:#x}"
        )
    }

    /// Both ends, for a message.
    pub(super) fn name(&self) -> String {
        self.ports().map(PortOffer::to_string).collect::<Vec<_>>().join(" to ")
    }

    pub(super) fn blame(&self, why: impl std::fmt::Display) -> String {
        format!("from {}: {why}", self.name())
    }

    /// Does nothing once the rail has failed or is halted. Work that the device refuses makes it fail.
    ///
    /// # Safety
    /// The queue has room. `local` is not empty, stays registered, and is left to the device until the work is done or the
    /// rail is halted.
    pub(super) unsafe fn post(&self, kind: Kind, work: Work, local: Slice) {
        if let Some(pair) = self.queue.lock().pair.as_ref().filter(|_| self.failure().is_none())
            // SAFETY: as the caller promises.
            && let Err(cause) = unsafe { pair.post(self.progress.id(kind), work, local) }
        {
            self.progress.failure.get_or_init(|| cause.to_string());
        }
    }

    /// How much work of this kind has succeeded.
    pub(super) fn done(&self, kind: Kind) -> u64 {
        self.progress.done(kind)
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.progress.failure.get().map(String::as_str)
    }

    /// Takes the next step in sending full packets each way. Returns whether that is done.
    fn probe(&self) -> Result<bool, &str> {
        self.nic.reap(true);
        let ((address, key), done) =
            (self.peer.as_ref().expect("it is connected").probe, self.done(Kind::Probe));
        let next = [Work::Write(address, key), Work::Read(address, key)].get(done as usize).copied();
        if let Some(work) = next
            && { std::mem::replace(&mut self.queue.lock().probes, done + 1) } == done
        {
            // SAFETY: nothing else is posted yet, and nothing looks at the probe's pages.
            unsafe { self.post(Kind::Probe, work, self.nic.probe().0) };
        }
        self.failure().map_or(Ok(next.is_none()), Err)
    }

    /// Sends packets of the full size each way over connected rails. Leaves those that work. `has_worked` says whether
    /// another rail to that peer has already.
    pub fn try_out(rails: &mut [Result<Rail, String>], has_worked: bool, is_cancelled: &dyn Fn() -> bool) {
        let (began, mut first_success) = (Instant::now(), has_worked.then(Instant::now));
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
        for tried in rails {
            let fault = |rail: &Rail| match rail.probe() {
                Ok(true) => None,
                Ok(false) => Some(rail.blame(&silence)),
                Err(status) => Some(rail.blame(status)),
            };
            if let Some(fault) = tried.as_ref().ok().and_then(fault) {
                *tried = Err(fault);
            }
        }
    }

    /// Once this returns, the device touches no memory for this rail or its peer.
    pub(super) fn halt(&self) {
        let mut queue = self.queue.lock();
        let Some(pair) = queue.pair.take() else { return };
        // It is destroyed even if that fails.
        let _ = pair.halt();
        // Some providers discard a queue pair's completions with it, and others leave them in the queue.
        self.nic.reap(true);
        drop(pair);
        self.nic.reap(true);
        self.nic.remove_queue_pair(&self.progress);
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        if !self.nic.birth.is_inherited() {
            self.halt();
        }
    }
}
