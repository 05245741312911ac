//! One queue pair, and the work that is under way on it.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::nic::{Inbox, Nic};
use super::registration::Registration;
use super::sizing::MOST_READS;
use super::verbs::{Gid, Path, Port, QueuePair, Slice, Work};
use crate::base::config::{Config, Rdma};
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::random;
use crate::wire::control::GidKind;
use crate::wire::control::RailOffer;

/// How much one read takes. Each may cost a wake-up.
const READ_BYTES: usize = 1 << 20;
/// How much is read at once. Frames that go the other way wait behind it, and it lasts 40 µs at 400 Gbps.
const READ_WINDOW_BYTES: usize = 2 * READ_BYTES;
/// How long a halted queue pair has to give its work back.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

enum Task {
    Send { slot: u32, len: usize },
    Read { number: u64, into: NonNull<[u8]>, slot: Option<u32> },
    Probe,
}

// SAFETY: the destination of a read is the rail's until it is retired, whichever thread does that.
unsafe impl Send for Task {}

struct Queue {
    /// `None` once it had to be destroyed to stop it.
    pair: Option<QueuePair>,
    tasks: VecDeque<Task>,
    reads: u32,
    read_bytes: usize,
    /// The slot that is this rail's alone, while it is not in use.
    own_slot: Option<u32>,
    /// The bytes of the stream that the peer's device has confirmed.
    confirmed: u64,
    is_halted: bool,
}

pub(crate) struct Rail {
    pub(super) nic: Arc<Nic>,
    port: u8,
    gid_index: u8,
    depth: usize,
    /// This end, and from `connect` on the other.
    pub offer: RailOffer,
    peer: Option<RailOffer>,
    inbox: Arc<Inbox>,
    queue: Mutex<Queue>,
    /// The id of the latest task that has left the queue. Changed under its lock.
    retired: AtomicU64,
}

/// The power of 2 for which all of a packet's tries take at most half of `PS_PEER_TIMEOUT`, within 67 ms to 1 s each.
fn timeout_of(config: &Config) -> u8 {
    let each_try = config.peer_timeout.map_or(u128::MAX, |timeout| timeout.as_nanos() / 16 / 4096);
    each_try.max(1).ilog2().clamp(14, 18) as u8
}

impl Rail {
    pub(super) fn new(nic: &Arc<Nic>, port: &Port, gid: &Gid, config: &Config) -> io::Result<Self> {
        let (mut depth, device) = (nic.plan.send_depth, &nic.domain.device);
        let pair = loop {
            match QueuePair::new(&nic.completions, &nic.receives, port.number, depth) {
                // A queue takes locked memory too.
                Err(_) if depth > 1 => depth /= 2,
                made => break made?,
            }
        };
        let (Slice(probe, _), probe_key) = nic.probe();
        let offer = RailOffer {
            name: format!("{}:{}", device.name, port.number),
            kind: gid.kind,
            gid: gid.address,
            lid: port.lid,
            needs_header: port.needs_header,
            mtu: port.mtu.min(config.rdma.mtu.unwrap_or(u32::MAX)),
            queue_pair: pair.number,
            first_packet: random()? as u32 >> 8,
            reads: device.max_reads().min(MOST_READS) as u8,
            buffer_bytes: nic.plan.slot_bytes as u32,
            max_message_bytes: port.max_message_bytes,
            probe: (probe.addr().get() as u64, probe_key),
        };
        let (inbox, own) = nic.add_rail(pair.number)?;
        let (pair, tasks) = (Some(pair), VecDeque::with_capacity(depth as usize));
        let queue = Queue {
            pair,
            tasks,
            reads: 0,
            read_bytes: 0,
            own_slot: Some(own),
            confirmed: 0,
            is_halted: false,
        };
        Ok(Self {
            nic: nic.clone(),
            port: port.number,
            gid_index: gid.index,
            depth: depth as usize,
            offer,
            peer: None,
            inbox,
            queue: Mutex::new(queue),
            retired: 0.into(),
        })
    }

    /// The least of what both ends allow.
    fn agreed(&self, limit: impl Fn(&RailOffer) -> u32) -> usize {
        self.peer.iter().map(&limit).fold(limit(&self.offer), u32::min).max(1) as usize
    }

    pub fn connect(&mut self, peer: RailOffer, config: &Config) -> io::Result<()> {
        let own = &self.offer;
        let is_global = own.kind != GidKind::InfiniBand
            || own.needs_header
            || peer.needs_header
            || own.gid.octets()[..8] != peer.gid.octets()[..8];
        let path = Path {
            port: self.port,
            mtu: own.mtu.min(peer.mtu),
            lid: peer.lid,
            global: if is_global { Some((self.gid_index, peer.gid)) } else { None },
            traffic_class: config.rdma.traffic_class,
            service_level: config.rdma.service_level,
            queue_pair: peer.queue_pair,
            first_packets: [own.first_packet, peer.first_packet],
            reads: own.reads.min(peer.reads),
            timeout: timeout_of(config),
        };
        self.peer = Some(peer);
        self.queue.lock().pair.as_ref().expect("it has not been halted").connect(&path)
    }

    /// Both ends, and what the path between them was given.
    pub fn describe(&self, config: &Config) -> String {
        let (mtu, Rdma { traffic_class, service_level, .. }) = (self.agreed(|end| end.mtu), &config.rdma);
        format!("{}, MTU {mtu}, traffic class {traffic_class}, service level {service_level}", self.name())
    }

    /// Both ends, for a message.
    pub fn name(&self) -> String {
        let ends: Vec<_> = [&self.offer].into_iter().chain(&self.peer).map(RailOffer::to_string).collect();
        ends.join(" to ")
    }

    fn has_room(&self, queue: &Queue) -> bool {
        !queue.is_halted && queue.tasks.len() < self.depth && self.inbox.failure.get().is_none()
    }

    pub fn can_send(&self) -> bool {
        let queue = self.queue.lock();
        self.has_room(&queue) && (queue.own_slot.is_some() || self.nic.has_shared_slot())
    }

    fn take_slot(&self, queue: &mut Queue) -> Option<u32> {
        queue.own_slot.take().or_else(|| self.nic.take_shared_slot())
    }

    fn finish(&self, queue: &mut Queue, task: &Task) {
        if let Task::Read { into, .. } = task {
            (queue.reads, queue.read_bytes) = (queue.reads - 1, queue.read_bytes - into.len());
        }
        if let Task::Send { slot, .. } | Task::Read { slot: Some(slot), .. } = *task
            && let Some(other) = queue.own_slot.replace(slot)
        {
            self.nic.return_shared_slot(other);
        }
    }

    /// # Safety
    /// `local` stays registered, and is left to the device, until the task is retired.
    unsafe fn post(&self, queue: &mut Queue, task: Task, work: Work, local: Slice) {
        let id = self.retired.load(Relaxed) + queue.tasks.len() as u64 + 1;
        if let Task::Read { into, .. } = task {
            (queue.reads, queue.read_bytes) = (queue.reads + 1, queue.read_bytes + into.len());
        }
        // SAFETY: as the caller promises.
        match unsafe { queue.pair.as_ref().expect("it has not been halted").post(id, work, local) } {
            Ok(()) => queue.tasks.push_back(task),
            Err(cause) => {
                self.inbox.failure.get_or_init(|| cause.to_string());
                self.finish(queue, &task);
            }
        }
    }

    /// Sends a copy of as much as one slot holds, and returns how much that was.
    pub fn send(&self, slices: &[IoSlice<'_>], mut skipped: usize) -> usize {
        let mut queue = self.queue.lock();
        if !self.has_room(&queue) {
            return 0;
        }
        let Some(slot) = self.take_slot(&mut queue) else { return 0 };
        let most = self.agreed(|end| end.buffer_bytes.min(end.max_message_bytes));
        // SAFETY: the slot has just been taken.
        let (room, mut len) = (unsafe { self.nic.slice(slot, most).0.as_mut() }, 0);
        for slice in slices {
            let rest = &slice[skipped.min(slice.len())..];
            let part = rest.len().min(most - len);
            room[len..len + part].copy_from_slice(&rest[..part]);
            (len, skipped) = (len + part, skipped.saturating_sub(slice.len()));
        }
        assert!(len > 0);
        // SAFETY: the slot is the task's.
        unsafe { self.post(&mut queue, Task::Send { slot, len }, Work::Send, self.nic.slice(slot, len)) };
        len
    }

    /// Copies out what has arrived, and gives its buffers back to the device. `consumed` is how much of the first
    /// has been read.
    pub fn receive(&self, slices: &mut [IoSliceMut<'_>], consumed: &mut usize) -> usize {
        let mut total = 0;
        for slice in slices {
            let mut rest = &mut **slice;
            while !rest.is_empty() {
                let first =
                    self.inbox.arrivals.lock().as_ref().and_then(|arrivals| arrivals.front().copied());
                let Some((buffer, len)) = first else { return total };
                // SAFETY: the buffer has arrived, and only the link's reader takes it back.
                let bytes = unsafe { &self.nic.slice(buffer, len as usize).0.as_ref()[*consumed..] };
                let part = rest.split_off_mut(..bytes.len().min(rest.len())).expect("it is no longer");
                part.copy_from_slice(&bytes[..part.len()]);
                (total, *consumed) = (total + part.len(), *consumed + part.len());
                if *consumed == len as usize {
                    *consumed = 0;
                    self.inbox.arrivals.lock().as_mut().and_then(VecDeque::pop_front);
                    self.inbox.unread.fetch_sub(1, Relaxed);
                    // SAFETY: it has been read.
                    unsafe { self.nic.recycle(buffer, Some(&self.inbox)) };
                }
            }
        }
        total
    }

    /// Starts to read a part of a rendezvous, and returns how long that part is.
    ///
    /// # Safety
    /// `into` is not empty. Until this part is retired or the rail is halted, it stays writable, `registration`
    /// stays, and nothing else uses those bytes.
    pub unsafe fn read(
        &self,
        number: u64,
        from: u64,
        key: u32,
        into: NonNull<[u8]>,
        registration: Option<&Registration>,
    ) -> usize {
        let mut queue = self.queue.lock();
        // Room is left for frames, which would otherwise wait for every read.
        let most_reads = self.agreed(|end| end.reads.into()).min(self.depth.saturating_sub(1).max(1));
        let most = if registration.is_some() { READ_BYTES } else { self.nic.plan.slot_bytes };
        let len = into.len().min(most).min(self.agreed(|end| end.max_message_bytes));
        let is_full = queue.reads as usize >= most_reads || queue.read_bytes + len > READ_WINDOW_BYTES;
        if is_full || !self.has_room(&queue) {
            return 0;
        }
        let into = NonNull::slice_from_raw_parts(into.cast(), len);
        let (slot, local) = match registration {
            Some(registration) => (None, Slice(into, registration.regions[self.nic.index].local_key)),
            None => match self.take_slot(&mut queue) {
                Some(slot) => (Some(slot), self.nic.slice(slot, len)),
                None => return 0,
            },
        };
        // SAFETY: as the caller promises, or the slot is the task's.
        unsafe { self.post(&mut queue, Task::Read { number, into, slot }, Work::Read(from, key), local) };
        len
    }

    pub fn has_news(&self) -> bool {
        self.inbox.unread.load(Acquire) > 0 || self.inbox.completed.load(Acquire) > self.retired.load(Relaxed)
    }

    pub fn failure(&self) -> Option<&str> {
        self.inbox.failure.get().map(String::as_str)
    }

    /// Ends the tasks that have completed. `note` hears of each read: its rendezvous, its length, and whether it was copied.
    pub fn retire(&self, mut note: impl FnMut(u64, usize, bool)) {
        let completed = self.inbox.completed.load(Acquire);
        if completed <= self.retired.load(Relaxed) {
            return;
        }
        let mut queue = self.queue.lock();
        for id in self.retired.load(Relaxed) + 1..=completed {
            let Some(task) = queue.tasks.pop_front() else { break };
            match task {
                _ if id >= self.inbox.first_failed.load(Relaxed) => {}
                Task::Send { len, .. } => queue.confirmed += len as u64,
                Task::Read { number, into, slot } if !queue.is_halted => {
                    if let Some(Slice(staged, _)) = slot.map(|slot| self.nic.slice(slot, into.len())) {
                        // SAFETY: both are the task's, as the caller of `read` has promised.
                        unsafe { into.cast::<u8>().copy_from_nonoverlapping(staged.cast(), into.len()) };
                    }
                    note(number, into.len(), slot.is_some());
                }
                Task::Read { .. } | Task::Probe => {}
            }
            self.finish(&mut queue, &task);
            self.retired.store(id, Release);
        }
    }

    /// The bytes of the stream that are known to have arrived.
    pub fn confirmed(&self) -> u64 {
        self.queue.lock().confirmed
    }

    /// Whether any bytes have been sent that are not yet known to have arrived.
    pub fn is_sending(&self) -> bool {
        self.queue.lock().tasks.iter().any(|task| matches!(task, Task::Send { .. }))
    }

    /// Takes the next step in sending full packets each way. Returns whether that is done.
    pub fn probe(&self) -> Result<bool, &str> {
        self.nic.reap(true);
        self.retire(|_, _, _| {});
        let (mut queue, (address, key)) =
            (self.queue.lock(), self.peer.as_ref().expect("it is connected").probe);
        let steps = [Work::Write(address, key), Work::Read(address, key)];
        let next = steps.get(self.retired.load(Relaxed) as usize);
        if let Some(&work) = next.filter(|_| queue.tasks.is_empty() && self.has_room(&queue)) {
            // SAFETY: nothing looks at the probe's pages.
            unsafe { self.post(&mut queue, Task::Probe, work, self.nic.probe().0) };
        }
        self.failure().map_or(Ok(next.is_none()), Err)
    }

    /// Once this returns, the device touches no memory for this rail or its peer. Only the link's reader may call it.
    pub fn halt(&self) {
        let mut queue = self.queue.lock();
        if std::mem::replace(&mut queue.is_halted, true) {
            return;
        }
        let last = self.retired.load(Relaxed) + queue.tasks.len() as u64;
        let is_flushed = || {
            self.nic.reap(true);
            self.inbox.completed.load(Acquire) >= last
        };
        let is_halted =
            queue.pair.as_ref().is_some_and(|pair| pair.halt().is_ok()) && !self.nic.is_lost.load(Relaxed);
        // Otherwise it is kept: destroying it could lose a shared buffer that it has begun to fill.
        if !is_halted || !wait_until(Some(FLUSH_LIMIT), is_flushed) {
            queue.pair = None;
        }
        drop(queue);
        self.retire(|_, _, _| {});

        let mut queue = self.queue.lock();
        while let Some(task) = queue.tasks.pop_front() {
            self.finish(&mut queue, &task);
        }
        self.retired.store(u64::MAX, Release);
        self.nic.remove_rail(self.offer.queue_pair, queue.own_slot.take().expect("no task has it"));
        for (buffer, _) in self.inbox.arrivals.lock().take().unwrap_or_default() {
            // SAFETY: it has arrived, and will never be read.
            unsafe { self.nic.recycle(buffer, None) };
        }
        self.inbox.unread.store(0, Release);
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        if !self.nic.birth.is_inherited() {
            self.halt();
        }
    }
}

impl std::fmt::Display for RailOffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            GidKind::InfiniBand => write!(f, "{} (InfiniBand, LID {})", self.name, self.lid),
            kind => write!(f, "{} ({kind}, {})", self.name, self.gid.to_canonical()),
        }
    }
}
