//! Who is in the job, and the news of those who come and go, as a program sees them.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::wire::control::{Roster, Slot, SlotState};

/// What has become of a rank's latest process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberState {
    /// It is in the job, as far as is known.
    Present,
    /// It has died, and the job waits for its replacement.
    Lost,
    /// It has left in order.
    Left,
    /// It has died, and the elastic job goes on without it.
    WrittenOff,
}

/// The latest process of one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its id, which gives its role and rank.
    pub id: NodeId,
    /// Counts the processes that have had this id, from 1 on.
    pub incarnation: u32,
    /// Whether it is still there.
    pub state: MemberState,
    /// Its host's name.
    pub host: String,
    /// The address that it goes by.
    pub address: Option<IpAddr>,
    /// From its kernel's boot id. The containers of one machine have the same.
    pub machine: Option<u64>,
}

impl Member {
    pub(super) fn all_of(roster: &Roster) -> Vec<Self> {
        let slots = roster.all_slots().filter(|slot| slot.incarnation > 0);
        let mut members: Vec<_> = slots.map(Self::of).collect();
        members.sort_by_key(|member| member.id);
        members.dedup();
        members
    }

    fn of(Slot { owner, incarnation, state, process }: &Slot) -> Self {
        let state = match state {
            SlotState::Held | SlotState::Silent => MemberState::Present,
            SlotState::Dead => MemberState::Lost,
            SlotState::Left => MemberState::Left,
            SlotState::Vacant => MemberState::WrittenOff,
        };
        let (host, machine) = (process.host.clone(), process.fingerprint.map(|fingerprint| fingerprint.boot));
        Self { id: *owner, incarnation: *incarnation, state, host, address: process.address, machine }
    }
}

/// What has happened to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// A worker has joined an elastic job.
    Joined,
    /// It has left in order.
    Left,
    /// It has died, and the job waits for its replacement.
    Lost,
    /// A new process has taken its place. A server then starts empty, unless it serves tables.
    Replaced,
    /// A worker has died, and the elastic job goes on without it.
    WrittenOff,
}

/// One change of a job's membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// What has happened.
    pub kind: ChangeKind,
    /// To whom.
    pub node: NodeId,
    /// That of the process which has come or gone.
    pub incarnation: u32,
}

impl Change {
    /// The change that has put a slot in its present state.
    pub(super) fn of(roster: &Roster, slot: &Slot) -> Self {
        let kind = match slot.state {
            SlotState::Held | SlotState::Silent if roster.policy.writes_off(slot.owner.role()) => {
                ChangeKind::Joined
            }
            SlotState::Held | SlotState::Silent => ChangeKind::Replaced,
            SlotState::Dead => ChangeKind::Lost,
            SlotState::Left => ChangeKind::Left,
            SlotState::Vacant => ChangeKind::WrittenOff,
        };
        Self { kind, node: slot.owner, incarnation: slot.incarnation }
    }
}

/// The changes since [`Job::changes`](crate::Job::changes) was called, in order. It blocks for the next one, and ends with the
/// node's part in the job.
pub struct Changes(Receiver<Change>);

impl Changes {
    /// Waits for the next change no longer than `limit`.
    ///
    /// # Errors
    ///
    /// If none has come by then, or none will come any more.
    pub fn next_timeout(&self, limit: Duration) -> Result<Change, RecvTimeoutError> {
        self.0.recv_timeout(limit)
    }

    /// Makes the calling thread that of a program's callback.
    pub(super) fn call_back(self, is_over: impl Fn() -> bool, hear: impl FnMut(Change)) {
        IS_CALLING_BACK.set(true);
        self.take_while(|_| !is_over()).for_each(hear);
    }
}

thread_local! {
    static IS_CALLING_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread is in a callback for changes, which a node's end waits for.
pub(crate) fn is_hearing_change() -> bool {
    IS_CALLING_BACK.get()
}

impl Iterator for Changes {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        self.0.recv().ok()
    }
}

/// `None` once the node's part has ended.
pub(super) struct Subscribers(Mutex<Option<Vec<Sender<Change>>>>);

impl Subscribers {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub fn add(&self) -> Changes {
        let (sender, receiver) = channel();
        if let Some(senders) = &mut *self.0.lock() {
            senders.push(sender);
        }
        Changes(receiver)
    }

    pub fn tell(&self, change: Change) {
        if let Some(senders) = &mut *self.0.lock() {
            senders.retain(|sender| sender.send(change).is_ok());
        }
    }

    pub fn close(&self) {
        self.0.lock().take();
    }
}
