//! The metrics of a job as a whole.

use crate::{JobPhase, JobStatus, NodeState, Role};

use super::exposition::{Exposition, Labels};
use crate::tool::status::{names, stall};

const PHASES: [JobPhase; 4] = [JobPhase::Starting, JobPhase::Running, JobPhase::Ending, JobPhase::Failed];
const STATES: [NodeState; 5] =
    [NodeState::Joined, NodeState::Spare, NodeState::Running, NodeState::Left, NodeState::Dead];

pub fn describe(page: &mut Exposition, status: &JobStatus) {
    let none = Labels::default();
    let labels = none.with("id", format_args!("{:016x}", status.job));
    page.gauge("pslite_job_info", "The number that tells this job from others, in a label.", &labels, 1);
    for phase in PHASES {
        let labels = none.with("phase", names::phase(phase));
        page.gauge(
            "pslite_job_phase",
            "Whether the job is in this phase.",
            &labels,
            u8::from(status.phase == phase),
        );
    }
    for role in [Role::Scheduler, Role::Server, Role::Worker] {
        for state in STATES {
            let count = status.nodes.iter().filter(|node| (node.role, node.state) == (role, state)).count();
            let labels = none.with("role", role).with("state", names::state(state));
            page.gauge(
                "pslite_job_members",
                "The job's processes of this role in this state.",
                &labels,
                count,
            );
        }
    }
    let help = "The lost nodes that the job waits for. A shortage of workers counts as one.";
    page.gauge("pslite_job_vacancies", help, &none, status.vacancies);
    let seconds = stall::longest(status).map_or(0.0, |stall| stall.waited_ms as f64 / 1e3);
    page.gauge("pslite_job_stall_seconds", "The longest wait that counts as a stall.", &none, seconds);
}
