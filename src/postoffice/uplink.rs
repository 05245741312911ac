//! When a worker or server dials the scheduler: until it has a place, and again whenever that connection breaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::coordinator::Coordinator;
use super::machines::Machines;
use crate::backend::SchedulerDial;
use crate::backend::dial::back_off;
use crate::base::error::Result;

/// Dials the scheduler, as often as it takes, until this node has a place in the job.
pub(super) fn dial_until_placed(coordinator: &Coordinator) -> Result<()> {
    let (mut began, mut is_first_try) = (Instant::now(), true);
    while coordinator.wait_for_placement_or_dial()? {
        // The job may have started as the connection broke, and then the scheduler does not wait long.
        if coordinator.act(|machines| machines.member.take_was_answered()) {
            began = Instant::now();
        }
        if !std::mem::take(&mut is_first_try) {
            back_off(began);
        }
        let dial = SchedulerDial {
            job: None,
            may_have_moved: false,
            began,
            is_cancelled: &|| coordinator.node.is_over(),
        };
        coordinator.greet(coordinator.backend.dial_scheduler(dial));
    }
    Ok(())
}

/// Makes a running job's connection to the scheduler again, on one thread at a time.
#[derive(Clone)]
pub(super) struct Redialler {
    coordinator: Arc<Coordinator>,
    /// Changes only under the coordinator's lock, so that no wish for a connection finds a thread that is about to end.
    is_running: Arc<AtomicBool>,
}

impl Redialler {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, is_running: Arc::default() }
    }

    pub fn start(&self) {
        let coordinator = &self.coordinator;
        let Some(job) = coordinator.read(|machines| machines.member.job()) else { return };
        if coordinator.backend.reconnects_by_itself()
            || coordinator.read(|_| self.is_running.swap(true, Relaxed))
        {
            return;
        }
        let redialler = self.clone();
        coordinator.node.spawn_or_fail("ps-redial", move || redialler.run(job));
    }

    fn is_wanted(&self, machines: &Machines) -> bool {
        machines.member.wants_connection() && !self.coordinator.node.threads.is_stopping()
    }

    fn goes_on(&self, machines: &Machines) -> bool {
        let is_wanted = self.is_wanted(machines);
        self.is_running.store(is_wanted, Relaxed);
        is_wanted
    }

    fn run(&self, job: u64) {
        let (coordinator, began) = (&self.coordinator, Instant::now());
        let is_cancelled = || !coordinator.read(|machines| self.is_wanted(machines));
        while coordinator.read(|machines| self.goes_on(machines)) {
            // The pause comes first, for whatever accepts connections only to close them.
            back_off(began);
            let may_have_moved = coordinator.read(|machines| machines.member.awaits_scheduler());
            let dial = SchedulerDial { job: Some(job), may_have_moved, began, is_cancelled: &is_cancelled };
            let greeter = coordinator.backend.dial_scheduler(dial);
            coordinator.act(|machines| {
                if self.is_wanted(machines) {
                    greeter(machines);
                }
            });
        }
    }
}
