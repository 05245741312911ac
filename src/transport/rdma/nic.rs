//! One device's queues and staging memory, which all its connections share.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::sizing::{Plan, Wishes};
use super::verbs::{Access, Completion, Completions, Domain, Incident, Receives, Region, Slice};
use crate::base::sync::Mutex;
use crate::base::sys::Birth;
use crate::base::sys::locked::{explain_refusal, map_for_pinning, page_bytes};
use crate::memory::UnforkedMap;

/// Set in the id of a receive, whose other bits are its buffer.
const RECEIVE: u64 = 1 << 63;
/// Two packets of the largest size.
const PROBE_BYTES: usize = 8 << 10;

/// What the completion queue has brought for one connection.
pub(super) struct Inbox {
    /// The id of its latest work request that has completed. They complete in order.
    pub completed: AtomicU64,
    /// The first that has failed, if any.
    pub first_failed: AtomicU64,
    pub failure: OnceLock<String>,
    /// Buffers and their lengths. `None` once nobody reads them.
    pub arrivals: Mutex<Option<VecDeque<(u32, u32)>>>,
    pub unread: AtomicUsize,
}

struct Slots {
    free: Vec<u32>,
    /// How many of those are kept for connections that are yet to be made.
    reserved: usize,
}

pub(super) struct Nic {
    /// Its place among the node's devices.
    pub index: usize,
    pub plan: Plan,
    pub domain: Arc<Domain>,
    pub completions: Arc<Completions>,
    pub receives: Arc<Receives>,
    /// By queue pair. Held while completions are handed out, which keeps their order.
    inboxes: Mutex<BTreeMap<u32, Arc<Inbox>>>,
    slots: Mutex<Slots>,
    /// Whether the device has failed, and so touches no memory and completes nothing any more.
    pub is_lost: AtomicBool,
    pub birth: Birth,
    region: Region,
    /// Peers read and write it, to see whether a connection works.
    probe: Region,
    /// The receive buffers, the slots, and the probe's pages.
    memory: UnforkedMap,
}

impl Nic {
    /// Halves the memory from `budget` on, until the device and the kernel take it.
    pub fn open(index: usize, domain: &Arc<Domain>, wishes: Wishes, budget: usize) -> Result<Self, String> {
        let mut budget = budget.max(wishes.least_bytes());
        loop {
            let too_many =
                || format!("its {} completions are too few for a job of this size", wishes.max_completions);
            let plan = wishes.plan(budget).ok_or_else(too_many)?;
            match Self::build(index, domain, plan) {
                Ok(nic) => return Ok(nic),
                Err(_) if plan.bytes() > wishes.least_bytes() => {
                    budget = (plan.bytes() / 2).max(wishes.least_bytes())
                }
                Err(cause) => {
                    let why = explain_refusal((plan.bytes() + PROBE_BYTES) as u64, &cause);
                    return Err(format!("not even the smallest pool fits: {why}"));
                }
            }
        }
    }

    fn build(index: usize, domain: &Arc<Domain>, plan: Plan) -> io::Result<Self> {
        let probe_at = plan.bytes().next_multiple_of(page_bytes());
        let memory = UnforkedMap::new(map_for_pinning(probe_at + PROBE_BYTES)?)?;
        let start = memory.as_ptr().expose_provenance();
        // SAFETY: peers can write only to the probe's pages, which nothing looks at.
        let (region, probe) = unsafe {
            let region = domain.register(start..start + plan.bytes(), Access::Nothing)?;
            (region, domain.register(start + probe_at..start + memory.len(), Access::ReadAndWrite)?)
        };
        let free = (plan.receives..plan.receives + plan.shared_slots + plan.rails).rev().collect();
        let nic = Self {
            index,
            plan,
            domain: domain.clone(),
            completions: Arc::new(Completions::new(domain, plan.completions())?),
            receives: Arc::new(Receives::new(domain, plan.receives)?),
            inboxes: Mutex::default(),
            slots: Mutex::new(Slots { free, reserved: plan.rails as usize }),
            is_lost: false.into(),
            birth: Birth::now(),
            region,
            probe,
            memory,
        };
        // SAFETY: the buffers are new.
        (0..plan.receives).try_for_each(|buffer| unsafe { nic.post_receive(buffer) })?;
        Ok(nic)
    }

    fn part(&self, offset: usize, len: usize) -> NonNull<[u8]> {
        assert!(offset + len <= self.memory.len());
        let start =
            NonNull::new(self.memory.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not null");
        NonNull::slice_from_raw_parts(start, len)
    }

    /// The first bytes of a receive buffer or slot.
    pub fn slice(&self, number: u32, len: usize) -> Slice {
        assert!(len <= self.plan.slot_bytes);
        Slice(self.part(number as usize * self.plan.slot_bytes, len), self.region.local_key)
    }

    /// Also gives the key by which peers reach it.
    pub fn probe(&self) -> (Slice, u32) {
        (
            Slice(self.part(self.memory.len() - PROBE_BYTES, PROBE_BYTES), self.probe.local_key),
            self.probe.remote_key,
        )
    }

    /// # Safety
    /// The buffer is the caller's, who gives it up.
    unsafe fn post_receive(&self, buffer: u32) -> io::Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.receives.post(RECEIVE | u64::from(buffer), self.slice(buffer, self.plan.slot_bytes)) }
    }

    /// # Safety
    /// The buffer has arrived, and the caller gives it up.
    pub unsafe fn recycle(&self, buffer: u32, inbox: Option<&Inbox>) {
        // SAFETY: as the caller promises.
        if let (Err(cause), Some(inbox)) = (unsafe { self.post_receive(buffer) }, inbox) {
            inbox.failure.get_or_init(|| cause.to_string());
        }
    }

    /// Gives a new connection its inbox, and a slot of its own.
    pub fn add_rail(&self, queue_pair: u32) -> io::Result<(Arc<Inbox>, u32)> {
        let mut slots = self.slots.lock();
        slots.reserved =
            slots.reserved.checked_sub(1).ok_or_else(|| io::Error::other("it has too many connections"))?;
        let own = slots.free.pop().expect("it was reserved");
        drop(slots);
        let inbox = Arc::new(Inbox {
            completed: 0.into(),
            first_failed: u64::MAX.into(),
            failure: OnceLock::new(),
            arrivals: Mutex::new(Some(VecDeque::with_capacity(self.plan.receives as usize))),
            unread: 0.into(),
        });
        self.inboxes.lock().insert(queue_pair, inbox.clone());
        Ok((inbox, own))
    }

    pub fn remove_rail(&self, queue_pair: u32, own: u32) {
        self.inboxes.lock().remove(&queue_pair);
        let mut slots = self.slots.lock();
        slots.free.push(own);
        slots.reserved += 1;
    }

    pub fn has_shared_slot(&self) -> bool {
        let slots = self.slots.lock();
        slots.free.len() > slots.reserved
    }

    pub fn take_shared_slot(&self) -> Option<u32> {
        let mut slots = self.slots.lock();
        if slots.free.len() > slots.reserved { slots.free.pop() } else { None }
    }

    pub fn return_shared_slot(&self, slot: u32) {
        self.slots.lock().free.push(slot);
    }

    /// Hands each completion to its connection. Unless it `waits`, it leaves that to a thread that is at it.
    pub fn reap(&self, waits: bool) {
        let Some(all) = (if waits { Some(self.inboxes.lock()) } else { self.inboxes.try_lock() }) else {
            return;
        };
        let drained = self.completions.drain(|completion| {
            self.hand_out(all.get(&completion.queue_pair).map(|inbox| &**inbox), completion)
        });
        drop(all);
        drained.unwrap_or_else(|cause| {
            self.note_incident(Incident { queue_pair: None, text: cause.to_string() })
        });
    }

    fn hand_out(&self, inbox: Option<&Inbox>, Completion { id, result, .. }: Completion) {
        let len = result.as_ref().ok().copied();
        if let (Err(status), Some(inbox)) = (result, inbox) {
            inbox.failure.get_or_init(|| status);
        }
        if id & RECEIVE == 0 {
            if let Some(inbox) = inbox {
                inbox.first_failed.fetch_min(len.map_or(id, |_| u64::MAX), Relaxed);
                inbox.completed.store(id, Release);
            }
            return;
        }
        let keep = |inbox: &Inbox| {
            let mut arrivals = inbox.arrivals.lock();
            arrivals.as_mut()?.push_back((id as u32, len?));
            Some(inbox.unread.fetch_add(1, Release))
        };
        if inbox.and_then(keep).is_none() {
            // SAFETY: it has just arrived.
            unsafe { self.recycle(id as u32, inbox) };
        }
    }

    pub fn note_incident(&self, Incident { queue_pair, text }: Incident) {
        self.is_lost.fetch_or(queue_pair.is_none(), Relaxed);
        for (_, inbox) in
            self.inboxes.lock().iter().filter(|&(&own, _)| queue_pair.is_none_or(|number| number == own))
        {
            inbox.failure.get_or_init(|| format!("the device reports: {text}. Read dmesg"));
        }
    }

    /// Makes the next completion ring the doorbell.
    pub fn arm(&self) {
        self.completions.arm().unwrap_or_else(|cause| {
            self.note_incident(Incident { queue_pair: None, text: cause.to_string() })
        });
        self.reap(true);
    }
}
