//! What the scheduler knows of one member.

use std::time::Duration;

use super::ranks::Applicant;
use crate::base::config::{Config, Role};
use crate::base::disconnection::Disconnection;
use crate::base::id::NodeId;
use crate::postoffice::state::contact::Contact;
use crate::postoffice::state::session::Session;
use crate::postoffice::state::vacancy::Vacancy;
use crate::wire::control::{Activity, Join, Process, Roster, Slot, SlotState, ToMember};

pub(super) enum Standing {
    Present,
    Left,
    Dead(Vacancy),
}

pub(super) struct Peer {
    pub applicant: Applicant,
    /// Meaningless until the job has started.
    pub id: NodeId,
    pub standing: Standing,
    /// Set while a member that is present may be replaced, since it has been silent for too long.
    pub overdue: Option<Vacancy>,
    /// Whether it has joined the running job.
    pub is_replacement: bool,
    /// Whether a restarted scheduler knows it from the roster alone. It then has no key and no connection.
    pub is_unheard: bool,
    /// Whether it is about to leave against its will.
    pub is_stepping_down: bool,
    pub session: Session<ToMember>,
    pub contact: Contact,
    /// Whether a customer has started there after the job had formed.
    pub has_late_customer: bool,
    /// The latest roll call that it has answered.
    pub answered: u64,
    pub activity: Activity,
}

impl Peer {
    pub fn new(applicant: Applicant, id: NodeId, now: Duration) -> Self {
        Self {
            applicant,
            id,
            standing: Standing::Present,
            overdue: None,
            is_replacement: false,
            is_unheard: false,
            is_stepping_down: false,
            session: Session::new(),
            contact: Contact::new(now),
            has_late_customer: false,
            answered: 0,
            activity: Activity::default(),
        }
    }

    /// A member of an earlier scheduler's roster, which has had no connection `since`.
    pub fn unheard(config: &Config, roster: &Roster, slot: &Slot, since: Duration) -> Self {
        let Config { num_workers: workers, num_servers: servers, group_size, .. } = *config;
        let (id, process) = (slot.owner, slot.process.clone());
        let join = Join { key: 0, role: id.role(), rank: None, workers, servers, group_size, process };
        let applicant = Applicant { join, origin: None, slots: roster.slots_held_by(id) as u32 };
        let is_replacement = roster.policy.is_late(slot.holder());
        let mut peer = Self { is_replacement, is_unheard: true, ..Self::new(applicant, id, since) };
        // A write-off is for good, so a worker that is slow to find this scheduler has the longer `PS_PEER_TIMEOUT`.
        if !roster.policy.writes_off(id.role()) {
            peer.contact.closed =
                Some(Disconnection::new("its connection ended with the earlier scheduler", since));
        }
        peer.standing = match slot.state {
            SlotState::Held | SlotState::Silent => Standing::Present,
            SlotState::Left | SlotState::Vacant => Standing::Left,
            SlotState::Dead => Standing::Dead(Vacancy::new(
                format!("{} was lost before the scheduler was restarted", peer.name()),
                since,
            )),
        };
        peer
    }

    pub fn name(&self) -> String {
        format!("{} ({})", self.id, self.process())
    }

    pub fn process(&self) -> &Process {
        &self.applicant.join.process
    }

    pub fn role(&self) -> Role {
        self.applicant.role()
    }

    pub fn slots(&self) -> usize {
        self.applicant.slots as usize
    }

    pub fn is_worker(&self) -> bool {
        self.role() == Role::Worker
    }

    pub fn is_present(&self) -> bool {
        matches!(self.standing, Standing::Present)
    }

    pub fn has_left(&self) -> bool {
        matches!(self.standing, Standing::Left)
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.standing, Standing::Dead(_))
    }

    /// The wait for its replacement, if it is dead or overdue.
    pub fn vacancy(&self) -> Option<&Vacancy> {
        match &self.standing {
            Standing::Present => self.overdue.as_ref(),
            Standing::Left => None,
            Standing::Dead(vacancy) => Some(vacancy),
        }
    }

    pub fn vacancy_mut(&mut self) -> Option<&mut Vacancy> {
        match &mut self.standing {
            Standing::Present => self.overdue.as_mut(),
            Standing::Left => None,
            Standing::Dead(vacancy) => Some(vacancy),
        }
    }

    /// Whether its limits are still to be judged.
    pub fn is_watched(&self) -> bool {
        self.is_present() && self.overdue.is_none()
    }
}
