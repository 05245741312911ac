//! What the scheduler knows of one member.

use std::time::Duration;

use super::ranks::Applicant;
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::pacing::Pacing;
use crate::postoffice::state::contact::Contact;
use crate::postoffice::state::session::Session;
use crate::wire::control::{Activity, Process, ToMember};

pub(super) enum Standing {
    Present,
    Left,
    Dead { since: Duration, cause: String, pacing: Pacing },
}

pub(super) struct Peer {
    pub applicant: Applicant,
    /// Meaningless until the job has started.
    pub id: NodeId,
    pub standing: Standing,
    pub is_replacement: bool,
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
            is_replacement: false,
            session: Session::new(),
            contact: Contact::new(now),
            has_late_customer: false,
            answered: 0,
            activity: Activity::default(),
        }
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
        matches!(self.standing, Standing::Dead { .. })
    }
}
